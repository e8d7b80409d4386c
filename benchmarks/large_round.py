"""Thousands of small updates: a detector with default limits judges them, and the caller merges."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil

from benchmarks.measuring import Line, Scale, require
from benchmarks.memory import peaks_of, private
from benchmarks.services import Services
from benchmarks.sites import EXAMPLES, moved, small_model
from fedwarden import RemoteGuard, Update

_COPIERS = 50
"""One site in this many sends its neighbour's update."""


def large_round(scale: Scale) -> Iterator[Line]:
    results = []
    for count in scale.large_rounds:
        # In a new process, which has no freed memory in which to hide its growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(_measure, count, 1 + scale.rounds).result())
    (few, many), ((seconds_few, _), (seconds, grown)) = scale.large_rounds, results
    cells = f"{1000 * seconds:.3g} ms at {many}", f"{1000 * seconds_few:.3g} ms at {few}"
    yield Line("Elapsed time an update", *cells, seconds / seconds_few, "×", at_most=1.5)
    parts = ", ".join(f"the {name} {size / 1e6:.0f} MB" for name, size in grown.items())
    work = f"Memory beyond {many} updates of 200 kB"
    yield Line(work, parts, "", sum(grown.values()) / 1e9, "GB", at_most=1)


def _measure(count: int, rounds: int) -> tuple[float, dict[str, int]]:
    """The time an update once clients have a past, and the peaks of private memory.

    The detector's is all of it. The caller's is that above what it held with the updates.
    """
    base, timings, grown = small_model(), [], {"detector": 0, "caller": 0}
    updates = [Update(f"site-{k}", moved(base, k, 0), EXAMPLES) for k in range(count)]
    held = private(psutil.Process())
    with Services(base, 1) as services, RemoteGuard(services.detector) as guard:
        processes = {"detector": services.processes["detector"], "caller": psutil.Process()}
        for number in range(rounds):
            for k, update in enumerate(updates):
                for name, array in moved(base, k - (k % _COPIERS == 1), number).items():
                    update.weights[name][...] = array
            with peaks_of(processes) as peaks:
                start = time.perf_counter()
                review = guard.review(base, updates, request_id=f"round-{number}")
                timings.append(time.perf_counter() - start)
            peaks["caller"] -= held
            grown = {name: max(size, peaks[name]) for name, size in grown.items()}
            weights = [review.verdicts[update.client_id].weight for update in updates]
            usual = median(weights)
            copies = [weight for k, weight in enumerate(weights) if k % _COPIERS < 2]
            require(max(copies) < 0.6 * usual, "Copies did not share one weight.")
            base = review.weights
    return median(timings[1:]) / count, grown
