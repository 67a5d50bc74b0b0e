"""Reader for MARS (Zheng et al. 2016): `bbox_train/0001/0001C1T0001F001.jpg`, with the query tracklets in `info/`."""

import posixpath
import re

from modelpack_reid.data.readers.annotation_files import read_matlab_variables
from modelpack_reid.data.readers.naming import JUNK_IMAGES, MARKET_DISTRACTOR_IDENTITY
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, RetrievalRole, Sample
from modelpack_reid.errors import UserError

MARS_JUNK_IDENTITY = "00-1"
QUERY_FILES = ("test_name.txt", "tracks_test_info.mat", "query_idx.mat")
TRAINING_FILES = ("train_name.txt", "tracks_train_info.mat")

_IMAGE_NAME = re.compile(r"(?P<identity>\d{4}|00-1)C(?P<camera>\d)T\d{4}F\d{3,}\.\w+$")


def read_mars(tree: DatasetTree) -> list[Sample] | None:
    """Read each frame of each tracklet as a crop; None unless most images have MARS names."""
    if tree.description_name:
        return None

    matches = {name: match for name in tree.image_names if (match := _IMAGE_NAME.match(posixpath.basename(name)))}
    if 2 * len(matches) <= len(tree.image_names):
        return None

    query_file_names = _read_query_file_names(tree)
    tree.mark_as_read(tree.find_by_suffix(*QUERY_FILES, *TRAINING_FILES))

    samples = []
    junk_names = []
    for name, match in matches.items():
        if match["identity"] == MARS_JUNK_IDENTITY:
            junk_names.append(name)
            continue

        is_distractor = match["identity"] == MARKET_DISTRACTOR_IDENTITY
        annotation = Annotation(identity=None if is_distractor else match["identity"])
        split = infer_split(posixpath.dirname(name))
        role = RetrievalRole.QUERY if match.string in query_file_names else None
        samples.append(Sample(tree.get_image_file(name), (annotation,), split, role, match["camera"]))

    tree.exclude_files(JUNK_IMAGES, junk_names)
    return samples


def _read_query_file_names(tree: DatasetTree) -> set[str]:
    """Return the file names of the query tracklets' frames; empty if `info/` is absent."""
    name_lists = [tree.find_by_suffix(file_name) for file_name in QUERY_FILES]
    if not any(name_lists):
        return set()
    if not all(name_lists):
        raise UserError(
            f"{tree.path} has only some of the MARS files {', '.join(QUERY_FILES)}. Add the whole info/ directory."
        )

    names_file, tracklets_file, queries_file = (tree.get_file(names[0]) for names in name_lists)
    file_names = names_file.read_lines()
    [tracklets] = read_matlab_variables(tracklets_file, "track_test_info")
    [query_numbers] = read_matlab_variables(queries_file, "query_IDX")

    # A tracklet's row starts with its first and last line in `names_file`. All these numbers are 1-based.
    try:
        query_indices = query_numbers.ravel().astype(int) - 1
        line_ranges = tracklets[query_indices, :2].astype(int)
    except (IndexError, ValueError) as error:
        raise UserError(f"{queries_file} does not index {tracklets_file}. Download info/ again.") from error
    return {name for first_line, last_line in line_ranges for name in file_names[first_line - 1 : last_line]}
