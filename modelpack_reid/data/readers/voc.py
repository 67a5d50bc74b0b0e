"""Reader for Pascal VOC (Everingham et al. 2010): one XML file per image. Difficult objects become ignore regions."""

import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from xml.etree import ElementTree

from modelpack_reid.data.readers.annotation_files import parse_xml, read_xml_texts
from modelpack_reid.data.readers.shapes import assign_labelled_classes
from modelpack_reid.data.readers.subsets import get_subset, infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.errors import UserError

_SPLIT_LIST_NAME = re.compile(r"(?P<root>.*?)imagesets/main/(?P<stem>[^/]+)\.txt", re.IGNORECASE)


def read_voc(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames of the dataset's VOC XML files; None if it has none."""
    if tree.description_name:
        return None
    texts = read_xml_texts(tree, tree.find_by_suffix(".xml"), r"<annotation[\s>/]")
    if not texts:
        return None

    image_names_by_stem = _group_images_by_stem(tree)
    tree.mark_as_read([*texts, *tree.find_by_suffix("labelmap.txt")])
    tree.mark_as_read(name for name in tree.find_by_suffix(".txt") if re.search("imagesets/(?!main/)", name.lower()))
    splits_by_root = _read_split_lists(tree, list(texts))

    samples = []
    unlisted_names = []
    unannotated_names = {name for names in image_names_by_stem.values() for name in names}
    for xml_name, text in texts.items():
        # The filename element is often out of date, so the image is matched by the name of the XML file.
        stem = _get_stem(xml_name)
        xml_name_without_suffix = xml_name[: -len(".xml")]
        image_name = max(
            image_names_by_stem[stem],
            key=lambda name: _score_path_similarity(name, xml_name),
            default=f"{xml_name_without_suffix}.jpg",
        )
        unannotated_names.discard(image_name)

        root = max((root for root in splits_by_root if xml_name.startswith(root)), key=len, default=None)
        if root is None:
            split = infer_split(posixpath.dirname(xml_name))
        else:
            # CVAT lists an image in a subdirectory by its path below Annotations/.
            _, _, listed_path = xml_name_without_suffix.removeprefix(root).partition("/")
            split = splits_by_root[root].get(listed_path) or splits_by_root[root].get(stem)
            if not split:
                unlisted_names.append(image_name)
                continue

        with tree.findings.capture_label_errors(tree.get_file(xml_name)):
            samples.append(_parse_sample(tree, xml_name, text, image_name, split))

    tree.mark_as_read(unlisted_names)
    tree.report_files("images have no XML file, and are skipped", sorted(unannotated_names))
    tree.report_files("images are in no list of ImageSets/Main, and are skipped", unlisted_names)
    return assign_labelled_classes(samples)


def _group_images_by_stem(tree: DatasetTree) -> defaultdict[str, list[str]]:
    """Return the image names by stem, excluding segmentation masks."""
    names_by_stem = defaultdict(list)
    mask_names = []
    for name in tree.image_names:
        if any(directory.startswith("Segmentation") for directory in name.split("/")[:-1]):
            mask_names.append(name)
        else:
            names_by_stem[_get_stem(name)].append(name)

    tree.exclude_files("images are segmentation masks", mask_names)
    return names_by_stem


def _get_stem(name: str) -> str:
    return unicodedata.normalize("NFC", posixpath.splitext(posixpath.basename(name))[0])


def _score_path_similarity(image_name: str, xml_name: str) -> tuple[int, bool]:
    """Return a sort key: the number of shared path components, then whether the directory is the same."""
    shared_components = set(image_name.split("/")) & set(xml_name.split("/"))
    return len(shared_components), posixpath.dirname(image_name) == posixpath.dirname(xml_name)


def _read_split_lists(tree: DatasetTree, xml_names: list[str]) -> dict[str, dict[str, Split]]:
    """Return the split of each listed image, grouped by root: the directory that contains the lists' ImageSets/."""
    list_names_by_root: dict[str, dict[str, str]] = defaultdict(dict)
    for name in tree.find_by_suffix(".txt"):
        if match := _SPLIT_LIST_NAME.fullmatch(name):
            list_names_by_root[match["root"]][match["stem"].lower()] = name
            tree.mark_as_read([name])

    splits_by_root = {
        root: splits for root, list_names in list_names_by_root.items() if (splits := _read_splits(tree, list_names))
    }

    # A single set of lists that is stored apart from the annotations applies to the whole dataset.
    if len(splits_by_root) == 1:
        [(root, splits)] = splits_by_root.items()
        if not any(name.startswith(root) for name in xml_names):
            return {"": splits}
    return splits_by_root


def _read_splits(tree: DatasetTree, list_names_by_stem: dict[str, str]) -> dict[str, Split]:
    """Return the split of each image in the lists of one ImageSets/Main."""
    splits_by_list = {stem: split for stem in list_names_by_stem if (split := get_subset(stem).split)}

    # With a test list, `trainval` is the training data, as in the challenge.
    has_test_list = "test" in list_names_by_stem
    if "trainval" in list_names_by_stem and (has_test_list or not splits_by_list):
        splits_by_list = {"trainval": Split.TRAIN}
        if has_test_list:
            splits_by_list["test"] = Split.TEST

    return {
        unicodedata.normalize("NFC", line): split
        for stem, split in splits_by_list.items()
        for line in tree.get_file(list_names_by_stem[stem]).read_lines()
    }


def _parse_sample(tree: DatasetTree, xml_name: str, text: str, image_name: str, split: Split | None) -> Sample:
    annotations = []
    ignore_regions = []
    try:
        root = parse_xml(text)
        for element in root.findall("object"):
            if element.findtext("difficult", "").strip().lower() in ("1", "true"):
                ignore_regions.append(_parse_object(element))
            else:
                annotations.append(_parse_object(element))

        height = int(_parse_number(root, "size/height", default="0"))
        width = int(_parse_number(root, "size/width", default="0"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{tree.get_file(xml_name)}: {error}. Expected objects with a name and a bndbox, in pixels."
        ) from error

    return Sample(
        tree.get_image_file(image_name),
        tuple(annotations),
        split,
        ignore_regions=tuple(ignore_regions),
        reference_shape=(height, width) if height and width else None,
    )


def _parse_object(element: ElementTree.Element) -> Annotation:
    left, top, right, bottom = (_parse_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    label = element.findtext("name", "").strip()
    if not label:
        raise ValueError("an object has no name")
    return Annotation(label, box=(left - 1, top - 1, right, bottom))  # VOC's coordinates are 1-based and inclusive.


def _parse_number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = element.findtext(path, "").strip() or default
    if not text:
        raise ValueError(f"{path} is missing")

    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{path} is {text}, which is not finite")
    return value
