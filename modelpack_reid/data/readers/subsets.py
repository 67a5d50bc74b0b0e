"""Splits and retrieval roles that are encoded in the names of directories and list files."""

import posixpath
import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import RetrievalRole, Split
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list


class Subset(NamedTuple):
    """A split and a retrieval role, as one name such as `train` or `query` gives them."""

    split: Split | None = None
    role: RetrievalRole | None = None


class SubsetPath(NamedTuple):
    """The split and the role that the directories of a path name, and the directories below those."""

    split: Split | None
    role: RetrievalRole | None
    directories: list[str]


NO_SUBSET = Subset()
_NAMES_BY_SUBSET = {
    Subset(Split.TRAIN): ("train", "training", "bounding_box_train", "bounding_box_default", "image_train"),
    Subset(Split.VALIDATION): ("val", "valid", "validate", "validation", "bounding_box_val", "bounding_box_validation"),
    Subset(Split.TEST): ("test", "testing"),
    Subset(Split.TEST, RetrievalRole.QUERY): ("query", "queries", "probe", "image_query"),
    Subset(Split.TEST, RetrievalRole.GALLERY): ("gallery", "bounding_box_test", "image_test"),
}
SUBSETS_BY_NAME = {name: subset for subset, names in _NAMES_BY_SUBSET.items() for name in names}
EXPECTED_SUBSETS_MESSAGE = "Expected train, validation, test, query or gallery."
CUHK03_LABELED_IMAGES = "images are CUHK03's labeled variant of its detected boxes"


def get_subset(name: str) -> Subset:
    """Return the subset that the whole of `name` denotes, in any letter case; `NO_SUBSET` if it denotes none."""
    return SUBSETS_BY_NAME.get(name.lower(), NO_SUBSET)


def infer_subset(path: str) -> Subset:
    """Return the subset of the last word in `path` that names one, as in `images/val2017` or `list_query.txt`."""
    words = [word for word in re.findall(r"[a-z]+", path.lower()) if word in SUBSETS_BY_NAME]
    return SUBSETS_BY_NAME[words[-1]] if words else NO_SUBSET


@lru_cache(maxsize=1024)
def infer_split(path: str) -> Split | None:
    """Return the split of `infer_subset(path)`."""
    return infer_subset(path).split


def parse_subset_path(directories: list[str]) -> SubsetPath:
    """Separate the leading directories that name a subset, as in `train/` or `test/query/`, from the others."""
    subset = get_subset(directories[0]) if directories else NO_SUBSET
    if subset.split is None:
        return SubsetPath(split=None, role=None, directories=directories)

    nested_role = get_subset(directories[1]).role if len(directories) > 1 else None
    if nested_role:
        return SubsetPath(subset.split, nested_role, directories[2:])
    return SubsetPath(subset.split, subset.role, directories[1:])


def find_subset_paths(tree: DatasetTree, names: list[str]) -> dict[str, SubsetPath]:
    """Return the `SubsetPath` of each of `names` that is under the shallowest set of split directories.

    Unrelated directories may lie next to the split directories; their files are omitted.

    Raises:
        UserError: If several directories at the same depth contain split directories.
    """
    paths_by_root = _group_directories_by_root(names)
    roots = _select_roots(paths_by_root, names)

    if sorted(root[-1].lower() for root in roots if root) == ["detected", "labeled"]:  # CUHK03-NP.
        roots.sort(key=lambda root: root[-1].lower())
        labeled_directories = paths_by_root[roots.pop()]
        labeled_names = [name for name in names if name.rpartition("/")[0] in labeled_directories]
        tree.exclude_files(CUHK03_LABELED_IMAGES, labeled_names)

    if not roots:
        return {}
    if len(roots) > 1:
        root_list = format_truncated_list(["/".join(root) for root in roots])
        raise UserError(
            f"{tree.path} has splits in several directories: {root_list}. Give each as a separate --dataset or, "
            "if they are one dataset, give a --name-pattern with a (?P<split>...) group."
        )

    paths_by_directory = paths_by_root[roots[0]]
    return {name: path for name in names if (path := paths_by_directory.get(name.rpartition("/")[0]))}


def _group_directories_by_root(names: list[str]) -> dict[tuple[str, ...], dict[str, SubsetPath]]:
    """Parse each directory that has a subset name in its path, grouped by its root: the components before that name."""
    paths_by_root: dict[tuple[str, ...], dict[str, SubsetPath]] = defaultdict(dict)
    for directory in dict.fromkeys(name.rpartition("/")[0] for name in names):
        components = directory.split("/")
        for depth, component in enumerate(components):
            if component.lower() in SUBSETS_BY_NAME:
                paths_by_root[tuple(components[:depth])][directory] = parse_subset_path(components[depth:])
                break
    return paths_by_root


def _select_roots(
    paths_by_root: dict[tuple[str, ...], dict[str, SubsetPath]], names: list[str]
) -> list[tuple[str, ...]]:
    """Return the shallowest roots that either contain all of `names`, or contain several subsets.

    In `cam1/Val/a.jpg` or `anna/test/a.jpg`, the single subset name more likely has another meaning.
    """
    if not names:
        return []

    common_depth = len(posixpath.commonprefix([name.split("/")[:-1] for name in (min(names), max(names))]))
    roots = [
        root
        for root, paths in paths_by_root.items()
        if len(root) <= common_depth or len({(path.split, path.role) for path in paths.values()}) > 1
    ]
    min_depth = min(map(len, roots), default=0)
    return [root for root in roots if len(root) == min_depth]


def strip_common_root(names: list[str]) -> dict[str, SubsetPath]:
    """Return the directories of each name, with no subset, below the directories that all of `names` share.

    This removes the top directory of an archive, for example. A directory with a subset name is never removed.
    """
    directory_lists = [name.split("/")[:-1] for name in names]

    depth = 0
    for components in zip(*directory_lists, strict=False):
        if len(set(components)) > 1 or components[0].lower() in SUBSETS_BY_NAME:
            break
        depth += 1

    return {
        name: SubsetPath(split=None, role=None, directories=directories[depth:])
        for name, directories in zip(names, directory_lists, strict=True)
    }
