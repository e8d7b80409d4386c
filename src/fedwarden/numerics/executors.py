"""Where the jobs of a pass run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Protocol, TypeVar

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


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


@dataclass(frozen=True)
class Threads:
    """This process's cores. The results do not depend on their number."""

    count: int = field(default_factory=_cores)
    job_bytes: int = 1 << 25

    def __post_init__(self) -> None:
        check_range("count", self.count, 1, whole=True)
        check_range("job_bytes", self.job_bytes, 1, whole=True)

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        jobs = iter(jobs)
        first = list(islice(jobs, 2))
        if len(first) < 2 or self.count == 1:
            yield from map(work, chain(first, jobs))
            return
        with ThreadPoolExecutor(self.count, "fedwarden-pass") as pool:
            running: deque[Future[_Result]] = deque()
            for job in chain(first, jobs):
                running.append(pool.submit(work, job))
                if len(running) > 2 * self.count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
