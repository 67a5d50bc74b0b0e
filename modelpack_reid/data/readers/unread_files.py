"""Detection and reporting of the files in a dataset that its reader did not use."""

import logging
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

from modelpack_reid.data.readers.naming import is_documentation
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Sample
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.vision.images import IMAGE_SUFFIXES, ImageFile

logger = logging.getLogger(__name__)

UNUSED_IMAGES = "images are in no split, list or annotation file, and are skipped"
UNREAD_ANNOTATIONS = "annotation files or lists are not read"
UNSUPPORTED_FILES = "files are neither images nor annotations of a supported type, and are skipped"

TEXT_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".lst", ".list", ".names"),
    *(".json", ".jsonl", ".ndjson", ".odgt", ".xml", ".yaml", ".yml"),
)
BINARY_SUFFIXES = (".mat", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".parquet", ".xlsx", ".xls", ".ods", ".tfrecord")
ANNOTATION_SUFFIXES = TEXT_SUFFIXES + BINARY_SUFFIXES
MAX_PROBED_FILES = 200
MAX_PROBED_LINES = 200
MIN_BARE_STEM_LENGTH = 6
"""A word with no suffix may be the stem of an image, as in ImageSets. A shorter one is more likely a count or an id."""

_ANNOTATION_NAME = re.compile(
    r"anno|label|(?<![a-z])(gt|det)(?![a-z])|truth|split|partition|identit|\.names$", re.IGNORECASE
)
_BOX_ROW = re.compile(r"(?<![\d.])\d[\d.]{0,20}(?:[ \t,;]{1,3}-?\d[\d.]{0,20}){4}")
"""Five consecutive numbers."""


def report_unread_files(tree: DatasetTree, samples: list[Sample]) -> None:
    """Report each file that is not the image of a sample, not marked as read, and not already in a finding."""
    if tree.description_name:  # The other files in its directory need not belong to the dataset.
        return

    unused_names = _find_unused_names(tree, samples)
    image_names = [name for name in unused_names if name.lower().endswith(IMAGE_SUFFIXES)]
    other_names = [name for name in unused_names if not name.lower().endswith(IMAGE_SUFFIXES + ANNOTATION_SUFFIXES)]
    stems_by_file = _find_image_references(tree, unused_names)
    annotation_names = [name for name, stems in stems_by_file.items() if stems or _has_annotation_name(tree, name)]

    tree.report_files(UNUSED_IMAGES, image_names)
    tree.report_files(UNREAD_ANNOTATIONS, annotation_names)
    tree.report_files(UNSUPPORTED_FILES, other_names)
    if unrelated_names := sorted(stems_by_file.keys() - set(annotation_names)):
        logger.info(
            f"{len(unrelated_names):,} files refer to no image, and are not read: "
            f"{format_truncated_list(unrelated_names)}."
        )


def find_unread_annotations(tree: DatasetTree) -> list[str]:
    """Return the unread files that appear to label the dataset, as opposed to notes on a few images."""
    stems_by_file = _find_image_references(tree, _list_unread_non_images(tree))
    if not stems_by_file:
        return []

    referenced_stems = set().union(*stems_by_file.values())
    referenced_count = sum(_get_stem(name) in referenced_stems for name in tree.image_names)
    if 2 * referenced_count > len(tree.image_names):
        return [name for name, stems in stems_by_file.items() if stems]
    return [name for name, stems in stems_by_file.items() if _is_annotation_file(tree, name, stems)]


def _is_annotation_file(tree: DatasetTree, name: str, referenced_stems: set[str]) -> bool:
    """Return whether a file holds annotations, although it refers to few images or to none."""
    lowercase_name = name.lower()
    if lowercase_name.endswith((".json", ".xml")) and _get_stem(name) in referenced_stems:
        return True
    if not _has_annotation_name(tree, name):
        return False
    if referenced_stems or lowercase_name.endswith((".mat", ".pkl")):
        return True
    if not lowercase_name.endswith(TEXT_SUFFIXES):
        return False

    lines = tree.get_file(name).read_lines()[:MAX_PROBED_LINES]
    box_row_count = sum(bool(_BOX_ROW.search(line)) for line in lines)
    return 2 * box_row_count > len(lines)


def _list_unread_non_images(tree: DatasetTree) -> list[str]:
    return [name for name in tree.non_image_names if name not in tree.read_names and not is_documentation(name)]


def _find_unused_names(tree: DatasetTree, samples: list[Sample]) -> list[str]:
    used_paths = {sample.image_source.path for sample in samples if isinstance(sample.image_source, ImageFile)}
    # Concatenation with this prefix is faster than `get_file` for every image.
    root_prefix = tree.get_file("_").path.removesuffix("_")
    unused_images = [
        name for name in tree.image_names if root_prefix + name not in used_paths and name not in tree.read_names
    ]
    unused_names = [*unused_images, *_list_unread_non_images(tree)]
    if not unused_names:
        return []

    # A sample or a finding may refer to the same file by another path.
    known_paths = {finding.file for finding in tree.findings.findings}
    if unused_images:
        known_paths |= {str(sample.image_source) for sample in samples}
    absolute_paths = set(map(os.path.abspath, known_paths))
    return [
        name
        for name in unused_names
        if os.path.abspath(str(tree.get_file(name))) not in absolute_paths  # noqa: PTH100 (`Path` is slow)
    ]


def _find_image_references(tree: DatasetTree, names: Iterable[str]) -> dict[str, set[str]]:
    """Return, for each of `names` that could hold annotations, the stems of the images that it refers to.

    A file refers to the image with its own stem or, if there is none, to the images that its text mentions.
    """
    candidate_names = [name for name in names if name.lower().endswith(ANNOTATION_SUFFIXES)]
    if not candidate_names:
        return {}

    image_stems = {_get_stem(name) for name in tree.image_names}
    stems_by_file = {name: {_get_stem(name)} & image_stems for name in candidate_names}

    text_names = [name for name, stems in stems_by_file.items() if not stems and name.lower().endswith(TEXT_SUFFIXES)]
    for name in text_names[:MAX_PROBED_FILES]:
        with suppress(UserError):
            stems_by_file[name] = image_stems & _extract_stems(tree.get_file(name).read_text())
    return stems_by_file


def _extract_stems(text: str) -> set[str]:
    """Return the stem of each token in `text` that could be the name of an image."""
    tokens = set(re.split(r"[\"',;|<>=/\\\t\r\n]+", text))
    tokens |= {word for token in tokens for word in token.split()}
    return {
        _get_stem(token)
        for token in tokens
        if token.lower().endswith(IMAGE_SUFFIXES) or len(token) >= MIN_BARE_STEM_LENGTH
    }


def _get_stem(name: str) -> str:
    """Return the lower-case stem, which is the same for `a.jpg`, `a.txt` and `a.jpg.json`."""
    stem = posixpath.splitext(name.rpartition("/")[2].strip().lower())[0]
    return posixpath.splitext(stem)[0] if stem.endswith(IMAGE_SUFFIXES) else stem


def _has_annotation_name(tree: DatasetTree, name: str) -> bool:
    relative_name = name.removeprefix(tree.common_root)
    return bool(_ANNOTATION_NAME.search(relative_name) or infer_split(posixpath.basename(name)))
