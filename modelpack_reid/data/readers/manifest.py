"""Reader for a manifest: a CSV of `path` and `identity`, and optionally `camera`, `split` and `generated`."""

import posixpath
import re
import unicodedata

from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.naming import is_documentation, normalize_camera
from modelpack_reid.data.readers.subsets import EXPECTED_SUBSETS_MESSAGE, NO_SUBSET, Subset, get_subset, infer_subset
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, RetrievalRole, Sample, Split, normalize_name
from modelpack_reid.errors import UserError
from modelpack_reid.io.tables import CsvRow, CsvTable, find_csv_table
from modelpack_reid.vision.images import IMAGE_SUFFIXES, ImageFile

SPECIFIC_COLUMN_ALIASES = {
    "path": ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
    "identity": ("identity", "personid", "pid"),
    "camera": ("camera", "cameraid", "camid", "cam"),
    "split": ("split", "subset", "set"),
    "generated": ("generated",),
}
ALL_COLUMN_ALIASES = SPECIFIC_COLUMN_ALIASES | {"identity": (*SPECIFIC_COLUMN_ALIASES["identity"], "person", "id")}
"""Includes the generic names `person` and `id`, which an unrelated table may also have."""
REQUIRED_COLUMNS = ("path", "identity")
TRUE_VALUES = ("1", "1.0", "true", "yes")
FALSE_VALUES = ("", "0", "0.0", "false", "no")
MISSING_HEADER_MESSAGE = (
    "has no header with the columns path,identity, which an image list requires; camera and split are optional."
)

CURATED_MANIFEST_FILE = "dataset.csv"
"""The manifest that `clean` and `synthesize` write."""
_CURATION_OUTPUT = re.compile(r"summary\.json|review/decisions\.csv|samples/step-\d+\.jpg|.*\.safetensors")
"""The other files that those commands write, which are not part of the dataset."""


def read_manifests(tree: DatasetTree) -> list[Sample] | None:
    """Read crops from one manifest, or from one per split; None if there is no manifest."""
    tables = _find_manifests(tree)
    if not tables:
        return None

    tree.mark_as_read(tables)
    if not tree.description_name and tree.common_root + CURATED_MANIFEST_FILE in tables:
        tree.mark_as_read(name for name in tree.names if _CURATION_OUTPUT.fullmatch(name, pos=len(tree.common_root)))

    unique_samples = {}
    identity_checker = _IdentityChecker()
    for name, table in tables.items():
        rows = list(table.iterate_rows())
        default_subset = infer_subset(posixpath.basename(name)) if len(tables) > 1 else NO_SUBSET
        paths = (row.cells["path"] for row in rows if row.cells["path"])
        image_names = resolve_image_paths(tree, name, paths, splits=[default_subset.split])

        for row in rows:
            with tree.findings.capture_label_errors(table.file):
                if not row.cells["path"]:
                    raise UserError(f"{row.location}: the path is empty. Fill it in or remove the row.")

                image_file = tree.get_image_file(image_names[row.cells["path"]])
                sample = _make_sample(image_file, row, default_subset)
                identity_checker.check_row(image_file, row)
                unique_samples[image_file, sample.split, sample.role] = sample
    return sorted(unique_samples.values(), key=lambda sample: str(sample.image_source))


def find_manifest_candidates(tree: DatasetTree) -> list[str]:
    """Return the files that could be a manifest: the description file, or the tables at the top of the dataset."""
    if tree.description_name:
        return tree.find_description_candidates(".csv", ".tsv", ".txt")

    table_names = tree.find_by_suffix(".csv", ".tsv")
    if not table_names:
        return []

    data_names = [*tree.image_names, *(name for name in tree.non_image_names if not is_documentation(name))]
    top_depth = min((name.count("/") for name in data_names), default=0)
    return [name for name in table_names if name.count("/") <= top_depth]


def normalize_identity(identity: str) -> str:
    """Return a key that is equal for identities that differ only by a likely typing or spreadsheet change.

    It ignores letter case, Unicode form, surrounding whitespace and a trailing `.0`.
    """
    return normalize_name(identity.strip()).removesuffix(".0")


def _find_manifests(tree: DatasetTree) -> dict[str, CsvTable]:
    candidate_names = find_manifest_candidates(tree)
    tables = {name: table for name in candidate_names if (table := _parse_manifest(tree, name))}

    if tree.description_name and candidate_names and not tables:
        raise UserError(f"{tree.path} {MISSING_HEADER_MESSAGE}")
    if len(tables) > 1 and not all(map(_has_split_name, tables)):
        raise UserError(f"{tree.path} contains several image lists: {', '.join(tables)}. Give one as --dataset.")
    return tables


def _parse_manifest(tree: DatasetTree, name: str) -> CsvTable | None:
    """Return the table in the file `name`; None if it lacks the required columns or is only notes on a few images."""
    file = tree.get_file(name)
    if table := find_csv_table(file, SPECIFIC_COLUMN_ALIASES, REQUIRED_COLUMNS):
        return table

    table = find_csv_table(file, ALL_COLUMN_ALIASES, REQUIRED_COLUMNS)
    if table is None or tree.description_name:
        return table

    # With only a generic identity column, the table must be named for a split or list most of the images.
    lines = table.text.lower().splitlines()
    listed_image_count = sum(any(suffix in line for suffix in IMAGE_SUFFIXES) for line in lines)
    if listed_image_count and (_has_split_name(name) or 2 * listed_image_count > len(tree.image_names)):
        return table
    return None


def _has_split_name(name: str) -> bool:
    return infer_subset(posixpath.basename(name)).split is not None


def _make_sample(image_file: ImageFile, row: CsvRow, default_subset: Subset) -> Sample:
    location, cells = row

    subset = get_subset(cells["split"]) if "split" in cells else default_subset
    if "split" in cells and subset.split is None:
        raise UserError(f"{location}: the split is {cells['split']!r}. {EXPECTED_SUBSETS_MESSAGE}")
    if not cells["identity"] and subset.role != RetrievalRole.GALLERY:
        raise UserError(f"{location}: the identity is empty, which is allowed only for a distractor in the gallery.")

    generated_text = cells.get("generated", "").lower()
    is_generated = generated_text in TRUE_VALUES
    if not is_generated and generated_text not in FALSE_VALUES:
        raise UserError(f"{location}: generated is {cells['generated']!r}. Expected 1 or 0, or rename that column.")
    if is_generated and subset.split not in (None, Split.TRAIN):
        raise UserError(
            f"{location}: a generated image must not be scored. Move it to the training split, or remove it."
        )

    annotation = Annotation(identity=cells["identity"] or None)
    camera = normalize_camera(cells.get("camera", ""))
    return Sample(image_file, (annotation,), subset.split, subset.role, camera, is_generated=is_generated)


class _IdentityChecker:
    """Detects rows whose identity conflicts with an earlier row."""

    def __init__(self) -> None:
        self._identities_by_image: dict[ImageFile, str] = {}
        self._identities_by_key: dict[str, str] = {}

    def check_row(self, image_file: ImageFile, row: CsvRow) -> None:
        """Record a row. Raise `UserError` if its image had another identity, or its identity another spelling."""
        identity = unicodedata.normalize("NFC", row.cells["identity"])

        previous_identity = self._identities_by_image.setdefault(image_file, identity)
        if previous_identity != identity:
            raise UserError(
                f"{row.location}: {row.cells['path']} is listed above as {previous_identity!r}, and here as "
                f"{identity!r}. Keep one row."
            )

        previous_spelling = self._identities_by_key.setdefault(normalize_identity(identity), identity)
        if previous_spelling != identity:
            raise UserError(
                f"{row.location}: identity {identity!r} differs from the earlier {previous_spelling!r} only in letter "
                "case or a trailing '.0'. Use one spelling for the same person, or distinct names for different people."
            )
