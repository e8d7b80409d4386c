"""The operator's commands and calls on a federation's history, in its file and over gRPC."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from benchmarks import models
from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import Shell
from benchmarks.interfaces.servers import CONFIG, serving
from fedwarden import LocalGuard, Update, admin
from fedwarden.stores import SqliteStore, Store
from fedwarden.stores.data_loss import read_checked
from fedwarden.stores.lineage import Position
from fedwarden.stores.records import Change
from fedwarden.stores.remote import RemoteStore
from fedwarden.v1 import record_pb2
from fedwarden_operator import Overview, write_report
from fedwarden_operator.overview import DEFAULT_ROUNDS

_FILE, _NAME = "reputation.sqlite", "default"
_REVIEWED = 3
_SETTINGS = f"""
[reputation]
sqlite_path = "{_FILE}"
[aggregator]
federation = "idle"
initial_model = "initial.safetensors"
"""


@dataclass(frozen=True)
class History:
    rounds: int
    clients: int

    def __str__(self) -> str:
        return f"{self.rounds:,} rounds of {self.clients} clients"

    def write(self, store: Store) -> None:
        """A few real reviews with a clean set, repeated. `site-0` sends outsized updates."""
        torch.manual_seed(0)
        model, names = torch.nn.Linear(20, 4), [f"site-{k}" for k in range(self.clients)]
        base = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        save_file(base, "initial.safetensors")
        x = np.random.default_rng(0).normal(size=(80, 20)).astype(np.float32)
        guard = LocalGuard(model, (x, np.arange(80) % 4))
        for number in range(_REVIEWED):
            seeds = enumerate(names, number * self.clients)
            spreads = dict.fromkeys(names, 0.01) | {names[0]: 10.0}
            guard.judge(base, [Update(n, models.nearby(base, spreads[n], k)) for k, n in seeds])
        real, last, entries = guard.store.history(_NAME), guard.store.read(_NAME, names), []
        for number in range(1, self.rounds + 1):
            entry = real[number % len(real)]
            ruling = replace(entry.event, round=number, request_id=f"round-{number}")
            entries.append(replace(entry, revision=number, time=1.7e9 + number, event=ruling))
        record = replace(last.federation, revision=self.rounds, rounds=self.rounds)
        store.commit(_NAME, Change(0, record, last.clients, tuple(entries)))


def cases(history: History, shell: Shell) -> Iterator[Case]:
    with closing(SqliteStore(_FILE)) as store:
        history.write(store)
        floor = Peer("parsing the stored entries", _bare_read)
        yield from _reading_commands(history, shell, floor)
        yield from _reading_calls(history, store, "", floor)
        overview, page = Overview.read(store), Path("page.html")
        yield Case(
            "`write_report`",
            partial(write_report, page, overview),
            lambda _: "site-1" in page.read_text(),
            floor,
        )
        yield from _backups(history, store, shell, floor)
        CONFIG.write_text(_SETTINGS)
        with serving() as servers, closing(RemoteStore(servers.reputation)) as remote:
            yield from _reading_calls(history, remote, " over gRPC", floor)
            yield from _actions(store, remote, shell, servers.empty_call)


def _bare_read() -> None:
    with closing(sqlite3.connect(_FILE)) as db:
        for (entry,) in db.execute("SELECT entry FROM history"):
            record_pb2.Entry.FromString(entry)


def _reading_commands(history: History, shell: Shell, floor: Peer) -> Iterator[Case]:
    rounds, clients = history.rounds, history.clients
    checks = {
        ("status", ""): lambda out: str(rounds) in out.replace(",", ""),
        ("clients", ""): lambda out: out.count("site-") == clients,
        ("explain", "site-0"): lambda out: "[outsized]" in out,
        ("history", ""): lambda _: Path("history.csv").read_text().count("\n") > rounds * clients,
        ("report", ""): lambda out: f"{clients} clients over" in out,
    }
    for (name, rest), right in checks.items():
        yield shell.case(name, f"{rest} --store {_FILE}", right, floor)


def _reading_calls(history: History, store: Store, way: str, floor: Peer) -> Iterator[Case]:
    yield Case(
        f"`Store.history`{way}",
        partial(store.history, _NAME, limit=100),
        lambda entries: entries[-1].revision == min(history.rounds, 100),
        floor,
    )
    yield Case(
        f"`Overview.read`{way}",
        partial(Overview.read, store),
        lambda overview: len(overview.entries) == min(history.rounds, DEFAULT_ROUNDS),
        floor,
    )


def _backups(history: History, store: Store, shell: Shell, floor: Peer) -> Iterator[Case]:
    """The commands are `admin.export_federation`, `import_federation` and `accept_loss`."""
    file, copy = Path("export.json"), "copy.sqlite"
    latest, parsed = store.history(_NAME, history.rounds - 2), cache(lambda: _load(file))
    yield shell.case(
        "reputation export",
        f"{file} --store {_FILE}",
        lambda _: len(parsed()["entries"]) == history.rounds,
        Peer("`json.dumps` of the export", lambda: json.dumps(parsed())),
    )
    with closing(SqliteStore(copy)) as other:
        yield shell.case(
            "reputation import",
            f"{file} --store {copy}",
            lambda _: other.history(_NAME, history.rounds - 2) == latest,
            Peer("`json.loads` of the export", partial(_load, file)),
        )
        lost = Position("another", history.rounds + 1)
        read_checked(other, _NAME, lost, lambda: other.read(_NAME, []))
        yield shell.case("reputation accept", f"--store {copy}", lambda o: "resumes" in o, floor)


def _load(file: Path) -> Any:
    return json.loads(file.read_bytes())


def _actions(store: Store, remote: RemoteStore, shell: Shell, empty_call: Peer) -> Iterator[Case]:
    why = {"operator": "me", "reason": "A benchmark."}
    with closing(sqlite3.connect("floor.sqlite", isolation_level=None)) as db:
        db.execute("CREATE TABLE actions (kind TEXT)")
        commit = Peer("a commit in SQLite", partial(db.execute, "INSERT INTO actions VALUES ('')"))
        for kind, field, value in (
            ("ban", "banned", True),
            ("pardon", "banned", False),
            ("vouch", "vouched", True),
        ):

            def done(site: str, _: object, field: str = field, value: bool = value) -> bool:
                return getattr(store.read(_NAME, [site]).client(site), field) == value

            rest = f"site-1 --reason Timing --store {_FILE}"
            yield shell.case(kind, rest, partial(done, "site-1"), commit)
            call = partial(getattr(admin, kind), store, _NAME, "site-2", **why)
            yield Case(f"`admin.{kind}`", call, partial(done, "site-2"), commit, once=True)
            call = partial(getattr(remote, kind), _NAME, "site-3", **why)
            yield Case(f"`{kind}` over gRPC", call, partial(done, "site-3"), empty_call, once=True)
