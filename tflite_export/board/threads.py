"""Using several cores: for one frame at a time, or for a frame on each."""

from __future__ import annotations

import os
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Worker = TypeVar("Worker")

TRIAL_CALLS = 7


def usable_cores() -> int:
    """Returns how many cores this process may run on. Only Linux can confine it to some."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cores() -> int:
    """Returns the most threads that a network runs on by default."""
    return min(4, usable_cores())


class ThreadTrial:
    """Finds the fastest number of threads, by timing a few real calls with each from `most` down.

    XNNPACK forks and joins for each operation, so a network of many small ones is faster on fewer.
    """

    def __init__(self, most: int) -> None:
        self.times: dict[int, list[float]] = {count: [] for count in range(most, 0, -1)}

    @property
    def is_over(self) -> bool:
        return len(self.times[1]) >= TRIAL_CALLS

    def record(self, threads: int, seconds: float) -> int:
        """Notes one call's time, and returns the number of threads for the next call."""
        self.times[threads].append(seconds)
        if self.is_over:
            return min(self.times, key=lambda count: statistics.median(self.times[count]))
        return threads if len(self.times[threads]) < TRIAL_CALLS else threads - 1


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, is_live: bool = False
) -> Iterator[Result]:
    """Maps a function over items in threads, and yields the results in order.

    It reads at most two items ahead for each worker, so `items` may be endless. If the source
    `is_live`, as a camera is, finished results do not wait for that queue to fill.
    """
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while len(pending) > 2 * workers or (is_live and pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def shared_out(
    work: Callable[[Worker, Item], Result],
    workers: Sequence[Worker],
    items: Iterable[Item],
    is_live: bool = False,
) -> Iterator[Result]:
    """Works like `in_order`, and lends each call one of the workers, which no other then uses."""
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def with_a_worker(item: Item) -> Result:
        worker = idle.get()
        try:
            return work(worker, item)
        finally:
            idle.put(worker)

    return in_order(with_a_worker, items, len(workers), is_live)
