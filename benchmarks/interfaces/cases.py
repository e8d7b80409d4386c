"""One piece of work with its check, and the peer or floor beside which it is timed."""

import gc
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from benchmarks.measuring import Line, WrongResultError

_ENOUGH_SECONDS = 0.1
_MOST_RUNS = 9


def timed(work: Callable[[], Any], *, once: bool = False) -> tuple[float, Any]:
    """The CPU time, with that of child processes, and the last result. Short work is repeated."""
    runs: list[float] = []
    gc.freeze()  # Or a collection would charge the work for torch's and the inputs' objects.
    try:
        while True:
            start = _clock()
            result = work()
            runs.append(_clock() - start)
            if once or sum(runs) > _ENOUGH_SECONDS or len(runs) == _MOST_RUNS:
                return median(runs), result
    finally:
        gc.unfreeze()


def _clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass
class Peer:
    """Another library's way to do the work, or the least that the work could take."""

    name: str
    work: Callable[[], Any]
    once: bool = False

    @cached_property
    def seconds(self) -> float:
        return timed(self.work, once=self.once)[0]


@dataclass(frozen=True)
class Case:
    name: str
    work: Callable[[], Any]
    right: Callable[[Any], object]
    """Whether the work's result is right."""
    peer: Peer
    once: bool = False
    """Whether the work changes what a second run would find."""
    command: str = ""

    def line(self, size: object) -> Line:
        seconds, result = timed(self.work, once=self.once)
        if not self.right(result):
            raise WrongResultError(f"{self.name} on {size} gave {result!r:.2000}.")
        cells = f"{1000 * seconds:,.2f} ms", f"{self.peer.name}, {1000 * self.peer.seconds:,.2f} ms"
        return Line(f"{self.name}: {size}", *cells, seconds / self.peer.seconds, "×")
