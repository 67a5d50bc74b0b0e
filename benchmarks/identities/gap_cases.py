"""Test cases for `gaps`: a sequence that is split into segments by gaps, with the tracker restarted in each segment."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, count, pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.tracking.sequences import cache_detections, count_ground_truth_matches
from modelpack_reid.counting.camera import CameraConfig, InputClock
from modelpack_reid.counting.pipeline import CameraPipeline
from modelpack_reid.counting.runner import DEFAULT_ANALYSIS_FPS, FrameRange, FrameSampling, SourceRunner
from modelpack_reid.counting.sinks.tracks import open_track_writer
from modelpack_reid.counting.visit_log import VisitLog, collect_visit_embeddings
from modelpack_reid.detectors.detr import DETR_SCORE_THRESHOLD
from modelpack_reid.detectors.mot_file import MotFileDetector
from modelpack_reid.evaluation.tracking import TrackingGroundTruth, TracksByFrame, read_ground_truth, read_tracks
from modelpack_reid.identities.assignment import VisitEmbeddings
from modelpack_reid.inference.model import Model
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import PEDESTRIAN_CLASS_ID
from modelpack_reid.tracking.appearance import create_embedding_encoder
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.video.image_sequence import ImageSequenceSource

GAP_SECONDS = 3
MIN_SEGMENT_COUNT = 2


class VisitLabel(NamedTuple):
    """A visit's segment, the true id that it matches most often (None for no pedestrian), and in how many frames."""

    segment_index: int
    true_id: int | None
    frame_count: int


UNMATCHED_VISIT = VisitLabel(segment_index=0, true_id=None, frame_count=0)


class GapSpan(NamedTuple):
    """A true id that is in both the last frame of a segment and the first frame of the next."""

    segment_index: int
    true_id: int


@dataclass(frozen=True)
class GapCase:
    """The visits of all segments of one sequence, with their ground truth.

    Attributes:
        visit_labels: One per visit, in the order of `visits`.
        cooccurring_ids: The pairs of true ids that appear together in some frame, and so are different people.
    """

    visits: VisitEmbeddings
    visit_labels: list[VisitLabel]
    spans: list[GapSpan]
    cooccurring_ids: set[frozenset[int]]

    def count_outcomes(self, person_ids: Sequence[int]) -> Counter[str]:
        """Score the person id of each visit.

        Returns:
            `spans`; `spans_with_both_visits`, the spans with a visit on each side of the gap; `relinked_spans`, those
            whose longest visits on the two sides have one person id; `links`, the pairs of consecutive visits of one
            person id in adjacent segments; `links_to_other_id`; and `provably_wrong_links`, whose true ids co-occur.
        """
        labeled_visits = list(zip(self.visit_labels, person_ids, strict=True))
        outcomes = Counter(spans=len(self.spans), spans_with_both_visits=0, relinked_spans=0)

        # A longer visit overwrites a shorter one with the same key.
        longest_visit_people = {
            (label.segment_index, label.true_id): person_id
            for label, person_id in sorted(labeled_visits, key=lambda visit: visit[0].frame_count)
        }
        for span in self.spans:
            person_before = longest_visit_people.get((span.segment_index, span.true_id))
            person_after = longest_visit_people.get((span.segment_index + 1, span.true_id))
            if person_before is not None and person_after is not None:
                outcomes["spans_with_both_visits"] += 1
                outcomes["relinked_spans"] += person_before == person_after

        linked_ids = _find_linked_ids(labeled_visits)
        outcomes["links"] = len(linked_ids)
        outcomes["links_to_other_id"] = sum(len(true_ids) == 2 for true_ids in linked_ids)
        outcomes["provably_wrong_links"] = sum(true_ids in self.cooccurring_ids for true_ids in linked_ids)
        return outcomes


class _TrackedSegment(NamedTuple):
    frame_range: FrameRange
    tracks: TracksByFrame


def load_gap_case(
    sequence_directory: Path, model: Model, cache_directory: Path, *, gap_period: float, last_frame: int | None = None
) -> GapCase:
    """Return the case with one gap about every `gap_period` seconds up to `last_frame`, building it if necessary."""
    cache_name = f"gaps-{sequence_directory.name}-{last_frame}-{gap_period}-{model.card.weights_digest}.pickle"
    cache_path = cache_directory / cache_name
    if not cache_path.exists():
        source = ImageSequenceSource(sequence_directory)
        duration = last_frame / source.frame_rate if last_frame else source.duration
        detections_file = cache_detections(sequence_directory, "detr", cache_directory)

        samplings = _split_into_segments(duration, gap_period)
        case = _build_case(source, samplings, detections_file, model, cache_directory / "tracks.txt")
        cache_path.write_bytes(pickle.dumps(case))
    return pickle.loads(cache_path.read_bytes())


def _split_into_segments(duration: float, gap_period: float) -> list[FrameSampling]:
    """Return segments of equal length that are `GAP_SECONDS` apart, from 0 to `duration` seconds."""
    segment_count = max(MIN_SEGMENT_COUNT, round(duration / gap_period))
    samplings = []
    for index in range(segment_count):
        start_time = index * (duration + GAP_SECONDS) / segment_count
        end_time = start_time + (duration + GAP_SECONDS) / segment_count - GAP_SECONDS
        samplings.append(FrameSampling(DEFAULT_ANALYSIS_FPS, start_time, end_time))
    return samplings


def _build_case(
    source: ImageSequenceSource, samplings: list[FrameSampling], detections_file: File, model: Model, tracks_path: Path
) -> GapCase:
    camera = CameraConfig("sequence", source.shape, source.frame_rate)
    detector = MotFileDetector(detections_file, score_threshold=DETR_SCORE_THRESHOLD)
    encoder = create_embedding_encoder(model.embed_crops)
    visit_log = VisitLog(encoder)
    visit_ids = count(1)

    segments = []
    for sampling in samplings:
        pipeline = CameraPipeline(camera, detector, Tracker(camera.view, visit_ids, encoder))
        with open_track_writer(tracks_path, source.box_scale) as track_writer:
            runner = SourceRunner(source, pipeline, [visit_log, track_writer], sampling)
            for _ in runner.run():
                pass
        segments.append(_TrackedSegment(runner.frame_range, read_tracks(File(str(tracks_path)))))

    ground_truth = read_ground_truth(source.ground_truth_file)
    records = visit_log.get_records()
    labels_by_visit_id = _label_visits(segments, ground_truth)
    return GapCase(
        visits=collect_visit_embeddings(records, model.card.architecture.embedding_dim, {camera.name: InputClock()}),
        visit_labels=[labels_by_visit_id.get(record.visit_id, UNMATCHED_VISIT) for record in records],
        spans=_find_spans(segments, ground_truth),
        cooccurring_ids={
            frozenset(pair)
            for frame_number in ground_truth.frames
            for pair in combinations(_get_pedestrian_ids(ground_truth, frame_number), 2)
        },
    )


def _label_visits(segments: list[_TrackedSegment], ground_truth: TrackingGroundTruth) -> dict[int, VisitLabel]:
    # An unscored box, as of a person who leaves the scored area, still identifies that person.
    all_scored = TrackingGroundTruth(
        {
            frame_number: frame._replace(is_scored=[True] * len(frame.track_ids))
            for frame_number, frame in ground_truth.frames.items()
        }
    )

    labels = {}
    for segment_index, segment in enumerate(segments):
        for visit_id, match_counts in count_ground_truth_matches(segment.tracks, all_scored).items():
            true_id = max(match_counts, key=match_counts.get)
            labels[visit_id] = VisitLabel(segment_index, true_id, match_counts[true_id])
    return labels


def _find_spans(segments: list[_TrackedSegment], ground_truth: TrackingGroundTruth) -> list[GapSpan]:
    spans = []
    for segment_index, (segment, next_segment) in enumerate(pairwise(segments)):
        ids_before = _get_pedestrian_ids(ground_truth, segment.frame_range.last)
        ids_after = _get_pedestrian_ids(ground_truth, next_segment.frame_range.first)
        spans += [GapSpan(segment_index, true_id) for true_id in ids_before & ids_after]
    return spans


def _get_pedestrian_ids(ground_truth: TrackingGroundTruth, frame_number: int) -> set[int]:
    frame = ground_truth.frames.get(frame_number)
    if frame is None:
        return set()
    return {
        track_id
        for track_id, class_id, is_scored in zip(frame.track_ids, frame.class_ids, frame.is_scored, strict=True)
        if class_id == PEDESTRIAN_CLASS_ID and is_scored
    }


def _find_linked_ids(labeled_visits: list[tuple[VisitLabel, int]]) -> list[frozenset[int]]:
    """Return the one or two true ids of each link across a gap. Visits that match no pedestrian are ignored."""
    labels_by_person = defaultdict(list)
    for label, person_id in labeled_visits:
        if label.true_id is not None:
            labels_by_person[person_id].append(label)

    return [
        frozenset((earlier.true_id, later.true_id))
        for labels in labels_by_person.values()
        for earlier, later in pairwise(labels)
        if later.segment_index == earlier.segment_index + 1
    ]
