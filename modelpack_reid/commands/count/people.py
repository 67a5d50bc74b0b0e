"""Assignment of the visits in video inputs to people."""

import time
from collections.abc import Mapping, Sequence

from modelpack_reid.commands.count.gallery_transaction import GalleryTransaction
from modelpack_reid.commands.count.scheduler import InputRun
from modelpack_reid.commands.count.settings import EMBEDDER_HINT
from modelpack_reid.counting.visit_log import VisitRecord, collect_visit_embeddings
from modelpack_reid.identities.assignment import IdentityAssignment
from modelpack_reid.video.spans import FootageSpan

NO_EMBEDDER_REASON = f"Counting unique people needs a trained embedder as --model. {EMBEDDER_HINT}"


def assign_visits_to_people(
    records: Sequence[VisitRecord], runs: Mapping[str, InputRun], transaction: GalleryTransaction | None
) -> IdentityAssignment:
    """Return the person of each record. `runs` is keyed by input name; `transaction` is None without an embedder."""
    embedding_dim = transaction.card.architecture.embedding_dim if transaction else None
    if transaction is None or not embedding_dim:
        return IdentityAssignment.create_unavailable(len(records), NO_EMBEDDER_REASON)

    # Footage spans hash the start of each file, so they are computed only for a gallery that is stored.
    counted_spans: list[FootageSpan] = []
    spans_by_visit: list[list[FootageSpan]] = []
    if transaction.is_persistent:
        for run in runs.values():
            if run.runner.coverage.total_counts["frames"]:
                counted_spans += run.count_input.get_footage_spans(*run.runner.frame_range)
        for record in records:
            count_input = runs[record.input_name].count_input
            spans_by_visit.append(count_input.get_footage_spans(record.first_frame, record.last_frame))

    unix_times = [unix_time for run in runs.values() for unix_time in _get_unix_time_range(run)]
    clocks = {name: run.count_input.clock for name, run in runs.items()}
    visits = collect_visit_embeddings(records, embedding_dim, clocks, spans_by_visit)
    return transaction.assign_people(visits, counted_spans, start_time=min(unix_times), end_time=max(unix_times))


def _get_unix_time_range(run: InputRun) -> tuple[float, float]:
    """Return the start and end of the counted frames by the input's clock or, if it has none, the current time."""
    start_datetime = run.count_input.start_datetime
    if start_datetime is None:
        now = time.time()
        return now, now

    coverage = run.runner.coverage
    return start_datetime.timestamp() + coverage.start_time, start_datetime.timestamp() + coverage.end_time
