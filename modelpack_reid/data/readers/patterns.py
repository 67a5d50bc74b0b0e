"""Reader for `--name-pattern`: labels from the named groups of a regular expression."""

import posixpath
import re
from collections.abc import Sequence

from modelpack_reid.data.readers.naming import normalize_camera, parse_camera
from modelpack_reid.data.readers.subsets import EXPECTED_SUBSETS_MESSAGE, Subset, find_subset_paths, get_subset
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError

LABEL_GROUPS = {"identity", "class"}
ALLOWED_GROUPS = LABEL_GROUPS | {"camera", "split"}
NAME_PATTERN_SYNTAX = (
    "a regular expression with the group (?P<identity>...) or (?P<class>...), and optionally camera and split"
)


def parse_name_pattern(text: str) -> str:
    """Validate a `--name-pattern` and return it unchanged.

    Raises:
        ValueError: If `text` is not a single line that satisfies `NAME_PATTERN_SYNTAX`.
    """
    if re.search(r"[\x00\r\n]", text):
        raise ValueError("the pattern contains a line break or a null character")
    try:
        group_names = set(re.compile(text).groupindex)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"invalid regular expression: {error}") from error

    if not group_names <= ALLOWED_GROUPS or group_names.isdisjoint(LABEL_GROUPS):
        raise ValueError(f"expected {NAME_PATTERN_SYNTAX}, but found the groups {sorted(group_names)}")
    return text


def read_by_name_pattern(tree: DatasetTree) -> list[Sample] | None:
    """Read the images that match one of `tree.name_patterns` as crops; None if there are no patterns."""
    if not tree.name_patterns or tree.description_name or not tree.image_names:
        return None

    groups_by_name = _match_names(tree.image_names, tree.name_patterns)
    if not groups_by_name:
        raise UserError(
            f"--name-pattern={tree.name_patterns[0]} matches no image of {tree.path}, such as {tree.image_names[0]}. "
            "The pattern is searched for in the file name, or in the relative path if it contains a slash."
        )
    unmatched_names = (name for name in tree.image_names if name not in groups_by_name)
    tree.report_files("images do not match --name-pattern, and are skipped", unmatched_names)

    has_split_group = any("split" in groups for groups in groups_by_name.values())
    subset_paths = {} if has_split_group else find_subset_paths(tree, list(groups_by_name))

    samples = []
    for name, groups in groups_by_name.items():
        if not subset_paths:
            samples.append(_make_sample(tree, name, groups, get_subset(groups.get("split", ""))))
        elif path := subset_paths.get(name):
            samples.append(_make_sample(tree, name, groups, Subset(path.split, path.role)))
    return samples


def _make_sample(tree: DatasetTree, name: str, groups: dict[str, str], subset: Subset) -> Sample:
    image_file = tree.get_image_file(name)
    if "split" in groups and subset.split is None:
        raise UserError(f"{image_file}: --name-pattern gives the split {groups['split']!r}. {EXPECTED_SUBSETS_MESSAGE}")

    camera = normalize_camera(groups["camera"]) if "camera" in groups else parse_camera(posixpath.basename(name))
    annotation = Annotation(label=groups.get("class"), identity=groups.get("identity"))
    return Sample(image_file, (annotation,), subset.split, subset.role, camera)


def _match_names(names: Sequence[str], patterns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, for each name, the non-empty groups of the first pattern that gives it an identity or a class."""
    groups_by_name: dict[str, dict[str, str]] = {}
    for pattern in reversed(patterns):  # An earlier pattern overwrites a later one.
        regex = re.compile(pattern)
        # A slash inside a negated character class, as in `[^/]+`, does not make it a path pattern.
        is_path_pattern = "/" in re.sub(r"\[\^[^\]]*\]", "", pattern)

        for name in names:
            match = regex.search(name if is_path_pattern else posixpath.basename(name))
            groups = {group: text for group, text in match.groupdict().items() if text} if match else {}
            if not LABEL_GROUPS.isdisjoint(groups):
                groups_by_name[name] = groups
    return dict(sorted(groups_by_name.items()))
