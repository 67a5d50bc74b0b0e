"""Layout detection. To add a layout, write a module with a `Reader` and add a row to one of the tables below."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.coco import read_coco
from modelpack_reid.data.readers.cuhk03 import read_cuhk03
from modelpack_reid.data.readers.cvat import read_cvat_xml
from modelpack_reid.data.readers.datumaro import read_datumaro
from modelpack_reid.data.readers.directories import read_label_directories
from modelpack_reid.data.readers.label_studio import read_label_studio_csv, read_label_studio_json
from modelpack_reid.data.readers.manifest import MISSING_HEADER_MESSAGE, find_manifest_candidates, read_manifests
from modelpack_reid.data.readers.market import read_market1501
from modelpack_reid.data.readers.mars import read_mars
from modelpack_reid.data.readers.mot import read_mot_sequences
from modelpack_reid.data.readers.patterns import read_by_name_pattern
from modelpack_reid.data.readers.split_lists import apply_split_lists, read_identity_lists
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.readers.unread_files import find_unread_annotations, report_unread_files
from modelpack_reid.data.readers.voc import read_voc
from modelpack_reid.data.readers.yolo import read_yolo_with_yaml, read_yolo_without_yaml
from modelpack_reid.data.samples import Annotation, RetrievalRole, Sample, Split
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.paths import expand_path
from modelpack_reid.vision.boxes import MAX_BOXES_PER_IMAGE

logger = logging.getLogger(__name__)

Reader = Callable[[DatasetTree], list[Sample] | None]
"""Returns the samples of a dataset, or None if the dataset is not in the reader's layout."""

ANNOTATION_FILE_LAYOUTS: dict[str, Reader] = {
    "Label Studio CSV": read_label_studio_csv,
    "a CSV of paths and identities": read_manifests,
    "MOTChallenge sequences": read_mot_sequences,
    "Darknet or YOLO labels with a YAML description": read_yolo_with_yaml,
    "COCO JSON": read_coco,
    "Label Studio JSON": read_label_studio_json,
    "Datumaro JSON": read_datumaro,
    "CVAT XML": read_cvat_xml,
    "Pascal VOC": read_voc,
    "Darknet, YOLO or JDE labels": read_yolo_without_yaml,
}
"""Layouts with annotation files. They are tried first, from the most specific to the least."""

NAME_PATTERN_LAYOUT = "names that match --name-pattern"
FILE_NAME_LAYOUTS: dict[str, Reader] = {
    NAME_PATTERN_LAYOUT: read_by_name_pattern,
    "lists of paths and identities": read_identity_lists,
    "MARS": read_mars,
    "CUHK03": read_cuhk03,
    "Market-1501 file names": read_market1501,
}
"""Layouts whose labels are in the image file names, or in lists of them. They are tried second."""

DIRECTORY_LAYOUT = "one directory per identity, class or camera"
LAYOUTS = ANNOTATION_FILE_LAYOUTS | FILE_NAME_LAYOUTS | {DIRECTORY_LAYOUT: read_label_directories}


def read_samples(
    path: str | Path, findings: FindingLog | None = None, name_patterns: Sequence[str] = ()
) -> list[Sample]:
    """Detect the layout of a dataset and return its samples. No image is decoded, and nothing is written.

    Args:
        path: A directory, a zip archive, or a description file such as `data.yaml`.
        findings: Receives the files that are skipped or malformed.
        name_patterns: Regular expressions that extract labels from image names; see `parse_name_pattern`.

    Raises:
        UserError: If the layout is unknown or ambiguous, or an annotation file is malformed.
    """
    tree = DatasetTree(expand_path(path), findings, name_patterns)
    layout, samples = _read_first_matching_layout(tree)

    if layout not in ANNOTATION_FILE_LAYOUTS:
        samples = apply_split_lists(tree, samples)
    elif name_patterns:
        logger.info(f"{path} has annotation files, so --name-pattern does not apply to it.")

    if _is_fallback_layout(layout, samples):
        _require_no_unread_annotations(tree)
    if not samples:
        raise UserError(f"{path} is laid out as {layout}, but has no images.")
    _check_box_counts(samples)

    logger.info(f"{path}: {len(samples):,} images, read as {layout}.")
    report_unread_files(tree, samples)
    return _assign_gallery_role(_merge_unicode_forms(samples))


def _read_first_matching_layout(tree: DatasetTree) -> tuple[str, list[Sample]]:
    """Return the name of the first layout whose reader accepts `tree`, and its samples."""
    for layout, reader in LAYOUTS.items():
        samples = reader(tree)
        if samples is not None:
            return layout, samples

    hint = ""
    if table_names := find_manifest_candidates(tree):
        hint = f" {table_names[0]} {MISSING_HEADER_MESSAGE}"
    elif not tree.description_name and (unread_names := find_unread_annotations(tree)):
        hint = f" These annotations are in no supported format: {format_truncated_list(unread_names)}."
    raise UserError(f"{tree.path} is in no known layout.{hint} Expected one of: {'; '.join(LAYOUTS)}.")


def _is_fallback_layout(layout: str, samples: list[Sample]) -> bool:
    """Return whether `layout` could have matched a dataset whose labels or splits are in an unsupported format.

    Nearly every dataset has directories, and file names can give identities while an unread file gives the splits.
    """
    if layout == DIRECTORY_LAYOUT:
        return True
    is_inferred_from_names = layout in FILE_NAME_LAYOUTS and layout != NAME_PATTERN_LAYOUT
    return is_inferred_from_names and not any(sample.split for sample in samples)


def _require_no_unread_annotations(tree: DatasetTree) -> None:
    if unread_names := find_unread_annotations(tree):
        raise UserError(
            f"{tree.path} has annotations in no supported format: {format_truncated_list(unread_names)}. Convert them "
            "to COCO JSON or to a CSV with the columns path and identity. To ignore them, move those files out of the "
            "dataset, or give a --name-pattern such as '(?P<identity>[^/]+)/[^/]+$'. "
            "For classes, use (?P<class>...) in place of (?P<identity>...)."
        )


def _check_box_counts(samples: list[Sample]) -> None:
    for sample in samples:
        if len(sample.annotations) + len(sample.ignore_regions) > MAX_BOXES_PER_IMAGE:
            raise UserError(
                f"{sample.image_source} has more than {MAX_BOXES_PER_IMAGE:,} boxes. "
                "Check its labels, or split the image into tiles."
            )


def _merge_unicode_forms(samples: list[Sample]) -> list[Sample]:
    """Convert to NFC each identity, class or camera name that occurs in several Unicode forms, such as macOS's NFD.

    A name that occurs in one form keeps it, because the validation split and a run's data fingerprint depend on the
    exact text.
    """
    names = {sample.camera for sample in samples}
    names |= {
        name
        for sample in samples
        for annotation in sample.annotations
        for name in (annotation.identity, annotation.label)
    }
    variants_by_nfc = defaultdict(set)
    for name in filter(None, names):
        variants_by_nfc[unicodedata.normalize("NFC", name)].add(name)

    replacements: dict[str | None, str] = {
        variant: nfc_name for nfc_name, variants in variants_by_nfc.items() if len(variants) > 1 for variant in variants
    }
    if not replacements:
        return samples

    def replace_names(annotation: Annotation) -> Annotation:
        return replace(
            annotation,
            label=replacements.get(annotation.label, annotation.label),
            identity=replacements.get(annotation.identity, annotation.identity),
        )

    return [
        sample.copy_with(
            annotations=tuple(map(replace_names, sample.annotations)),
            camera=replacements.get(sample.camera, sample.camera),
        )
        for sample in samples
    ]


def _assign_gallery_role(samples: list[Sample]) -> list[Sample]:
    """If the dataset has queries, make the rest of its test split the gallery."""
    if not any(sample.role == RetrievalRole.QUERY for sample in samples):
        return samples
    return [
        sample.copy_with(role=RetrievalRole.GALLERY) if sample.split == Split.TEST and sample.role is None else sample
        for sample in samples
    ]
