"""One round through each way in: a guard, gRPC, Flower, FLARE and workers; then its checkpoint."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from benchmarks.interfaces import flare, flower
from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import Shell
from benchmarks.interfaces.servers import CONFIG, Servers, serving
from benchmarks.interfaces.updates import EXAMPLES, Round
from fedwarden import Guard, LocalGuard, RemoteGuard, Standing, Update, aggregate
from fedwarden.wire.progress import StatusClient
from fedwarden_worker import Worker

_SETTINGS = """
[detector.federations.default]
[detector.federations.calls]
[aggregator]
initial_model = "initial.safetensors"
rounds = 1
"""


def cases(round_: Round, shell: Shell) -> Iterator[Case]:
    base, updates, messages = round_.base, round_.updates, flower.MessageRound(round_)
    yield from flower.wrappers(round_, messages)
    yield from flare.aggregators(round_)
    with LocalGuard() as local:
        yield from _guard(local, round_, messages.fedavg)
        ruling = local.judge(base, updates)
    yield Case(
        "`aggregate`",
        lambda: aggregate(base, updates, ruling),
        lambda weights: round_.is_average(weights.values()),
        messages.fedavg,
    )
    CONFIG.write_text(_SETTINGS)
    save_file(base, "initial.safetensors")
    with serving(min_clients=round_.clients) as servers:
        with RemoteGuard(servers.detector, "calls") as remote:
            yield from _guard(remote, round_, messages.fedavg)
            yield from _standings(remote, updates, servers.empty_call)
        yield from _workers(servers, round_, messages.fedavg)
    copy = Peer("safetensors' load and save", lambda: save_file(load_file(model), "copy"))
    model = Path("model.safetensors")
    yield shell.case(
        "export", f"{model} --no-scan", lambda _: _is_average(round_, load_file(model)), copy
    )
    yield shell.case("rollback", "0", lambda out: "from round 1 to round 0" in out, copy)


def _guard(guard: Guard, round_: Round, fedavg: Peer) -> Iterator[Case]:
    name, base, updates = type(guard).__name__, round_.base, round_.updates
    yield Case(
        f"`{name}.review`",
        lambda: guard.review(base, updates, request_id=uuid.uuid4().hex),
        lambda review: _is_average(round_, review.weights),
        fedavg,
    )
    yield Case(
        f"`{name}.judge`",
        lambda: guard.judge(base, updates),
        lambda ruling: len(ruling.merged) == round_.clients,
        fedavg,
    )


def _standings(guard: Guard, updates: list[Update], floor: Peer) -> Iterator[Case]:
    ids = [update.client_id for update in updates]
    active = dict.fromkeys(ids, Standing.ACTIVE)
    yield Case("`RemoteGuard.eligible`", lambda: guard.eligible(ids), ids.__eq__, floor)
    yield Case("`RemoteGuard.standings`", lambda: guard.standings(ids), active.__eq__, floor)


def _workers(servers: Servers, round_: Round, fedavg: Peer) -> Iterator[Case]:
    def worker(update: Update) -> Worker:
        answer, name = (update.weights, EXAMPLES), update.client_id
        return Worker(servers.aggregator, lambda _: answer, client_id=name, state_dir=None)

    workers = list(map(worker, round_.updates))
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            yield Case(
                "`Worker.run`, all sites and services",
                lambda: list(threads.map(Worker.run, workers)),
                lambda models: _is_average(round_, models[-1]),
                fedavg,
                once=True,
            )
            yield Case(
                "`Worker.verdict`", workers[0].verdict, lambda v: v.accepted, servers.empty_call
            )
        finally:
            for each in workers:
                each.stop()
    with closing(StatusClient(servers.aggregator)) as client:
        yield Case(
            "`StatusClient.read`",
            client.read,
            lambda status: status.history[0].accepted == round_.clients,
            servers.empty_call,
        )


def _is_average(round_: Round, weights: dict[str, Any]) -> bool:
    return round_.is_average(weights[name] for name in round_.base)
