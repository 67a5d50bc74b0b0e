"""Reader for one directory per camera, with the identity at the start of each file name: `cam_a/001_45.bmp`.

VIPeR and CUHK02 have this layout.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from posixpath import basename

from modelpack_reid.data.readers.naming import CAMERA_DIRECTORY_PATTERN, JUNK_IDENTITY, parse_market_name
from modelpack_reid.data.readers.subsets import SubsetPath
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError

MAX_UNNAMED_CAMERAS = 6
MIN_IDENTITIES_PER_CAMERA = 3
"""Directories with arbitrary names are suspected to be cameras only within these two limits."""

_NUMBERED_NAME = re.compile(r"(?P<number>-1|\d{1,5})[_-](?P<remainder>.+)\.\w+")
_VIEW_DIRECTORY = re.compile(r"(view|cctv|channel)[ _-]?(\d+|[a-z])", re.IGNORECASE)
_IDENTITY_DIRECTORY = re.compile(r"(person|subject|track|p?id|p)?[ _-]?\d+", re.IGNORECASE)
_CUHK02_CAMERA_PAIR_DIRECTORY = re.compile(r"P[1-5]")


def read_camera_directories(tree: DatasetTree, subset_paths: Mapping[str, SubsetPath]) -> list[Sample] | None:
    """Read crops from camera directories; None if the directories are identities or classes.

    Args:
        tree: The dataset.
        subset_paths: The parsed path of each image. Each has at least one directory below its subset.

    Raises:
        UserError: If the directories could be either cameras or labels.
    """
    directory_paths = {tuple(path.directories) for path in subset_paths.values()}
    leaf_names = {directories[-1] for directories in directory_paths}
    has_camera_names = all(map(_is_camera_name, leaf_names))

    nested_paths = [directories for directories in directory_paths if len(directories) > 1]
    is_cuhk02 = has_camera_names and all(_CUHK02_CAMERA_PAIR_DIRECTORY.fullmatch(path[0]) for path in nested_paths)
    if nested_paths and not is_cuhk02:
        return None

    matches = {name: match for name in subset_paths if (match := _NUMBERED_NAME.fullmatch(basename(name)))}
    is_fully_numbered = len(matches) == len(subset_paths)

    if has_camera_names and is_fully_numbered and _count_shared_numbers(matches, subset_paths) > 1:
        tree.exclude_files("files hold torchreid's random splits", tree.find_by_suffix("splits.json"))
        return [
            _make_sample(tree, name, int(match["number"]), subset_paths[name])
            for name, match in matches.items()
            if match["number"] != JUNK_IDENTITY
        ]

    if has_camera_names:
        # Classes are often named c0, c1, ...
        has_class_names = any(re.fullmatch(r"c\d+", name, re.IGNORECASE) for name in leaf_names)
        is_ambiguous = not has_class_names and not nested_paths
    else:
        is_ambiguous = is_fully_numbered and _could_be_unnamed_cameras(leaf_names, matches, subset_paths)

    if is_ambiguous:
        raise UserError(
            f"{tree.path}: the directories may be cameras, as in {next(iter(subset_paths))}, so the identities are "
            r"unknown. Specify them like --name-pattern='(?P<camera>[^/]+)/(?P<identity>\d+)_[^/]*$' or, if each "
            "directory is one person, --name-pattern='(?P<identity>[^/]+)/[^/]+$'. "
            "For classes, use (?P<class>...) in place of (?P<identity>...)."
        )
    return None


def _is_camera_name(directory_name: str) -> bool:
    return bool(CAMERA_DIRECTORY_PATTERN.fullmatch(directory_name) or _VIEW_DIRECTORY.fullmatch(directory_name))


def _count_shared_numbers(matches: Mapping[str, re.Match[str]], subset_paths: Mapping[str, SubsetPath]) -> int:
    """Return how many of the file names' leading numbers occur in more than one directory."""
    directories_by_number = defaultdict(set)
    for name, match in matches.items():
        directories_by_number[int(match["number"])].add(subset_paths[name].directories[-1])
    return sum(len(directories) > 1 for directories in directories_by_number.values())


def _could_be_unnamed_cameras(
    leaf_names: set[str], matches: Mapping[str, re.Match[str]], subset_paths: Mapping[str, SubsetPath]
) -> bool:
    """Return whether a few directories, such as `door` and `hall`, each appear to hold many numbered identities."""
    if len(leaf_names) > MAX_UNNAMED_CAMERAS or any(map(_IDENTITY_DIRECTORY.fullmatch, leaf_names)):
        return False

    if all(parse_market_name(match.string) for match in matches.values()):
        identity_count = len({int(match["number"]) for match in matches.values()})
    else:
        identity_count = _count_shared_numbers(matches, subset_paths)

    has_varying_remainders = len({match["remainder"] for match in matches.values()}) > 1
    has_single_split = len({path.split for path in subset_paths.values()}) == 1
    return identity_count >= MIN_IDENTITIES_PER_CAMERA * len(leaf_names) and has_varying_remainders and has_single_split


def _make_sample(tree: DatasetTree, name: str, identity_number: int, path: SubsetPath) -> Sample:
    market_name = parse_market_name(basename(name))
    is_distractor = market_name is not None and market_name.identity is None
    # CUHK02 numbers its identities separately for each pair of cameras.
    identity = None if is_distractor else "/".join([*path.directories[:-1], str(identity_number)])

    camera = "/".join(path.directories).lower()
    return Sample(tree.get_image_file(name), (Annotation(identity=identity),), path.split, path.role, camera)
