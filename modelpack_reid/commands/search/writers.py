"""The output files of `search`, and the records of results.json from which the others are written."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelpack_reid.data.parallel import map_in_threads
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.retrieval.gallery import EmbeddingGallery
from modelpack_reid.vision.drawing import make_ranking_strip, save_numbered_image
from modelpack_reid.vision.images import ImageFile, UnreadableImageError, crop_image
from modelpack_reid.vision.types import ImageArray

JSON_FILE = "results.json"
CSV_FILE = "results.csv"
STRIPS_DIRECTORY = "strips"
CSV_HEADER = ("query", "rank", "path", "distance", "match", "box")
DISTANCE_DECIMALS = 5
BOX_DECIMALS = 2
MAX_RESULTS_PER_STRIP = 20

Record = dict[str, Any]
"""An object in results.json."""


def create_image_record(gallery: EmbeddingGallery, index: int) -> Record:
    """Return the `path` of one row of `gallery`, and its `box` if it has one."""
    record: Record = {"path": str(gallery.paths[index])}
    if box := gallery.get_box(index):
        record["box"] = [round(coordinate, BOX_DECIMALS) for coordinate in box]
    return record


def create_ranking_record(
    gallery: EmbeddingGallery, indices: Sequence[int], distances: Sequence[float], threshold: float | None
) -> Record:
    """Return the `results` of one query and its number of `matches`.

    Args:
        gallery: The searched gallery.
        indices: The rows of `gallery` that are nearest to the query, nearest first.
        distances: Their distances to the query.
        threshold: The maximum distance of a match. If None, `matches` and each result's `match` are None.
    """
    results = [
        {
            "rank": rank,
            **create_image_record(gallery, index),
            "distance": round(distance, DISTANCE_DECIMALS),
            "match": None if threshold is None else distance <= threshold,
        }
        for rank, (index, distance) in enumerate(zip(indices, distances, strict=True), start=1)
    ]
    match_count = None if threshold is None else sum(distance <= threshold for distance in distances)
    return {"matches": match_count, "results": results}


def write_results_csv(path: Path, query_records: Sequence[Record]) -> None:
    """Write one row per result. A box is one cell of space-separated coordinates."""
    with open_csv_writer(path, CSV_HEADER) as write_row:
        for query in query_records:
            for result in query["results"]:
                box = " ".join(map(str, result.get("box", ())))
                write_row((query["path"], result["rank"], result["path"], result["distance"], result["match"], box))


def write_ranking_strips(
    directory: Path, query_records: Sequence[Record], files_by_path: Mapping[str, ImageFile]
) -> None:
    """Write an image of each query next to its nearest results, unless none of those images is readable.

    Args:
        directory: Where the images are written.
        query_records: The queries to draw.
        files_by_path: The input files, which may be members of a zip file. Any other path is opened directly.
    """

    def load_record_image(record: Record) -> ImageArray | None:
        file = files_by_path.get(record["path"], ImageFile(record["path"]))
        try:
            image = file.load_image()
        except UnreadableImageError:  # The image of a stored embedding may have been moved or deleted.
            return None
        return crop_image(image, record["box"]) if "box" in record else image

    def write_strip(query_index: int) -> None:
        query = query_records[query_index]
        results = query["results"][:MAX_RESULTS_PER_STRIP]
        images = [load_record_image(record) for record in (query, *results)]
        if all(image is None for image in images):
            return

        captions = ["query", *(f"{result['distance']:.3f}" for result in results)]
        matches = [None, *(result["match"] for result in results)]
        save_numbered_image(make_ranking_strip(images, captions, matches), directory, query_index, query["path"])

    for _ in map_in_threads(write_strip, range(len(query_records))):
        pass
