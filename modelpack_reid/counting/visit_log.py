"""The ended visits of all inputs, reduced to what identity assignment and the results need."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.counting.camera import InputClock
from modelpack_reid.counting.events import VisitEnded
from modelpack_reid.counting.results import FrameResult
from modelpack_reid.identities.assignment import VisitEmbeddings
from modelpack_reid.retrieval.distances import compute_cosine_distances
from modelpack_reid.tracking.appearance import AppearanceEncoder
from modelpack_reid.tracking.types import AppearanceSample
from modelpack_reid.video.spans import FootageSpan

MIN_CROPS_PER_HALF = 2


@dataclass(frozen=True, slots=True)
class VisitRecord:
    """One ended visit, without its images. Times are in seconds from the start of the input.

    Attributes:
        cooccurring_visit_ids: The earlier visits that were in view when this one started.
        embedding: `[dim]`, L2-normalised; None without an embedder.
        intra_visit_distance: The cosine distance between the mean embeddings of the first and the second half of its
            crops; None if it has too few.
    """

    visit_id: int
    input_name: str
    first_frame: int
    last_frame: int
    start_time: float
    end_time: float
    cooccurring_visit_ids: Sequence[int]
    embedding: NDArray[Any] | None
    intra_visit_distance: float | None


class VisitLog:
    """A sink that keeps one `VisitRecord` per ended visit, with an embedding if it has an `embedding_encoder`."""

    def __init__(self, embedding_encoder: AppearanceEncoder | None = None) -> None:
        self._encoder = embedding_encoder
        self._records: list[VisitRecord] = []

    def write(self, result: FrameResult) -> None:
        """Record the visits that ended."""
        for visit in result.ended_visits:
            self._records.append(self._create_record(result.input_name, visit))

    def get_records(self) -> list[VisitRecord]:
        """Return the records in the order of their visit ids."""
        return sorted(self._records, key=lambda record: record.visit_id)

    def _create_record(self, input_name: str, visit: VisitEnded) -> VisitRecord:
        embedding = None
        intra_visit_distance = None
        if self._encoder:
            self._encoder.encode_missing(visit.crops)
            embedding = self._encoder.compute_mean_feature(visit.crops)
            intra_visit_distance = _compute_intra_visit_distance(visit.crops, self._encoder)

        return VisitRecord(
            visit_id=visit.visit_id,
            input_name=input_name,
            first_frame=visit.start_frame_number,
            last_frame=visit.frame_number,
            start_time=visit.start_timestamp,
            end_time=visit.timestamp,
            cooccurring_visit_ids=visit.cooccurring_visit_ids,
            embedding=embedding,
            intra_visit_distance=intra_visit_distance,
        )


def collect_visit_embeddings(
    records: Sequence[VisitRecord],
    embedding_dim: int,
    clocks: Mapping[str, InputClock],
    footage_spans: Sequence[Sequence[FootageSpan]] = (),
) -> VisitEmbeddings:
    """Return the input of identity assignment, with one row per record.

    Args:
        records: All visits of a count, with embeddings.
        embedding_dim: The embedding size, which is needed when there are no records.
        clocks: By input name. A visit of an input with no start time is taken to have ended now.
        footage_spans: Per record, its frames; needed only to recognise footage that a stored gallery already holds.
    """
    now = time.time()
    end_times = [clocks[record.input_name].convert_to_unix_time(record.end_time) or now for record in records]

    indices_by_visit_id = {record.visit_id: index for index, record in enumerate(records)}
    cooccurring_pairs = [
        (indices_by_visit_id[other_id], index)
        for index, record in enumerate(records)
        for other_id in record.cooccurring_visit_ids
    ]
    return VisitEmbeddings(
        embeddings=np.array([record.embedding for record in records], np.float32).reshape(-1, embedding_dim),
        end_times=np.array(end_times),
        cooccurring_pairs=cooccurring_pairs,
        intra_visit_distances=[record.intra_visit_distance for record in records],
        footage_spans=footage_spans,
    )


def _compute_intra_visit_distance(crops: Sequence[AppearanceSample], encoder: AppearanceEncoder) -> float | None:
    half_count = len(crops) // 2
    if half_count < MIN_CROPS_PER_HALF:
        return None
    first_half_embedding = encoder.compute_mean_feature(crops[:half_count])
    second_half_embedding = encoder.compute_mean_feature(crops[half_count:])
    return float(compute_cosine_distances(first_half_embedding, second_half_embedding))
