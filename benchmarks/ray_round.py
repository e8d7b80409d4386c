"""A round that no node can hold, through the services, a bucket and Ray, beside the local path."""

import asyncio
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from benchmarks import simulated_workers
from benchmarks.measuring import FULL, MIB, Line, Scale, require
from benchmarks.memory import private
from benchmarks.ray_nodes import STORE_BYTES, RayNodes, family
from benchmarks.seaweed import Seaweed
from benchmarks.services import Services, cpu_seconds_of
from fedwarden import LocalGuard, Update
from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.stores.remote import RemoteStore
from fedwarden.tensors import Array, Arrays
from fedwarden.verdicts import Ruling

_NODE_BYTES = 512 * MIB
"""The memory allowed to each node. At full size, the updates total four times that."""
_PATIENCE = 600
"""Seconds for a request or a task, so that a busy machine repeats none."""
_GIB = 2**30
_SAMPLE_SECONDS = 0.02
_SAMPLES_A_CENSUS = 25
"""Finding a process's descendants costs far more than measuring them."""


@dataclass(frozen=True)
class _Round:
    ruling: Ruling
    model: Arrays
    seconds: float
    """From the last receipt to the finished round."""
    uploading: dict[str, float]
    reviewing: dict[str, float]
    """The CPU time of each part before and after the last receipt."""


def ray_round(scale: Scale) -> Iterator[Line]:
    base, count, task_bytes = _work(scale)
    updates = _updates(base, count)
    total = count * sum(array.nbytes for array in base.values())
    with (
        tempfile.TemporaryDirectory() as folder,
        Seaweed(Path(folder)) as seaweed,
        RayNodes() as nodes,
    ):

        def on_ray(*, kill: bool) -> tuple[_Round, int]:
            ray = {"address": nodes.address, "task_bytes": task_bytes, "task_seconds": _PATIENCE}
            table = seaweed.table(request_seconds=_PATIENCE)
            settings = {"engine": "ray", **_dotted({"storage": table, "ray": ray})}
            storage = psutil.Process(seaweed.process.pid)
            with _NodeSampler(nodes, kill) as sampler:
                found = _play(
                    base,
                    updates,
                    settings,
                    lambda: {"storage": cpu_seconds_of(storage)} | sampler.cpu(),
                )
            require(len(nodes.nodes) == 2 - kill, "No node was seen at work, and so none killed.")
            return found, sampler.peak

        local = _play(base, updates, {}, dict)
        require(0 < len(local.ruling.merged) < count, "The verdicts would show no difference.")
        for kill, work in enumerate(["Two nodes", "One of them killed in a task"]):
            found, peak = on_ray(kill=bool(kill))
            work = f"{work}, {count} updates, {total / MIB:.0f} MiB"
            yield from _compared(work, found, local, base)
            cells = f"{peak / MIB:.0f} MiB at most", f"{_NODE_BYTES / MIB:.0f} MiB allowed"
            yield Line(f"{work}: a node's memory", *cells, peak / _NODE_BYTES, "×", at_most=1)
            if not kill:
                yield from _costs(found, total)
    for each in count, scale.workers[1]:
        yield Line(f"Reads of the updates, at {each}", "", "", _passes(each), "passes")


def _work(scale: Scale) -> tuple[Arrays, int, int]:
    """The model, the number of updates, and what a task reads."""
    if scale.model != FULL.model:
        return {"weight": np.zeros(2**19, np.float32)}, 8, 2 * MIB
    from benchmarks import models

    base = models.weights(scale.model)
    return base, math.ceil(4 * _NODE_BYTES / sum(each.nbytes for each in base.values())), 64 * MIB


def _updates(base: Arrays, count: int) -> list[Arrays]:
    """The honest ones share their memory: each is the same noise, shifted by one."""
    updates: list[dict[str, np.ndarray]] = [{} for _ in range(count)]
    rng = np.random.default_rng(0)
    for name, array in base.items():
        noise = 0.01 * rng.standard_normal(array.size + count, np.float32)
        values = float(array.mean()) + noise
        for shift, update in enumerate(updates):
            update[name] = values[shift : shift + array.size].reshape(array.shape)
        updates[0][name] = 100 * updates[0][name]
    name = max(base, key=lambda each: base[each].size)
    updates[1][name] = updates[1][name].copy()
    updates[1][name].flat[-1] = np.nan
    return list(updates)


def _dotted(tables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{name}.{key}": table[key] for name, table in tables.items() for key in table}


def _play(
    base: Arrays,
    updates: Sequence[Arrays],
    settings: dict[str, Any],
    others_cpu: Callable[[], dict[str, float]],
) -> _Round:
    marks: list[tuple[float, dict[str, float]]] = []

    def mark() -> None:
        own = {name: cpu_seconds_of(process) for name, process in services.processes.items()}
        marks.append((time.perf_counter(), own | others_cpu()))

    with Services(base, len(updates), settings=settings) as services:
        asyncio.run(simulated_workers.play(services.address, updates, mark))
        services.wait_for(lambda status: status.finished_rounds)
        mark()
        services.wait_for(lambda status: status.phase == "finished")
        model = services.join(0).model("")
        with closing(RemoteStore(services.detector)) as store:
            (entry,) = store.history("default")
    assert isinstance(entry.event, Ruling)
    (_, opened), (start, received), (end, finished) = marks
    uploading = {name: received[name] - opened[name] for name in opened}
    reviewing = {name: finished[name] - received[name] for name in opened}
    return _Round(entry.event, model, end - start, uploading, reviewing)


class _NodeSampler:
    """Samples Ray's processes, which come and go. With `kill`, the first node in a task dies."""

    def __init__(self, nodes: RayNodes, kill: bool) -> None:
        self._nodes, self._kill = nodes, kill
        self._used: dict[str, dict[int, float]] = {"head": {}, "nodes": {}}
        self._done, self._pool = threading.Event(), ThreadPoolExecutor(1)
        self.peak = 0
        """The most memory that a node held: its processes' own, and all of its object store."""

    def cpu(self) -> dict[str, float]:
        return {part: sum(list(used.values())) for part, used in self._used.items()}

    def _watch(self) -> None:
        while not self._done.is_set():
            families = {node: family(node) for node in self._nodes.nodes}
            for process in set(self._nodes.processes()).difference(*families.values()):
                with suppress(psutil.Error):
                    self._used["head"][process.pid] = cpu_seconds_of(process)
            for _ in range(_SAMPLES_A_CENSUS):
                for node, processes in families.items():
                    self._sample(node, processes)
                self._done.wait(_SAMPLE_SECONDS)

    def _sample(self, node: psutil.Process, processes: Sequence[psutil.Process]) -> None:
        memory, at_work = STORE_BYTES, False
        for process in processes:
            with suppress(psutil.Error), process.oneshot():
                memory += private(process)
                self._used["nodes"][process.pid] = cpu_seconds_of(process)
                at_work |= process.name().startswith("ray::_call")
        self.peak = max(self.peak, memory)
        if at_work and self._kill:
            self._kill = False
            self._nodes.kill(node)

    def __enter__(self) -> Self:
        self._watching = self._pool.submit(self._watch)
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._pool.shutdown()
        self._watching.result()


def _compared(work: str, found: _Round, local: _Round, base: Arrays) -> Iterator[Line]:
    def decided(round_: _Round) -> dict[str, object]:
        return {
            name: (one.accepted, one.standing, [reason.code for reason in one.reasons])
            for name, one in round_.ruling.verdicts.items()
        }

    def largest(one: Arrays, other: Arrays) -> float:
        return max(float(np.abs(one[name] - other[name]).max()) for name in base)

    require(decided(found) == decided(local), f"{work}: the verdicts are not the local path's.")
    error, step = largest(found.model, local.model), largest(base, local.model)
    require(error <= 1e-5 * step, f"{work}: the model is {error:.2g} from the local path's.")
    cells = f"Within {error:.2g}", f"The local path's, {step:.2g} from the last"
    yield Line(f"{work}: the model, after equal verdicts", *cells, error / step, "×", at_most=1e-5)
    cells = f"{found.seconds:.3g} s", f"The local path, {local.seconds:.3g} s"
    yield Line(f"{work}: review and merge", *cells, found.seconds / local.seconds, "×")


def _costs(found: _Round, total: int) -> Iterator[Line]:
    for phase, used in ("Transfers", found.uploading), ("Review and merge", found.reviewing):
        for part, seconds in used.items():
            each = seconds * _GIB / total
            yield Line(f"{phase}: CPU of the {part}", f"{seconds:.3g} s", "", each, "s a GiB")


@dataclass(eq=False)
class _CountingWeights(StoredWeights):
    arrays: Arrays
    values_read: int = 0

    @property
    def specs(self) -> Arrays:
        return self.arrays

    def read(self, spans: Sequence[Span]) -> list[Array]:
        parts = [self.arrays[name].reshape(-1)[columns] for name, columns in spans]
        self.values_read += sum(part.size for part in parts)
        return parts


def _passes(count: int, size: int = 2**16) -> float:
    """How often a review and its merge read each value. A large round needs more passes."""
    base = {"weight": np.zeros(size, np.float32).reshape(512, -1)}
    stored = list(map(_CountingWeights, _updates(base, count)))
    LocalGuard().review(base, [Update(str(row), each) for row, each in enumerate(stored)])
    return sum(each.values_read for each in stored) / (count * size)
