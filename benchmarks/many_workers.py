"""Whole rounds in which every worker downloads and uploads at the same moment."""

import asyncio
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import models, simulated_workers
from benchmarks.measuring import MIB, Line, Scale, require
from benchmarks.memory import peaks_of, private
from benchmarks.services import Services
from benchmarks.sites import small_model
from fedwarden.tensors import Arrays


def memory(scale: Scale) -> Iterator[Line]:
    base = models.weights(scale.model)
    size = sum(array.nbytes for array in base.values())
    federation = {
        "model": f"benchmarks.models:{scale.model}",
        "clean_set_factory": "benchmarks.models:few_images",
    }
    for count in scale.memory_updates:
        updates = _updates(base, count)
        with Services(base, count, federation=federation) as services:
            idle = {name: private(process) for name, process in services.processes.items()}
            with peaks_of(services.processes) as peaks:
                asyncio.run(simulated_workers.play(services.address, updates, lambda: None))
                accepted = _finish(services, count)
        for name, peak in peaks.items():
            yield Line(
                f"The {name}, {count} updates ({accepted} merged)",
                f"{peak / MIB:.0f} MiB at most",
                f"Idle, {idle[name] / MIB:.0f} MiB",
                (peak - idle[name]) / size,
                "models more",
                at_most=6,
            )


def workers(scale: Scale) -> Iterator[Line]:
    base = small_model()
    (few, many), results = scale.workers, []
    for count in scale.workers:
        with Services(base, count) as services:
            results.append(_crowd(services, base, count))
            _finish(services, count)
    (cpu_few, elapsed_few, threads_few), (cpu, elapsed, threads) = results
    for work, ours, beside in (("CPU", cpu, cpu_few), ("Elapsed", elapsed, elapsed_few)):
        cells = f"{1000 * ours:.3g} ms at {many}", f"{1000 * beside:.3g} ms at {few}"
        yield Line(f"{work} time an update", *cells, ours / max(beside, 1e-9), "×", at_most=2)
    cells = f"{threads} at {many}", f"{threads_few} at {few}"
    each = (threads - threads_few) / (many - few)
    yield Line("The aggregator's threads while all wait", *cells, each, "a worker", at_most=0.05)


def _crowd(services: Services, base: Arrays, count: int) -> tuple[float, float, int]:
    """The services' CPU time and the elapsed time an update, and the threads before the round."""
    aggregator, marks = services.processes["aggregator"], []

    def mark() -> None:
        marks.append((services.cpu_seconds(), time.perf_counter(), aggregator.num_threads()))

    asyncio.run(simulated_workers.play(services.address, _updates(base, count), mark))
    before, after = marks
    return (after[0] - before[0]) / count, (after[1] - before[1]) / count, before[2]


def _finish(services: Services, count: int) -> int:
    (summary,) = services.wait_for(lambda status: status.phase == "finished").history
    require(summary.updates == count, f"The round counted {summary.updates} of {count} updates.")
    return summary.accepted


def _updates(base: Arrays, count: int) -> list[Arrays]:
    """Different updates that share their memory: each is the same noise, shifted by one."""
    updates: list[dict[str, np.ndarray]] = [{} for _ in range(count)]
    rng = np.random.default_rng(0)
    for name, array in base.items():
        noise = rng.random(array.size + count, np.float32) - 0.5
        values = float(array.mean()) + (float(array.std()) or 0.01) * noise
        for shift, update in enumerate(updates):
            update[name] = values[shift : shift + array.size].reshape(array.shape)
    return list(updates)
