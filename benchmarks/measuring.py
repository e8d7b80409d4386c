"""The sizes of the work, its clock, and a line of the table."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

MIB = 2**20


@dataclass(frozen=True)
class Scale:
    model: str
    """A function of `benchmarks.models`."""
    repeats: int
    clean_images: int
    clean_updates: tuple[int, int]
    nodes: int
    rounds: int
    large_rounds: tuple[int, int]
    memory_updates: tuple[int, ...]
    workers: tuple[int, int]
    known_clients: int
    embedded_images: int
    shapes: tuple[str, str] = ("million", "hundred_million")
    """The models of which there are many updates, and few."""
    read_models: tuple[str, ...] = ("million", "resnet18", "thirty_million")
    device: str = "cpu"


FULL = Scale(
    "resnet18", 5, 500, (16, 64), 16, 2, (1000, 10_000), (16, 160), (100, 1000), 100_000, 100
)
TINY = replace(
    Scale("small", 1, 20, (4, 5), 2, 1, (5, 140), (3,), (3, 6), 300, 20),
    shapes=("small", "small"),
    read_models=("small",),
)


class WrongResultError(Exception):
    """The work that was timed did not give the right result."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise WrongResultError(message)


@dataclass(frozen=True)
class Line:
    work: str
    ours: str
    beside: str
    figure: float
    unit: str
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def met(self) -> bool:
        return self.at_least <= self.figure <= self.at_most

    def cells(self) -> list[str]:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))
        met = target and ("yes" if self.met else "NO")
        return [self.work, self.ours, self.beside, f"{self.figure:.3g} {self.unit}", target, met]


def cpu_seconds(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median CPU time of the work, and its last result."""
    seconds, result = [], None
    for _ in range(repeats):
        del result
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return median(seconds), result


@dataclass
class Timings:
    """The elapsed time and this process's CPU time of each run of some work."""

    elapsed: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)

    def time(self, work: Callable[[], Any]) -> Any:
        start, used = time.perf_counter(), time.process_time()
        result = work()
        self.elapsed.append(time.perf_counter() - start)
        self.cpu.append(time.process_time() - used)
        return result
