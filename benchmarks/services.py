"""A detector and an aggregator as `fedwarden serve` runs them, and workers that do no training."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.measuring import require
from benchmarks.ports import free_address
from fedwarden.config.tls import TLS
from fedwarden.tensors import Arrays
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.wire.progress import Status, StatusClient
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_serving import Role
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.processes import ServiceProcess
from fedwarden_worker.session import Session

ROOT = Path(__file__).parent.parent
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
_PATIENCE_SECONDS = 1800.0


class Site(Session):
    """A worker's real calls, on a connection of its own."""

    def task(self) -> str:
        while (order := self.await_task()).instruction != pb.INSTRUCTION_TRAIN:
            pass
        return order.task_id

    def upload(self, task_id: str, arrays: Arrays) -> None:
        require(self.submit(task_id, arrays, 100), "An update was not stored.")


class Services(ExitStack):
    """Default settings, but for a few rounds that begin when `workers` have joined."""

    def __init__(
        self,
        initial: Arrays,
        workers: int,
        *,
        federation: dict[str, Any] | None = None,
        tls: bool = False,
        parent: str | None = None,
        rounds: int = 1,
        settings: dict[str, Any] | None = None,
        aggregator: dict[str, Any] | None = None,
    ) -> None:
        """`settings` go to both services."""
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        self._authority = None
        if tls:
            yesterday = datetime.now(UTC) - timedelta(1)
            self._authority = CertificateAuthority.create(self._folder, now=yesterday, days=9)
        self.address, self.detector = free_address(), free_address()
        save_model(self._folder / "initial.safetensors", Model(initial))
        self._tables: dict[str, dict[str, Any]] = {
            "reputation": {"sqlite_path": "reputation.sqlite"},
            "detector": {"listen": self.detector, "spool_dir": "spool"},
            "detector.federations.default": {"policy": "hardened", **(federation or {})},
            "aggregator": {
                "listen": self.address,
                "detector": self.detector,
                "state_dir": "state",
                "initial_model": "initial.safetensors",
                "min_clients": workers,
                "quorum": min(workers, 3),
                "rounds": rounds,
                "deadline_seconds": _PATIENCE_SECONDS,
                "absent_seconds": _PATIENCE_SECONDS,
                **(aggregator or {}),
            },
        }
        for name in "detector", "aggregator":
            self._tables[name] |= settings or {}
        self.processes: dict[str, psutil.Process] = {}

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.callback(self.close)
            self._start()
            undo.pop_all()
        return self

    def _start(self) -> None:
        names, config = ("detector", "aggregator"), self._folder / "fedwarden.toml"
        identity = self._identity("service", Role.SERVICE)
        if identity:
            self._tables |= {f"{name}.tls": vars(identity) for name in names}
        with config.open("w") as file:
            for name, table in self._tables.items():
                print(f"[{name}]", file=file)
                for key, value in table.items():
                    print(f"{key} = {json.dumps(value, default=str)}", file=file)
        started = []
        for name in names:
            log, env = self._folder / f"{name}.log", {"PYTHONPATH": PYTHONPATH}
            started.append(service := ServiceProcess(name, "--config", config, log=log, env=env))
            self.callback(service.stop, signal.SIGKILL)
            self.processes[name] = psutil.Process(service.process.pid)
        for service in started:
            service.wait_ready(_PATIENCE_SECONDS, identity)
        client = StatusClient(self.address, identity, _PATIENCE_SECONDS)
        self._status = self.enter_context(closing(client))

    def _identity(self, name: str, role: Role) -> TLS | None:
        return self._authority and self._authority.issue(
            self._folder / name, name, role, None, now=datetime.now(UTC), days=1
        )

    def join(self, number: int) -> Site:
        name = f"worker-{number}"
        site = Site(self.address, name, self._identity(name, Role.WORKER), _PATIENCE_SECONDS)
        self.callback(site.stop)
        site.join(None, [])
        return site

    def wait_for(self, condition: Callable[[Status], object], pause: float = 0.2) -> Status:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition(status := self._status.read()):
            require(time.monotonic() < deadline, f"The round is stuck: {status}")
            time.sleep(pause)
        return status

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds_of, self.processes.values()))


def cpu_seconds_of(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)
