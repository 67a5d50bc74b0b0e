"""Reader for one directory per identity or class: `[SPLIT/][CAMERA/]NAME/[CAMERA/]image`.

Each annotation gets NAME as both its class and its identity. `tasks.resolve_directory_labels` later keeps one.
"""

from posixpath import basename

from modelpack_reid.data.readers.camera_directories import read_camera_directories
from modelpack_reid.data.readers.naming import CAMERA_DIRECTORY_PATTERN, JUNK_IMAGES, parse_camera, parse_market_name
from modelpack_reid.data.readers.subsets import SubsetPath, find_subset_paths, get_subset, strip_common_root
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list

UNLABELLED_DIRECTORY = "no_label"
"""CVAT exports the images that have no class to this directory."""


def read_label_directories(tree: DatasetTree) -> list[Sample] | None:
    """Read crops that are labelled by their directory; None if no image is in such a directory."""
    if tree.description_name:
        return None
    subset_paths = _find_labelled_images(tree)
    if not subset_paths:
        return None

    # CVAT's classification export repeats the directory names in SPLIT/labels.json.
    tree.mark_as_read(name for name in tree.find_by_suffix("/labels.json") if get_subset(name.split("/")[-2]).split)

    samples = read_camera_directories(tree, subset_paths)
    if samples is not None:
        return samples

    unlabelled_names = [name for name, path in subset_paths.items() if path.directories == [UNLABELLED_DIRECTORY]]
    tree.report_files(f"images are in {UNLABELLED_DIRECTORY}/, and are skipped", unlabelled_names)
    for name in unlabelled_names:
        del subset_paths[name]

    return _make_samples(tree, subset_paths)


def _find_labelled_images(tree: DatasetTree) -> dict[str, SubsetPath]:
    """Return the parsed path of each image that is in a label directory, and report the other images."""
    nested_names = [name for name in tree.image_names if "/" in name]
    subset_paths = {name: path for name, path in find_subset_paths(tree, nested_names).items() if path.directories}
    expected_directory = "SPLIT/NAME/"

    if not subset_paths:
        expected_directory = "NAME/"
        paths = strip_common_root(nested_names)
        # Next to other names, a directory such as `Val` is a person.
        has_only_splits = all(path.directories and get_subset(path.directories[0]).split for path in paths.values())
        if not has_only_splits:
            subset_paths = {name: path for name, path in paths.items() if path.directories}

    other_names = [name for name in tree.image_names if name not in subset_paths and name not in tree.read_names]
    if subset_paths and other_names:
        has_roles = any(path.role for path in subset_paths.values())
        if len(other_names) > len(subset_paths) and not has_roles:
            raise UserError(
                f"{tree.path}: {len(other_names):,} images are not in a directory {expected_directory}: "
                f"{format_truncated_list(other_names)}. Move or remove them."
            )
        tree.report_files(f"images are not in a folder {expected_directory}, and are skipped", other_names)
    return subset_paths


def _make_samples(tree: DatasetTree, subset_paths: dict[str, SubsetPath]) -> list[Sample]:
    nested_paths = [path.directories for path in subset_paths.values() if len(path.directories) > 1]
    camera_level = _find_camera_level(tree, nested_paths)
    label_level = 1 - camera_level

    samples = []
    junk_names = []
    for name, (split, role, directories) in subset_paths.items():
        file_name = basename(name)
        market_name = parse_market_name(file_name)
        if market_name and market_name.is_junk:
            junk_names.append(name)
            continue

        camera: str | None
        if len(directories) > 1:
            label = directories[label_level]
            camera = directories[camera_level].lower()
        else:
            label = directories[0]
            camera = parse_camera(file_name)

        is_distractor = market_name is not None and market_name.identity is None
        annotation = Annotation() if is_distractor else Annotation(label=label, identity=label)
        samples.append(Sample(tree.get_image_file(name), (annotation,), split, role, camera))

    tree.exclude_files(JUNK_IMAGES, junk_names)
    return samples


def _find_camera_level(tree: DatasetTree, nested_paths: list[list[str]]) -> int:
    """Return which of two directory levels holds the cameras: 0 for the outer, 1 for the inner."""
    for level in (1, 0):
        if all(len(path) == 2 and CAMERA_DIRECTORY_PATTERN.fullmatch(path[level]) for path in nested_paths):
            return level

    example = next((path for path in nested_paths if not CAMERA_DIRECTORY_PATTERN.fullmatch(path[-1])), nested_paths[0])
    raise UserError(
        f"{tree.path}: cannot determine which directory of {'/'.join(example)}/ is the identity. Name camera "
        "directories like cam1 or cam_door, give a --name-pattern, or list the images in a CSV with the columns path "
        "and identity."
    )
