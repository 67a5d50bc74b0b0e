"""Reader for CUHK03 (Li et al. 2014): the release's `cuhk-03.mat`, or the `1_001_1_01.png` files extracted from it.

The split is the new protocol of Zhong et al. 2017 if its file is present, or else the first of the release's twenty.
"""

import json
import logging
import os
import posixpath
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from modelpack_reid.data.readers.annotation_files import read_matlab_variables
from modelpack_reid.data.readers.subsets import CUHK03_LABELED_IMAGES, get_subset
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.vision.images import UnreadableImageError
from modelpack_reid.vision.types import ImageArray, ImageSource

logger = logging.getLogger(__name__)

RELEASE_FILE = "cuhk-03.mat"
PROTOCOL_SUBSETS = ("train", "query", "gallery")
SHOTS_PER_VIEW = 5

_IMAGE_NAME = re.compile(r"(?P<identity>[1-5]_\d{3})_(?P<camera>[12])_\d\d\.png")
"""Camera pair and person, which together are the identity; then the view within the pair, and the shot."""
_METADATA_FILE = re.compile(r"(cuhk-03|cuhk03_new_protocol_config_\w+)\.mat$|splits_(new|classic)_\w+\.json$")


class _ProtocolEntry(NamedTuple):
    file_name: str
    subset_name: str


@dataclass(frozen=True)
class Cuhk03Image:
    """An `ImageSource` for one detected box inside cuhk-03.mat. The indices are 0-based."""

    release_path: str
    file_name: str
    pair_index: int
    shot_index: int
    person_index: int

    def __str__(self) -> str:
        return f"{self.release_path}/{self.file_name}"

    def load_image(self) -> ImageArray:
        """Read the image from the HDF5 file. Raises `UnreadableImageError`."""
        try:
            release = _open_release(self.release_path, os.getpid())
            image_references = release[release["detected"][0, self.pair_index]]
            transposed_image = release[image_references[self.shot_index, self.person_index]][()]
            return np.ascontiguousarray(transposed_image.T, np.uint8)
        except (OSError, KeyError, ValueError) as error:
            raise UnreadableImageError(f"{self} ({error})") from error

    def compute_fingerprint(self) -> int:
        """Return a 64-bit hash of the pixels."""
        return compute_hash(self.load_image().tobytes())


def read_cuhk03(tree: DatasetTree) -> list[Sample] | None:
    """Read the crops of CUHK03, preferring extracted images to the release file; None for any other dataset."""
    variant, image_sources = _find_extracted_images(tree)
    release_entries: list[_ProtocolEntry] = []
    if not image_sources:
        release_names = tree.find_description_candidates(RELEASE_FILE)
        if not release_names:
            return None
        image_sources, release_entries = _read_release(tree.get_file(release_names[0]))

    entries = _read_new_protocol(tree, variant)
    if not entries and release_entries:
        logger.info("There is no cuhk03_new_protocol_config_detected.mat, so the release's first test set is used.")
        entries = release_entries
    if not entries:
        entries = [_ProtocolEntry(file_name, subset_name="") for file_name in image_sources]

    samples = []
    for file_name, subset_name in entries:
        match = _IMAGE_NAME.fullmatch(file_name)
        if not match:
            raise UserError(f"{tree.path}: CUHK03's protocol lists {file_name!r}. Expected a name like 1_001_1_01.png.")

        image_source = image_sources.get(file_name) or tree.get_image_file(f"images_{variant}/{file_name}")
        split, role = get_subset(subset_name)
        samples.append(Sample(image_source, (Annotation(identity=match["identity"]),), split, role, match["camera"]))
    return samples


def _find_extracted_images(tree: DatasetTree) -> tuple[str, dict[str, ImageSource]]:
    """Return the box variant, `detected` or `labeled`, and its images by file name; no images for another layout."""
    if tree.description_name:
        return "detected", {}

    names = [name for name in tree.image_names if _IMAGE_NAME.fullmatch(name.rpartition("/")[2])]
    parent_names = {name: posixpath.basename(posixpath.dirname(tree.get_file(name).path)) for name in names}
    other_parents = {parent for parent in parent_names.values() if not re.search("detected|labeled", parent)}
    if 2 * len(names) <= len(tree.image_names) or len(other_parents) > 1:
        return "detected", {}

    labeled_names = [name for name in names if "labeled" in parent_names[name]]
    variant = "labeled" if labeled_names == names else "detected"
    if variant == "detected":
        tree.exclude_files(CUHK03_LABELED_IMAGES, labeled_names)

    selected_names = [name for name in names if name not in tree.read_names]
    return variant, {posixpath.basename(name): tree.get_image_file(name) for name in selected_names}


def _read_new_protocol(tree: DatasetTree, variant: str) -> list[_ProtocolEntry]:
    """Return the entries of the new protocol; empty if the dataset has neither of its file formats."""
    if tree.description_name:
        return []

    matlab_names = tree.find_by_suffix(f"cuhk03_new_protocol_config_{variant}.mat")
    protocol_names = matlab_names or tree.find_by_suffix(f"splits_new_{variant}.json")
    if protocol_names or tree.find_by_suffix(RELEASE_FILE):
        tree.mark_as_read(filter(_METADATA_FILE.search, tree.non_image_names))
    if not protocol_names:
        return []

    file = tree.get_file(protocol_names[0])
    try:
        return _read_matlab_protocol(file) if matlab_names else _read_json_protocol(file)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{file} is corrupt ({error}). Download it again.") from error


def _read_matlab_protocol(file: File) -> list[_ProtocolEntry]:
    index_variables = [f"{subset_name}_idx" for subset_name in PROTOCOL_SUBSETS]
    file_list, *subset_numbers = read_matlab_variables(file, "filelist", *index_variables)

    entries = []
    for subset_name, numbers in zip(PROTOCOL_SUBSETS, subset_numbers, strict=True):
        indices = numbers.ravel().astype(int) - 1  # MATLAB's indices are 1-based.
        entries += [_ProtocolEntry(str(cell[0]), subset_name) for cell in file_list.ravel()[indices]]
    return entries


def _read_json_protocol(file: File) -> list[_ProtocolEntry]:
    """Read torchreid's format: a list of splits, each with a row of path, identity and camera per image."""
    first_split = json.loads(file.read_text())[0]
    return [
        _ProtocolEntry(re.split(r"[/\\]", path)[-1], subset_name)
        for subset_name in PROTOCOL_SUBSETS
        for path, *_ in first_split[subset_name]
    ]


@lru_cache(maxsize=4)
def _open_release(path: str, process_id: int) -> Any:
    """Open the HDF5 file. `process_id` is part of the cache key, so that each forked worker has its own handle."""
    import h5py

    return h5py.File(path, "r", locking=False)


def _read_release(file: File) -> tuple[dict[str, ImageSource], list[_ProtocolEntry]]:
    """Return the detected images by their conventional file names, and their subsets under the first test set."""
    if file.archive:
        raise UserError(f"{file} cannot be read inside an archive. Extract it, and give its directory as --dataset.")

    image_sources: dict[str, ImageSource] = {}
    entries = []
    try:
        release = _open_release(file.path, os.getpid())
        test_set = release[release["testsets"][0, 0]][()].T.astype(int)
        test_identities = {f"{pair_number}_{person_number:03}" for pair_number, person_number in test_set}

        for pair_index, pair_reference in enumerate(release["detected"][0]):
            for (person_index, shot_index), image_reference in np.ndenumerate(release[pair_reference][()].T):
                if release[image_reference].ndim != 3:  # A missing shot is an empty array.
                    continue

                identity = f"{pair_index + 1}_{person_index + 1:03}"
                file_name = f"{identity}_{1 + shot_index // SHOTS_PER_VIEW}_{shot_index + 1:02}.png"
                image_sources[file_name] = Cuhk03Image(file.path, file_name, pair_index, shot_index, person_index)
                entries.append(_ProtocolEntry(file_name, "test" if identity in test_identities else "train"))
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise UserError(f"{file} is not CUHK03's release file ({error}). Download it again.") from error

    if not test_identities:
        return image_sources, []
    return image_sources, entries
