"""The YAML description of a YOLO dataset: ModelPack's `dataset.yaml`, or Ultralytics' and Roboflow's `data.yaml`."""

import posixpath
import re
from typing import Any, NamedTuple

import yaml

from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.subsets import SUBSETS_BY_NAME, get_subset
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Split
from modelpack_reid.errors import UserError

YAML_NULL_VALUES = ("", "null", "~")


class YoloDescription(NamedTuple):
    """A YAML file's name in the dataset, and its content with lower-case keys and all scalars as strings."""

    name: str
    content: dict[str, Any]


class YoloImage(NamedTuple):
    """An image, its label file if that exists, and its split."""

    image_name: str
    label_name: str | None
    split: Split | None


def find_yolo_description(tree: DatasetTree) -> YoloDescription | None:
    """Return the YAML file that describes the dataset; None if there is none. Raises `UserError` for several."""
    descriptions = [
        YoloDescription(name, content)
        for name in tree.find_description_candidates(".yaml", ".yml")
        if (content := _read_description(tree, name))
    ]
    if len(descriptions) > 1:
        names = ", ".join(description.name for description in descriptions)
        raise UserError(f"{tree.path} contains several descriptions: {names}. Give one as --dataset.")
    return descriptions[0] if descriptions else None


def _read_description(tree: DatasetTree, name: str) -> dict[str, Any] | None:
    """Return the content of a YAML file; None if it does not describe a dataset."""
    file = tree.get_file(name)
    text = file.read_text()
    if not tree.description_name and not re.search(r"\b(names|classes|nc)\b[\"' ]*:", text, re.IGNORECASE):
        return None

    try:
        document = yaml.load(text, yaml.BaseLoader)  # Scalars stay strings, so that a class may be named `no`.
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    content = {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}

    # CVAT's subsets may have any name. If none is a known split, all of their lists are training data.
    if "names" in content and content.keys().isdisjoint(SUBSETS_BY_NAME):
        list_paths = [value for value in content.values() if isinstance(value, str) and value.endswith(".txt")]
        if list_paths:
            content["train"] = list_paths

    if not content.keys().isdisjoint(SUBSETS_BY_NAME):
        return content
    if tree.description_name:
        raise UserError(f"{file} specifies no images. Expected `train:`, and `names:` or `classes:`.")
    return None


def parse_class_names(tree: DatasetTree, description: YoloDescription) -> list[str] | None:
    """Return the class names by index; None if the description has neither `names` nor `classes`."""
    class_names = description.content.get("names", description.content.get("classes"))
    if class_names is None:
        return None
    if isinstance(class_names, dict):
        class_names = [class_names.get(str(index)) for index in range(len(class_names))]

    if isinstance(class_names, list) and class_names and all(name and isinstance(name, str) for name in class_names):
        return class_names
    raise UserError(
        f"{tree.get_file(description.name)}: expected the classes as a list of names, "
        "or a map from 0, 1, 2, ... to names."
    )


def list_split_keys(description: YoloDescription) -> list[tuple[str, Split]]:
    """Return each non-null key that names a split, with that split, in the order train, validation, test."""
    return [
        (key, split)
        for split in Split
        for key, value in description.content.items()
        if get_subset(key).split == split and value not in YAML_NULL_VALUES
    ]


def find_split_images(tree: DatasetTree, description: YoloDescription, key: str, split: Split) -> list[YoloImage]:
    """Return the images under one key of the description.

    The key's value is a directory, a list file, several of those, or ModelPack's map of `images` and `annotations`.
    Only an image with a label file in that `annotations` directory has a `label_name`.
    """
    image_paths = description.content[key]
    label_path = None
    if isinstance(image_paths, dict):
        label_path = image_paths.get("annotations")
        image_paths = image_paths.get("images")
    if not isinstance(image_paths, list):
        image_paths = [image_paths]

    base_path = description.content.get("path", "")
    if not all(isinstance(path, str) for path in (*image_paths, base_path, label_path or "")):
        raise UserError(
            f"{tree.get_file(description.name)}: expected `{key}` to be a directory, a list file, or a list of those."
        )

    yaml_directory = posixpath.dirname(description.name)
    label_directories = _list_path_candidates(label_path, yaml_directory, base_path) if label_path else []

    images = []
    for path in image_paths:
        for candidate in _list_path_candidates(path, yaml_directory, base_path):
            if tree.has_file(candidate):
                image_names = _read_image_list(tree, candidate, yaml_directory, split)
            else:
                image_names = tree.find_images_under(candidate)

            for image_name in image_names:
                label_name = _find_mirrored_label_file(tree, image_name, candidate, label_directories)
                images.append(YoloImage(image_name, label_name, split))
            if image_names:
                break
    return images


def _find_mirrored_label_file(
    tree: DatasetTree, image_name: str, image_directory: str, label_directories: list[str]
) -> str | None:
    """Return the first .txt file that has the image's relative path under one of `label_directories`."""
    if not label_directories:
        return None

    relative_stem, _ = posixpath.splitext(posixpath.relpath(image_name, image_directory))
    candidates = (posixpath.join(directory, f"{relative_stem}.txt") for directory in label_directories)
    return next(filter(tree.has_file, candidates), None)


def _list_path_candidates(path: str, directory: str, base_path: str = "") -> list[str]:
    """Return the names that `path` may refer to, in order of preference.

    Exports often keep the absolute paths of another machine, and Roboflow writes one `../` too many.

    Args:
        path: A path from the description or a list file.
        directory: The start of relative paths.
        base_path: The description's `path` value, which Ultralytics prepends.
    """
    path = path.replace("\\", "/")
    base_path = base_path.replace("\\", "/")
    components = [component for component in path.split("/") if component not in ("", ".", "..")]

    if posixpath.isabs(path) or re.match(r"[A-Za-z]:/", path):
        suffixes = ["/".join(components[start:]) for start in range(1, len(components) - 1)]
        candidates = [path, *suffixes]
    elif path.startswith("../") and not base_path:
        candidates = ["/".join(components), path]
    else:
        candidates = [posixpath.join(base_path, path), path, "/".join(components)]
    return [posixpath.normpath(posixpath.join(directory, candidate)) for candidate in candidates]


def _read_image_list(tree: DatasetTree, list_name: str, yaml_directory: str, split: Split) -> list[str]:
    """Return the image names in a list file. A path that matches no image is kept, to be reported as missing."""
    tree.mark_as_read([list_name])
    list_directory = posixpath.dirname(list_name)

    image_names = []
    unresolved_paths = []
    for path in tree.get_file(list_name).read_lines():
        candidates = [*_list_path_candidates(path, list_directory), *_list_path_candidates(path, yaml_directory)]
        if image_name := next(filter(tree.has_file, candidates), None):
            image_names.append(image_name)
        else:
            unresolved_paths.append(path)

    if unresolved_paths:
        # The existing images are passed too, so that no missing path is matched to one of them.
        all_paths = [*image_names, *unresolved_paths]
        resolved_names = resolve_image_paths(tree, list_name, all_paths, splits=[split], base_directory="")
        image_names += [resolved_names[path] for path in unresolved_paths]
    return sorted(image_names)
