"""Reader for Label Studio's JSON, JSON-MIN and CSV exports: rectangles and polygons, or one choice per image."""

import csv
import io
import json
from typing import Any, NamedTuple

from modelpack_reid.data.readers.annotation_files import convert_structure_errors, read_json_files
from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.shapes import assign_labelled_classes, compute_bounding_box, get_corners
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.errors import UserError
from modelpack_reid.vision.boxes import NORMALIZED_SHAPE
from modelpack_reid.vision.images import IMAGE_SUFFIXES

EXPECTED_STRUCTURE = "Label Studio's tasks, each with an image and its rectangles, polygons or choice"
LABEL_KEYS = ("rectanglelabels", "polygonlabels", "labels")
METADATA_COLUMNS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
"""The columns of the flat formats, JSON-MIN and CSV, that are not labels."""
MAX_HEADER_LENGTH = 10_000


class _LabelStudioTask(NamedTuple):
    """One image and its last annotation. `regions` is None if the task was not annotated."""

    image_path: str
    regions: list[dict[str, Any]] | None
    choices: list[str]


def read_label_studio_json(tree: DatasetTree) -> list[Sample] | None:
    """Read the dataset's JSON or JSON-MIN exports; None if it has none."""
    contents = read_json_files(tree, tree.find_description_candidates(".json"), ('"annotation',))
    return _read_exports(tree, {name: content for name, content in contents.items() if _is_export(content)})


def read_label_studio_csv(tree: DatasetTree) -> list[Sample] | None:
    """Read the dataset's CSV or TSV exports; None if it has none."""
    exports = {}
    for name in tree.find_description_candidates(".csv", ".tsv"):
        file = tree.get_file(name)
        text = file.read_text()
        header = next(iter(text[:MAX_HEADER_LENGTH].splitlines()), "")
        if "annotation_id" not in header or "annotator" not in header:
            continue

        try:
            rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=header.count))
            exports[name] = [{column: cell for column, cell in row.items() if column and cell} for row in rows]
        except csv.Error as error:
            raise UserError(f"{file}: {error}. Export the project as JSON instead.") from error
    return _read_exports(tree, exports)


def _is_export(content: Any) -> bool:
    if not isinstance(content, list):
        return False
    records = (record for record in content if isinstance(record, dict))
    return any("annotation_id" in record or {"data", "annotations"} <= record.keys() for record in records)


def _read_exports(tree: DatasetTree, exports: dict[str, list[Any]]) -> list[Sample] | None:
    """Convert the records of each export file to samples. Several files must be one per split."""
    if not exports:
        return None
    if len(exports) > 1 and not all(map(infer_split, exports)):
        raise UserError(
            f"{tree.path} contains several Label Studio exports: {', '.join(exports)}. Give one as --dataset."
        )

    samples = []
    for name, records in exports.items():
        with convert_structure_errors(tree.get_file(name), EXPECTED_STRUCTURE):
            # The flat formats have one record per annotation. As in the full format, the last one is used.
            tasks_by_path = {task.image_path: task for task in map(_parse_task, records)}
            split = infer_split(name) if len(exports) > 1 else None
            samples += _make_samples(tree, name, list(tasks_by_path.values()), split)
    tree.mark_as_read(exports)

    has_frames = any(sample.reference_shape for sample in samples)
    return assign_labelled_classes(samples) if has_frames else samples


def _parse_task(record: dict[str, Any]) -> _LabelStudioTask:
    is_full_format = "annotations" in record
    fields = record["data"] if is_full_format else record
    image_path = next(filter(_is_image_path, fields.values()), None)
    if image_path is None:
        raise ValueError(f"task {record.get('id')} has no image path")

    return _parse_full_task(record, image_path) if is_full_format else _parse_flat_task(record, image_path)


def _is_image_path(value: Any) -> bool:
    """Return whether `value` is the path or URL of an image. The file name may end the path or the query."""
    return isinstance(value, str) and any(part.lower().endswith(IMAGE_SUFFIXES) for part in value.split("?")[:2])


def _parse_full_task(record: dict[str, Any], image_path: str) -> _LabelStudioTask:
    annotations = [annotation for annotation in record["annotations"] if not annotation.get("was_cancelled")]
    if not annotations:
        return _LabelStudioTask(image_path, regions=None, choices=[])

    # A rectangle and its labels may be two results with the same id.
    results_by_id: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(annotations[-1]["result"]):
        merged_result = results_by_id.setdefault(result.get("id", index), {})
        merged_result.update(result | result.get("value", {}))

    # A choice that has coordinates is an attribute of a region, not a label of the image.
    results = results_by_id.values()
    regions = [result for result in results if result.get("type") != "choices" or "x" in result]
    choices = [choice for result in results if "x" not in result for choice in result.get("choices", ())]
    return _LabelStudioTask(image_path, regions, choices)


def _parse_flat_task(record: dict[str, Any], image_path: str) -> _LabelStudioTask:
    regions = []
    choices = []
    for column, value in record.items():
        if column in METADATA_COLUMNS or value == image_path:
            continue
        if isinstance(value, str) and value.startswith("[{"):  # A CSV cell holds its regions as JSON.
            value = json.loads(value)

        if isinstance(value, list):
            regions += [item for item in value if isinstance(item, dict)]
        elif isinstance(value, str):
            choices.append(value)

    return _LabelStudioTask(image_path, regions if record.get("annotation_id") else None, choices)


def _make_samples(
    tree: DatasetTree, annotation_name: str, tasks: list[_LabelStudioTask], split: Split | None
) -> list[Sample]:
    """Return frames if any task has regions, and otherwise crops labelled by their choice."""
    image_names = resolve_image_paths(tree, annotation_name, (task.image_path for task in tasks))
    if not any(map(tree.has_file, image_names.values())):
        raise UserError(
            f"{tree.get_file(annotation_name)}: its images, such as {tasks[0].image_path}, are not in its directory. "
            "Label Studio does not export images with this format; copy them there."
        )

    has_regions = any(task.regions for task in tasks)
    samples = []
    unlabelled_files = []
    skipped_region_files = []
    for task in tasks:
        image_file = tree.get_image_file(image_names[task.image_path])
        if task.regions is not None and has_regions:
            annotations = tuple(filter(None, map(_convert_region, task.regions)))
            skipped_region_files += [image_file] * (len(task.regions) - len(annotations))
            samples.append(Sample(image_file, annotations, split, reference_shape=NORMALIZED_SHAPE))
        elif task.regions is not None and len(task.choices) == 1:
            [choice] = task.choices  # As with directory names, it may be a class or an identity.
            samples.append(Sample(image_file, (Annotation(label=choice, identity=choice),), split))
        else:
            unlabelled_files.append(image_file)

    tree.findings.add_and_warn("tasks have neither regions nor a single choice, and are skipped", unlabelled_files)
    tree.findings.add_and_warn("regions are not labelled rectangles or polygons, and are skipped", skipped_region_files)
    return samples


def _convert_region(region: dict[str, Any]) -> Annotation | None:
    """Return a labelled rectangle or polygon with a normalised box; None for any other region."""
    labels = next((region[key] for key in LABEL_KEYS if region.get(key)), None)
    has_area = "points" in region or {"height", "width"} <= region.keys()
    if not labels or not has_area or "keypointlabels" in region:
        return None

    if "points" in region:
        points = [(float(x), float(y)) for x, y in region["points"]]
    else:
        x, y, width, height = (float(region[key]) for key in ("x", "y", "width", "height"))
        points = get_corners(x, y, x + width, y + height)

    # Coordinates are percentages of the image size. A rectangle rotates about its top left corner in pixel space, so
    # both axes are first converted to units of the image height.
    aspect_ratio = float(region.get("original_width") or 1) / float(region.get("original_height") or 1)
    points = [(x / 100 * aspect_ratio, y / 100) for x, y in points]
    left, top, right, bottom = compute_bounding_box(points, float(region.get("rotation") or 0), pivot=points[0])
    return Annotation(str(labels[0]), box=(left / aspect_ratio, top, right / aspect_ratio, bottom))
