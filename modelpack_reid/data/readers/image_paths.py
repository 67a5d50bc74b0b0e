"""Resolution of the image paths in an annotation file, including URLs and paths from another machine."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Split, normalize_name
from modelpack_reid.errors import UserError

PathComponents = tuple[str, ...]

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""The prefix that Label Studio adds to the name of an uploaded file."""


def resolve_image_paths(
    tree: DatasetTree,
    annotation_name: str,
    paths: Iterable[str],
    *,
    splits: Sequence[Split | None] = (),
    base_directory: str | None = None,
) -> dict[str, str]:
    """Return the name in `tree` for each of `paths`.

    A path that does not exist is matched to the image that shares its longest suffix. If there is no such image, the
    path is taken literally, and image verification later reports it as missing.

    Args:
        tree: The dataset.
        annotation_name: The name of the file that contains `paths`.
        paths: Relative or absolute paths with either kind of slash, or URLs.
        splits: The splits whose directories may hold the images, in order of preference. By default, the split that
            `annotation_name` implies.
        base_directory: The start of relative paths. By default, the directory of `annotation_name`.

    Raises:
        UserError: If several images match a path equally well.
    """
    if base_directory is None:
        base_directory = posixpath.dirname(annotation_name)
    names = {path: posixpath.join(base_directory, path.replace("\\", "/")) for path in paths}
    existing_paths = {path for path, name in names.items() if tree.has_file(name)}
    if len(existing_paths) == len(names):
        return names

    matcher = _SuffixMatcher(
        tree,
        annotation_name,
        splits=splits or [infer_split(annotation_name)],
        assigned_names={posixpath.normpath(names[path]) for path in existing_paths},
    )
    paths_by_directory = defaultdict(list)
    for path in names:
        paths_by_directory[_split_path(path)[:-1]].append(path)

    # The files of one directory were moved together, so each must match as many components as the best of them.
    depths = {directory: max(map(matcher.get_match_depth, group)) for directory, group in paths_by_directory.items()}
    for directory in sorted(depths, key=depths.__getitem__, reverse=True):
        group = paths_by_directory[directory]
        is_directory_moved = existing_paths.isdisjoint(group)

        for path in group:
            if path in existing_paths:
                continue
            matched_name = matcher.assign_image(path, depths[directory])
            if not matched_name:
                continue

            # If other paths of the directory exist, only the spelling of the file name may differ.
            literal_directory = posixpath.dirname(posixpath.normpath(names[path]))
            if is_directory_moved or posixpath.dirname(matched_name) == literal_directory:
                names[path] = matched_name
    return names


def _split_path(path: str) -> PathComponents:
    """Return the normalised components of a path or URL, without escapes or a query such as a signature."""
    # Label Studio gives the path of a local file in the query parameter `d`.
    path = re.sub(r"\?(?!d=).*", "", path).replace("?d=", "")
    *directories, file_name = re.split(r"[/\\]+", normalize_name(unquote(path)))
    return (*(name for name in directories if name not in ("", ".", "..")), file_name)


class _SuffixMatcher:
    """An index of a dataset's images by every suffix of their paths, which assigns each image to at most one path."""

    def __init__(
        self, tree: DatasetTree, annotation_name: str, splits: Sequence[Split | None], assigned_names: set[str]
    ) -> None:
        self._annotation_file = tree.get_file(annotation_name)
        self._annotation_directories = posixpath.dirname(annotation_name).split("/")
        self._splits = splits
        self._assigned_names = assigned_names
        self._assignments: dict[PathComponents, str] = {}
        self._splits_by_directory: dict[str, Split | None] = {}

        # The images of a description file in `annotations/` are in the sibling directories.
        is_in_subdirectory = tree.description_name and tree.path.absolute().parent.name.lower() == "annotations"
        image_names = tree.find_images_under("..") if is_in_subdirectory else tree.image_names

        self._names_by_suffix: dict[PathComponents, list[str]] = defaultdict(list)
        for name in image_names:
            components = _split_path(name)
            for start in range(len(components)):
                self._names_by_suffix[components[start:]].append(name)

    def get_match_depth(self, path: str) -> int:
        """Return the number of components in the longest suffix that `path` shares with an image."""
        components = _split_path(path)
        return next((depth for depth in range(len(components), 0, -1) if self._find_matches(components, depth)), 0)

    def assign_image(self, path: str, depth: int) -> str | None:
        """Assign to `path`, and return, the best unassigned image that shares its last `depth` components."""
        components = _split_path(path)
        if components in self._assignments:
            return self._assignments[components]

        matches = [name for name in self._find_matches(components, max(depth, 1)) if name not in self._assigned_names]
        if not matches:
            return None

        ranks = {name: self._rank_image(name, components) for name in matches}
        best_rank = min(ranks.values())
        best_name, *tied_names = (name for name in matches if ranks[name] == best_rank)
        if tied_names:
            raise UserError(
                f"{self._annotation_file}: {path} does not exist, and could be {best_name} or {tied_names[0]}. "
                "Write the paths relative to that file's directory."
            )

        self._assigned_names.add(best_name)
        self._assignments[components] = best_name
        return best_name

    def _find_matches(self, components: PathComponents, depth: int) -> list[str]:
        """Return the images that end in the last `depth` of `components`, except those in another split's directory."""
        *directories, file_name = components[-depth:]
        matches = self._names_by_suffix.get((*directories, file_name))
        if not matches:
            matches = self._names_by_suffix.get((*directories, _UPLOAD_PREFIX.sub("", file_name)), [])

        allowed_splits = self._get_allowed_splits(components)
        if not allowed_splits:
            return matches
        return [name for name in matches if self._get_image_split(name) in (*allowed_splits, None)]

    def _rank_image(self, name: str, components: PathComponents) -> tuple[int, int]:
        """Return a sort key that prefers the image nearest to the annotation file, and then the preferred split."""
        allowed_splits = self._get_allowed_splits(components)
        split = self._get_image_split(name)
        split_rank = allowed_splits.index(split) if split in allowed_splits else len(allowed_splits)
        return -self._count_shared_directories(name), split_rank

    def _get_allowed_splits(self, components: PathComponents) -> list[Split]:
        """Return the split in the last two directories of a path, then those of the annotation file; empty for any."""
        path_split = infer_split("/".join(components[-3:-1]))
        return [split for split in (path_split, *self._splits) if split]

    def _get_image_split(self, name: str) -> Split | None:
        """Return the split implied by the directories that the image does not share with the annotation file."""
        directory = posixpath.dirname(name)
        if directory not in self._splits_by_directory:
            unshared_directories = directory.split("/")[self._count_shared_directories(name) :]
            self._splits_by_directory[directory] = infer_split("/".join(unshared_directories))
        return self._splits_by_directory[directory]

    def _count_shared_directories(self, name: str) -> int:
        return len(posixpath.commonprefix([self._annotation_directories, name.split("/")[:-1]]))
