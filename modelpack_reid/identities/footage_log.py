"""The record of which footage a gallery includes, so that counting it again adds no visit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.video.spans import FootageSpan

SPAN_FIELD_COUNT = len(FootageSpan._fields)


@dataclass(frozen=True)
class FootageLog:
    """The frame ranges that have been counted.

    Attributes:
        spans: `[spans, 3]` fields of `FootageSpan`.
        timestamps: `[spans]` Unix times, by which each span expires together with its people.
    """

    spans: NDArray[np.uint64] = field(default_factory=lambda: np.empty((0, SPAN_FIELD_COUNT), np.uint64))
    timestamps: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    def overlaps_any(self, spans: Iterable[FootageSpan]) -> bool:
        """Return whether any frame of `spans` has been counted."""
        return any(
            logged.first_frame <= span.last_frame and span.first_frame <= logged.last_frame
            for span in spans
            for logged in self._get_logged_spans(span.fingerprint)
        )

    def add_spans(self, spans: Iterable[FootageSpan], timestamp: float) -> "FootageLog":
        """Return a log that also has those of `spans` that this one lacks, with the Unix time `timestamp`."""
        new_spans = [span for span in dict.fromkeys(spans) if span not in self._get_logged_spans(span.fingerprint)]
        new_rows = np.array(new_spans, np.uint64).reshape(-1, SPAN_FIELD_COUNT)
        return FootageLog(
            spans=np.concatenate([self.spans, new_rows]),
            timestamps=np.append(self.timestamps, np.full(len(new_rows), timestamp)),
        )

    def drop_expired(self, cutoff_time: float) -> "FootageLog":
        """Return a log without the spans from before the Unix time `cutoff_time`."""
        is_kept = self.timestamps >= cutoff_time
        return FootageLog(self.spans[is_kept], self.timestamps[is_kept])

    def _get_logged_spans(self, fingerprint: int) -> list[FootageSpan]:
        return self._spans_by_fingerprint.get(fingerprint, [])

    @cached_property
    def _spans_by_fingerprint(self) -> dict[int, list[FootageSpan]]:
        spans_by_fingerprint = defaultdict(list)
        for span in map(FootageSpan._make, self.spans.tolist()):
            spans_by_fingerprint[span.fingerprint].append(span)
        return spans_by_fingerprint
