"""The bytes that pass between the aggregator and real workers, with `transfer` and without."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from urllib.request import urlopen

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import models
from benchmarks.measuring import Line, Scale, require
from benchmarks.ports import free_address
from benchmarks.services import Services
from benchmarks.sites import EXAMPLES, moved
from fedwarden.tensors import Arrays
from fedwarden_worker import Task, Worker

_SITES, _ROUNDS = 3, 3
_COUNTERS = {"fedwarden_rpc_received_bytes_total": 0, "fedwarden_rpc_sent_bytes_total": 1}


def transfer(scale: Scale) -> Iterator[Line]:
    """The first model goes whole, so the bytes are counted from the start of round 1's training."""
    base = models.weights(scale.model)
    whole, expected = _run(base, {})
    for name, most in ("bf16", 0.55), ("int8", 0.3):
        sizes, model = _run(base, {"transfer": name})
        gap = max(np.abs(model[key] - expected[key]).max() for key in base)
        require(gap < 2e-4, f"The model differs from the uncompressed one by {gap:.3g}.")
        for way, size, beside in zip(("Up", "Down"), sizes, whole, strict=True):
            cells = f"{size:,.0f}", f"float32, {beside:,.0f}"
            work = f"{way}: bytes for a site and a round, `{name}`"
            yield Line(work, *cells, size / beside, "×", at_most=most)


def _run(base: Arrays, settings: dict[str, str]) -> tuple[np.ndarray, Arrays]:
    metrics, counts = free_address(), []
    begun = Barrier(_SITES, lambda: counts.append(_bytes(metrics)))

    def run(site: int) -> Arrays | None:
        def train(task: Task) -> tuple[Arrays, int]:
            if task.round == 1:
                begun.wait()
            return moved(task.weights, site, task.round), EXAMPLES

        return Worker(services.address, train, client_id=str(site), state_dir=None).run()

    aggregator = {"metrics_listen": metrics, **settings}
    with (
        ThreadPoolExecutor(_SITES) as pool,
        Services(base, _SITES, rounds=_ROUNDS, aggregator=aggregator) as services,
    ):
        model, *_ = pool.map(run, range(_SITES))
        return (_bytes(metrics) - counts[0]) / (_SITES * _ROUNDS), model or {}


def _bytes(address: str) -> np.ndarray:
    totals = np.zeros(2)
    with urlopen(f"http://{address}/metrics") as page:
        for family in text_string_to_metric_families(page.read().decode()):
            for sample in (one for one in family.samples if one.name in _COUNTERS):
                totals[_COUNTERS[sample.name]] += sample.value
    return totals
