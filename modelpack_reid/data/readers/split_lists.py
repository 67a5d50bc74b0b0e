"""Reader for split lists, such as `train.txt` or MSMT17's `list_query.txt`. A line is `PATH [IDENTITY [CAMERA]]`."""

import logging
import posixpath
import re
from collections import defaultdict
from typing import NamedTuple

from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.naming import JUNK_IDENTITY, JUNK_IMAGES, parse_camera, parse_market_name
from modelpack_reid.data.readers.subsets import Subset, infer_split, infer_subset
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, RetrievalRole, Sample, Split
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.vision.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

LIST_SUFFIXES = (".txt", ".lst", ".list")
MAX_LABEL_COLUMNS = 2
MAX_LINE_LENGTH = 2000
MAX_IDENTITY_DIGITS = 9

_IMAGE_SUFFIX_PATTERN = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LIST_LINE = re.compile(
    rf"\"?(?P<path>.+(?:{_IMAGE_SUFFIX_PATTERN}))\"?(?P<labels>(?:[\s,;]+[^\s,;]+)*)[\s,;]*", re.IGNORECASE
)
_MSMT17_NAME = re.compile(r"(?P<identity>\d{4})_\d{3}_(?P<camera>\d\d)_\d{4}(morning|noon|afternoon)_")


class _ListEntry(NamedTuple):
    """One line of a split list. `identity` and `camera` are None if the line has no such column."""

    image_name: str
    split: Split
    role: RetrievalRole | None
    identity: str | None = None
    camera: str | None = None


def read_identity_lists(tree: DatasetTree) -> list[Sample] | None:
    """Read crops from lists that give every image an identity.

    Returns:
        None if there are no such lists, or if directories or file names give the same identities. Another reader then
        reads those, and `apply_split_lists` adds the splits.
    """
    entries_by_list = _read_lists(tree)
    entries = _concatenate_lists(entries_by_list) or _list_msmt17_images(tree)
    if not entries or not all(entry.identity for entry in entries):
        return None

    is_msmt17 = all(_MSMT17_NAME.match(posixpath.basename(entry.image_name)) for entry in entries)
    if not is_msmt17 and _are_labels_redundant(entries):
        return None
    if is_msmt17 and any(entry.split == Split.VALIDATION for entry in entries):
        logger.info("MSMT17's validation list has the training identities, so it is added to the training split.")
        entries = [entry._replace(split=Split.TRAIN) if entry.split == Split.VALIDATION else entry for entry in entries]

    tree.mark_as_read(entries_by_list)
    tree.exclude_files(JUNK_IMAGES, [entry.image_name for entry in entries if entry.identity == JUNK_IDENTITY])
    is_reid_dataset = is_msmt17 or any(entry.role for entry in entries)
    has_restarted_numbering = _has_restarted_numbering(entries)

    samples = []
    for entry in entries:
        if entry.identity == JUNK_IDENTITY:
            continue

        if not is_reid_dataset:  # As with directory names, the label may be a class or an identity.
            annotation = Annotation(label=entry.identity, identity=entry.identity)
        elif has_restarted_numbering and entry.split == Split.TEST:
            annotation = Annotation(identity=f"test/{entry.identity}")
        else:
            annotation = Annotation(identity=entry.identity)

        camera = entry.camera or _parse_camera_from_name(entry.image_name)
        samples.append(Sample(tree.get_image_file(entry.image_name), (annotation,), entry.split, entry.role, camera))
    return samples


def apply_split_lists(tree: DatasetTree, samples: list[Sample]) -> list[Sample]:
    """Give each sample the split and role of each list that contains it.

    An unlisted sample is dropped if there is a training list, unless it already has a split.
    """
    entries_by_list = {name: entries for name, entries in _read_lists(tree).items() if _are_labels_redundant(entries)}
    entries = _concatenate_lists(entries_by_list)
    if not entries:
        return samples

    subsets_by_path: dict[str, list[Subset]] = defaultdict(list)
    for entry in entries:
        subsets = subsets_by_path[posixpath.normpath(str(tree.get_file(entry.image_name)))]
        subset = Subset(entry.split, entry.role)
        if subset not in subsets:
            subsets.append(subset)

    sample_paths = [posixpath.normpath(str(sample.image_source)) for sample in samples]
    if subsets_by_path.keys().isdisjoint(sample_paths):
        return samples

    tree.mark_as_read(entries_by_list)
    missing_names = [entry.image_name for entry in entries if not tree.has_file(entry.image_name)]
    tree.report_files("listed images do not exist", missing_names)

    has_training_list = any(entry.split == Split.TRAIN for entry in entries)
    split_samples = []
    for sample, path in zip(samples, sample_paths, strict=True):
        if path in subsets_by_path:
            for split, role in subsets_by_path[path]:
                split_samples.append(sample.copy_with(split=split, role=role or sample.role))
        elif sample.split or not has_training_list:
            split_samples.append(sample)
    return split_samples


def _read_lists(tree: DatasetTree) -> dict[str, list[_ListEntry]]:
    """Return the entries of each unread list whose file name implies a split."""
    if tree.description_name:
        return {}

    entries_by_list = {}
    for name in tree.find_by_suffix(*LIST_SUFFIXES):
        split, role = infer_subset(posixpath.basename(name).lower().replace("trainval", "train"))
        if not split or name in tree.read_names:
            continue
        labels_by_path = _parse_list(tree.get_file(name))
        if not labels_by_path:
            continue

        # Validation images are often stored in the training directory.
        allowed_splits = (split, Split.TRAIN) if split == Split.VALIDATION else (split,)
        image_names = resolve_image_paths(tree, name, labels_by_path, splits=allowed_splits)
        entries_by_list[name] = [
            _ListEntry(image_names[path], split, role, *labels) for path, labels in labels_by_path.items()
        ]
    return entries_by_list


def _parse_list(file: File) -> dict[str, list[str]]:
    """Return the cells after each path; empty if the file is not an image list, or has other columns such as boxes."""
    lines = [line for line in file.read_lines() if not line.startswith("#")]
    matches = [_LIST_LINE.fullmatch(line) if len(line) <= MAX_LINE_LENGTH else None for line in lines]
    rows = [(match["path"], re.findall(r"[^\s,;\"]+", match["labels"])) for match in matches if match]
    if 2 * len(rows) <= len(lines) or any(len(labels) > MAX_LABEL_COLUMNS for _, labels in rows):
        return {}

    # A title or a header may precede the first row.
    first_row_index = next(index for index, match in enumerate(matches) if match)
    for line, match in zip(lines[first_row_index:], matches[first_row_index:], strict=True):
        if not match and line.strip(",;\t "):
            raise UserError(f"{file}: expected PATH [IDENTITY [CAMERA]], but found {line[:80]!r}.")
    return dict(rows)


def _concatenate_lists(entries_by_list: dict[str, list[_ListEntry]]) -> list[_ListEntry]:
    """Concatenate the lists, omitting `trainval` if there is a validation list, since it then repeats two others."""
    has_validation_list = any(entries[0].split == Split.VALIDATION for entries in entries_by_list.values())
    return [
        entry
        for name, entries in entries_by_list.items()
        if not (has_validation_list and "trainval" in name.lower())
        for entry in entries
    ]


def _list_msmt17_images(tree: DatasetTree) -> list[_ListEntry]:
    """Return the entries for a copy of MSMT17 that lacks its lists; empty for any other dataset."""
    if tree.description_name:
        return []

    entries = []
    for name in tree.image_names:
        directory, file_name = posixpath.split(name)
        match = _MSMT17_NAME.match(file_name)
        split = infer_split(directory)
        if not match or not split:
            return []
        entries.append(_ListEntry(name, split, infer_subset(directory).role, identity=str(int(match["identity"]))))
    return entries


def _parse_camera_from_name(image_name: str) -> str | None:
    file_name = posixpath.basename(image_name)
    match = _MSMT17_NAME.match(file_name)
    return str(int(match["camera"])) if match else parse_camera(file_name)


def _are_labels_redundant(entries: list[_ListEntry]) -> bool:
    """Return whether the paths already give all labels of `entries`.

    Within each split, the listed identities must correspond one to one with the directories or Market-1501 names. A
    listed camera is redundant only with a Market-1501 name.
    """
    label_pairs = set()
    for entry in entries:
        if entry.identity is None:
            continue
        directory, file_name = posixpath.split(entry.image_name)
        market_name = parse_market_name(file_name)
        if entry.camera and not market_name:
            return False

        listed_label = (entry.split, entry.identity)
        path_label = (entry.split, market_name or posixpath.basename(directory))
        label_pairs.add((listed_label, path_label))

    listed_labels = {listed_label for listed_label, _ in label_pairs}
    path_labels = {path_label for _, path_label in label_pairs}
    return len(label_pairs) == len(listed_labels) == len(path_labels)


def _has_restarted_numbering(entries: list[_ListEntry]) -> bool:
    """Return whether the training and test identities are both numbered from 0, or both from 1, as in MSMT17."""
    first_numbers = []
    for split in (Split.TRAIN, Split.TEST):
        identities = {entry.identity for entry in entries if entry.split == split and entry.identity} - {JUNK_IDENTITY}
        if not identities or not all(text.isdecimal() and len(text) <= MAX_IDENTITY_DIGITS for text in identities):
            return False
        first_numbers.append(min(map(int, identities)))

    first_training_number, first_test_number = first_numbers
    return first_training_number == first_test_number <= 1
