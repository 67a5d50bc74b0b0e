"""The bounded queue between the thread that reads a live stream and the thread that counts it."""

import threading

from modelpack_reid.video.frame import Frame

MAX_BACKLOG_FRAMES = 60


class FrameBacklog:
    """A thread-safe FIFO queue that subsamples its frames evenly when it is full.

    Under overload, that lowers the frame rate. Dropping the oldest or the newest frames would leave a gap.
    """

    def __init__(self, max_count: int = MAX_BACKLOG_FRAMES) -> None:
        self._frames: list[Frame] = []
        self._max_count = max_count
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._frames)

    def append(self, frame: Frame) -> None:
        """Add `frame`, and drop an earlier frame if the queue then exceeds `max_count`."""
        with self._lock:
            self._frames.append(frame)
            if len(self._frames) > self._max_count:
                self._drop_frame()

    def pop_oldest(self) -> Frame | None:
        """Remove and return the oldest frame, or return None if the queue is empty."""
        with self._lock:
            return self._frames.pop(0) if self._frames else None

    def _drop_frame(self) -> None:
        """Drop the frame whose two neighbours are closest in time, and add it to the next frame's `dropped_count`."""
        frames = self._frames
        neighbor_intervals = [
            later.timestamp - earlier.timestamp for earlier, later in zip(frames, frames[2:], strict=False)
        ]
        index = 1 + neighbor_intervals.index(min(neighbor_intervals))

        frames[index + 1].dropped_count += frames[index].dropped_count + 1
        del frames[index]
