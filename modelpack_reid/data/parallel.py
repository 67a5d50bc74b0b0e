"""Order-preserving parallel maps over threads or processes, with bounded prefetching."""

import atexit
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from math import prod
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.signals import STOP_SIGNALS

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

THREAD_COUNT = min(8, CPU_COUNT)
"""With more than eight decoding threads, most of them wait for the GIL."""

WORKER_COUNT = min(32, CPU_COUNT)

PREFETCH_PER_WORKER = 2
"""The number of results that each worker process may compute before they are consumed."""

MIN_CHUNK_SIZE = 16
MAX_CHUNK_SIZE = 256
MIN_CHUNKS_PER_WORKER = 4


class _WorkerReply(NamedTuple):
    """The outcome of one item: its result, or the exception that it raised."""

    result: Any = None
    error: Exception | None = None


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = THREAD_COUNT
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, computing at most `thread_count` results in advance."""
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()

        while pending:
            yield pending.popleft().result()


def prefetch_in_thread[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """Yield `items`, while a thread produces the next one. None of them may be None."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


@contextmanager
def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int = WORKER_COUNT
) -> Iterator[Iterator[Result]]:
    """Apply `function` to each item in worker processes, which end with the context or with this process.

    The workers use the "fork" start method, as PyTorch's `DataLoader` does. "spawn" and "forkserver" import the main
    module again, which would rerun a script that has no `__main__` guard, and they would pickle the whole dataset for
    each worker. With "fork", only results are pickled. `function` must not use TensorFlow, whose threads do not
    exist in a worker. Where a process cannot be forked safely, threads do the work.

    Yields:
        An iterator over the results, in order. At most `PREFETCH_PER_WORKER * worker_count` are computed in advance.
        It re-raises an exception from `function`, and raises `UserError` if a worker was killed.
    """
    worker_count = min(worker_count, len(items))
    if len(items) < 2 or not _can_fork_workers():
        thread_count = max(1, min(worker_count, THREAD_COUNT))
        with closing(map_in_threads(function, items, thread_count)) as results:
            yield results
        return

    def process_item(index: int) -> Result:
        return function(items[index])

    with ExitStack() as stack:
        connections: list[Connection] = []
        for _ in range(worker_count):
            connection = stack.enter_context(_start_worker(process_item, connections))
            connections.append(connection)
        yield _collect_results(connections, len(items))


def map_in_chunks[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, from worker processes that take several items per message.

    Use this in place of `map_in_processes` where one item takes about as long as sending its result.
    """
    chunk_size = len(items) // (MIN_CHUNKS_PER_WORKER * WORKER_COUNT)
    chunk_size = max(MIN_CHUNK_SIZE, min(MAX_CHUNK_SIZE, chunk_size))

    def process_chunk(start: int) -> list[Result]:
        return [function(item) for item in items[start : start + chunk_size]]

    with map_in_processes(process_chunk, range(0, len(items), chunk_size)) as chunks:
        for results in chunks:
            yield from results


def create_shared_array(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return a zero-filled array that is shared with workers started later. Pages are allocated on first write."""
    element_count = prod(shape)
    byte_count = element_count * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, max(1, byte_count))
    return np.frombuffer(memory, dtype, element_count).reshape(shape)


def _can_fork_workers() -> bool:
    # Forking is safe only on Linux, and a daemonic process, such as a worker of a `Pool`, may not have children.
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


@contextmanager
def _start_worker(process_item: Callable[[int], object], open_connections: list[Connection]) -> Iterator[Connection]:
    """Start a worker process, yield the connection to it, and kill it on exit.

    `ProcessPoolExecutor` does not fit here: its workers outlive a killed parent, and it stops them with SIGTERM, which
    these workers must not react to.

    Args:
        process_item: Computes the result for an item index.
        open_connections: The parent's connections to earlier workers, which the new worker inherits and closes.
    """
    context = multiprocessing.get_context("fork")
    connection, worker_connection = context.Pipe()
    inherited_connections = [*open_connections, connection]
    process = context.Process(
        target=_run_worker, args=(process_item, worker_connection, inherited_connections), daemon=True
    )

    with connection, ExitStack() as cleanup:
        # Python warns about forking with threads running. A worker uses none of them.
        with worker_connection, _block_stop_signals(), warnings.catch_warnings(action="ignore"):
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)

        # If the interpreter exits inside this context, multiprocessing sends SIGTERM and would then wait forever.
        atexit.register(process.kill)
        cleanup.callback(atexit.unregister, process.kill)
        yield connection


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Block the stop signals in this thread, and so permanently in a process that it forks.

    A terminal or a scheduler signals the whole process group, but only the parent decides when to stop.
    """
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_worker(
    process_item: Callable[[int], object], connection: Connection, inherited_connections: list[Connection]
) -> None:
    """Reply to each item index that arrives on `connection`, until the parent closes its end or dies."""
    # A garbage collection would write to every object header, and so copy the parent's memory.
    gc.freeze()

    # With these closed, only the parent holds the other end of `connection`, so its death is seen as end-of-file.
    for inherited_connection in inherited_connections:
        inherited_connection.close()

    with suppress(EOFError, OSError):
        while True:
            index = connection.recv()
            try:
                connection.send(_WorkerReply(result=process_item(index)))
            except Exception as error:
                connection.send(_WorkerReply(error=error))


def _collect_results(connections: list[Connection], item_count: int) -> Iterator[Any]:
    """Yield the results in order, assigning the item indices to the workers round-robin."""
    window_size = PREFETCH_PER_WORKER * len(connections)

    def get_connection(index: int) -> Connection:
        return connections[index % len(connections)]

    with _report_killed_worker():
        for index in range(min(window_size, item_count)):
            get_connection(index).send(index)

    for index in range(item_count):
        next_index = index + window_size
        with _report_killed_worker():
            reply = get_connection(index).recv()
            if next_index < item_count:
                get_connection(next_index).send(next_index)

        if reply.error is not None:
            raise reply.error
        yield reply.result


@contextmanager
def _report_killed_worker() -> Iterator[None]:
    """Convert a broken connection to a worker into a `UserError`."""
    try:
        yield
    except (EOFError, OSError) as error:
        raise UserError(
            "An image loading worker process was killed, most likely by the out-of-memory killer. "
            "Free some memory or, when training, reduce --cache-mb."
        ) from error
