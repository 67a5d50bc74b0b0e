"""Prefetching of training batches in worker processes, through a ring buffer in shared memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from modelpack_reid.data.batches import Batch
from modelpack_reid.data.parallel import PREFETCH_PER_WORKER, WORKER_COUNT, create_shared_array, map_in_processes

MAX_PREFETCH_BYTES = 2**30


@contextmanager
def prefetch_batches(
    build_batch: Callable[[int], Batch], steps: range, worker_count: int = WORKER_COUNT
) -> Iterator[Iterator[Batch]]:
    """Build the batches of `steps` in worker processes, ahead of the training loop.

    Args:
        build_batch: Returns the batch of a step. All batches must have the same keys, shapes and dtypes.
        steps: Consecutive step indices.
        worker_count: The maximum number of workers. It is reduced to keep the buffer near `MAX_PREFETCH_BYTES`.

    Yields:
        An iterator over the batches, in the order of `steps`.
    """
    # Building one batch here also imports and constructs everything that the workers inherit.
    first_batch = build_batch(steps.start)
    batch_bytes = sum(array.nbytes for array in first_batch.values())
    max_worker_count = MAX_PREFETCH_BYTES // (PREFETCH_PER_WORKER * batch_bytes)
    worker_count = max(1, min(worker_count, max_worker_count))

    # One slot per batch in progress, and one for the batch that is being read.
    slot_count = PREFETCH_PER_WORKER * worker_count + 1
    buffers = {key: create_shared_array((slot_count, *array.shape), array.dtype) for key, array in first_batch.items()}

    def write_batch(step: int) -> int:
        slot = step % slot_count
        for key, array in build_batch(step).items():
            buffers[key][slot] = array
        return slot

    def read_batch(slot: int) -> Batch:
        return {key: buffer[slot].copy() for key, buffer in buffers.items()}

    with map_in_processes(write_batch, steps, worker_count) as slots:
        yield (read_batch(slot) for slot in slots)
