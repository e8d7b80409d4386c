"""Where the jobs of a pass run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from fedwarden.config.options import check_range

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_MOST_THREADS = 8
"""A pass is bound by the memory's speed, which about this many cores use up."""


class Executor(Protocol):
    """Maps a pure function over jobs. The function and the jobs can be pickled."""

    @property
    def job_bytes(self) -> int:
        """About how much of the updates one job should read. It sets the order of summation."""

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        """The results in the jobs' order. Only a few jobs are drawn ahead of the results."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _OneBlasThread:
    """While any pass runs. BLAS's own threads would spin against ours, and cost ten times more."""

    def __init__(self) -> None:
        self._lock, self._passes, self._undo = threading.RLock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._passes:
                self._undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._passes += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._passes -= 1
            if not self._passes:
                self._undo.close()


_libraries, _ONE_BLAS_THREAD = cache(ThreadpoolController), _OneBlasThread()


@dataclass(frozen=True)
class Threads:
    """This process's cores. The results do not depend on their number."""

    count: int = field(default_factory=lambda: min(usable_cores(), _MOST_THREADS))
    job_bytes: int = 1 << 25

    def __post_init__(self) -> None:
        check_range("count", self.count, 1, whole=True)
        check_range("job_bytes", self.job_bytes, 1, whole=True)

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        jobs = iter(jobs)
        first = list(islice(jobs, 2))
        with _ONE_BLAS_THREAD:
            if len(first) < 2 or self.count == 1:
                yield from map(work, chain(first, jobs))
            else:
                yield from self._side_by_side(work, chain(first, jobs))

    def _side_by_side(
        self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]
    ) -> Iterator[_Result]:
        """The caller is one of the threads. If it only waited, each waking would stall a core."""
        with ThreadPoolExecutor(self.count - 1, "fedwarden-pass") as pool:
            running: deque[tuple[Future[_Result], _Job]] = deque()
            for job in jobs:
                running.append((pool.submit(work, job), job))
                if len(running) > 2 * self.count:
                    yield _first_result(work, running)
            while running:
                yield _first_result(work, running)


def _first_result(
    work: Callable[[_Job], _Result], running: deque[tuple[Future[_Result], _Job]]
) -> _Result:
    """Until it is ready, this thread does the jobs that no other has begun."""
    for place, (future, job) in enumerate(list(running)):
        if not running[0][0].done() and future.cancel():
            running[place] = (finished := Future[_Result](), job)
            finished.set_result(work(job))
    return running.popleft()[0].result()
