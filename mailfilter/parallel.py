"""A map over all cores that keeps order and holds only a few chunks at a time."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
CHUNK_WEIGHT = 200
MAX_PROCESSES = 8  # one process collects the results, and cannot keep up with more

_job: Callable[[Any], Any]


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_PROCESSES)


def when_parent_dies(action: Callable[[], None]) -> None:
    """A killed parent cannot stop its children, so they must notice."""
    parent = os.getppid()

    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        action()

    threading.Thread(target=wait, daemon=True).start()


def _start_worker(job: Callable[[Any], Any]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    when_parent_dies(lambda: os._exit(1))


def _run_chunk(chunk: list[Any]) -> list[Any]:
    return [_job(item) for item in chunk]


def _chunks(items: Iterable[T], weight: Callable[[T], int]) -> Iterator[list[T]]:
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += weight(item)
        if total >= CHUNK_WEIGHT:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def parallel_map(
    job: Callable[[T], R], items: Iterable[T], weight: Callable[[T], int] = lambda _: 1
) -> Iterator[R]:
    """A single chunk runs in this process. `job` must not use the caller's open databases."""
    chunks = _chunks(items, weight)
    first = list(islice(chunks, 2))
    if len(first) < 2 or cores() == 1:
        yield from (job(item) for chunk in chain(first, chunks) for item in chunk)
        return

    import multiprocessing
    from concurrent.futures import Future, ProcessPoolExecutor

    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(cores(), context, _start_worker, (job,)) as pool:
        running: deque[Future[list[R]]] = deque()
        for chunk in chain(first, chunks):
            running.append(pool.submit(_run_chunk, chunk))
            if len(running) > 4 * cores():
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
