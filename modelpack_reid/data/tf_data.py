"""The tf.data stage of the loader, which converts batches to tensors while the previous training step runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from threading import Lock
from typing import Any

import tensorflow as tf

from modelpack_reid.data.batches import Batch
from modelpack_reid.data.loader import prefetch_batches
from modelpack_reid.data.parallel import WORKER_COUNT

PREFETCH_BATCH_COUNT = 2

TensorBatch = dict[str, Any]


@contextmanager
def prefetch_tensor_batches(
    build_batch: Callable[[int], Batch], steps: range, worker_count: int = WORKER_COUNT
) -> Iterator[Iterator[TensorBatch]]:
    """Yield an iterator over the batches of `steps`, as tensors. The arguments are those of `prefetch_batches`."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    # There is no parameter left to tune, and the autotuning thread can delay shutdown by a minute.
    options.autotune.enabled = False

    with prefetch_batches(build_batch, steps, worker_count) as batches, closing(_BatchReader(batches)) as reader:
        dataset = tf.data.Dataset.range(len(steps)).map(reader.read_tensors)
        dataset = dataset.prefetch(PREFETCH_BATCH_COUNT).with_options(options)
        yield _iterate_dataset(dataset, reader)


class _BatchReader:
    """Reads NumPy batches on tf.data's thread.

    tf.data would wrap an exception in a long traceback. So the reader stores it in `error` for the consumer to raise,
    and returns the first batch as a placeholder.
    """

    def __init__(self, batches: Iterator[Batch]) -> None:
        self.error: Exception | None = None
        self._first_batch = next(batches)
        self._batches = chain([self._first_batch], batches)
        self._lock = Lock()
        self._is_closed = False

    @tf.autograph.experimental.do_not_convert
    def read_tensors(self, step: tf.Tensor) -> TensorBatch:
        """Return the next batch as tensors with static shapes. `Dataset.map` traces this method."""
        dtypes = [array.dtype for array in self._first_batch.values()]
        tensors = tf.numpy_function(self._read_arrays, [step], dtypes)
        return {
            key: tf.ensure_shape(tensor, array.shape)
            for (key, array), tensor in zip(self._first_batch.items(), tensors, strict=True)
        }

    def close(self) -> None:
        """Wait for a read in progress and prevent further reads, so that the workers can be stopped."""
        with self._lock:
            self._is_closed = True

    def _read_arrays(self, _step: int) -> list[Any]:
        batch = self._first_batch
        with self._lock:
            try:
                if not self._is_closed:
                    batch = next(self._batches, self._first_batch)
            except Exception as error:
                self.error = self.error or error
        return list(batch.values())


def _iterate_dataset(dataset: tf.data.Dataset, reader: _BatchReader) -> Iterator[TensorBatch]:
    """Yield the batches of `dataset`, and raise the first exception that `reader` stored."""
    for batch in dataset:
        if reader.error is not None:
            raise reader.error
        yield batch
