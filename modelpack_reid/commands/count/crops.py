"""Counting the people in a set of crops, for `--detector=none`. Each crop is one visit."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from modelpack_reid.commands.count.gallery_transaction import GalleryTransaction
from modelpack_reid.counting.sinks.crops import create_person_directory
from modelpack_reid.data.inputs import SkippedImages
from modelpack_reid.identities.assignment import VisitEmbeddings
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.video.spans import FootageSpan
from modelpack_reid.vision.images import ImageFile

CROP_VISIT_COLUMNS = ("visit", "person", "path")
MAX_SOURCE_NAME_LENGTH = 60


def count_people_in_crops(
    crop_files: Sequence[ImageFile],
    embedder: Model,
    transaction: GalleryTransaction,
    *,
    visits_path: Path,
    people_directory: Path | None,
    is_stopped: Callable[[], bool],
) -> dict[str, Any]:
    """Embed `crop_files`, assign them to people, and return the summary.

    Args:
        crop_files: Those that cannot be read are skipped with a warning.
        embedder: The model that `transaction` was opened for.
        transaction: It is updated, but not committed.
        visits_path: The CSV file to write, with one row per crop.
        people_directory: If given, each crop is copied to its person's subdirectory there.
        is_stopped: Returns whether to skip the remaining crops.
    """
    skipped_images = SkippedImages(len(crop_files))
    embedded_files: list[ImageFile] = []
    embeddings = []
    for file, embedding in embedder.iterate_predictions("embed", crop_files, on_unreadable=skipped_images.add):
        embedded_files.append(cast(ImageFile, file))
        embeddings.append(embedding)
        if is_stopped():
            break
    skipped_images.warn_or_raise()

    # A stored gallery recognises a crop that it already holds as a one-frame recording.
    footage_spans = []
    if transaction.is_persistent:
        footage_spans = [
            FootageSpan(file.compute_fingerprint(), first_frame=1, last_frame=1) for file in embedded_files
        ]

    now = time.time()
    visits = VisitEmbeddings(
        embeddings=np.stack(embeddings),
        end_times=np.full(len(embedded_files), now),
        is_single_crop=True,
        footage_spans=[[span] for span in footage_spans],
    )
    assignment = transaction.assign_people(visits, footage_spans, start_time=now, end_time=now)
    _write_visits(embedded_files, assignment.person_ids, visits_path, people_directory)

    return {
        "people": None,
        "visits": len(embedded_files),
        "lines": {},
        "zones": {},
        **assignment.summary,
        "unreadable_crops": len(skipped_images.messages),
        "flows": [],
        "shared_people": [],
        "inputs": {},
    }


def _write_visits(
    files: Sequence[ImageFile], person_ids: Sequence[int | None], visits_path: Path, people_directory: Path | None
) -> None:
    with (
        write_atomically(visits_path) as temporary_path,
        open_csv_writer(temporary_path, CROP_VISIT_COLUMNS) as write_row,
    ):
        for visit_id, (file, person_id) in enumerate(zip(files, person_ids, strict=True), 1):
            write_row((visit_id, person_id, str(file)))
            if people_directory and person_id is not None:
                source_name = Path(str(file)).name[-MAX_SOURCE_NAME_LENGTH:]
                person_directory = create_person_directory(people_directory, person_id)
                (person_directory / f"{visit_id:06}-{source_name}").write_bytes(file.read_bytes())
