"""A rehearsal's child processes. Each ends when its input closes, and so when its parent dies."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from fedwarden.config.settings import read_tables
from fedwarden.errors import UnavailableError
from fedwarden_serving.processes import ServiceProcess

_ANY_PORT = "127.0.0.1:0"
_FRUGAL = {
    # With more threads, the processes would only take the cores from each other.
    "OMP_NUM_THREADS": "1",
    # By default each thread has heaps of its own, and keeps what it has once used.
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class Processes:
    """Whatever it starts stops, last first, when `stack` closes."""

    def __init__(self, config: Path, logs: Path, stack: ExitStack) -> None:
        self._config, self._logs, self._stack = config, logs, stack
        self._services: list[ServiceProcess] = []
        self._sites: subprocess.Popen[bytes] | None = None
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedwarden-"))
        self._failure_file = Path(scratch, "failure")
        self._env = _FRUGAL | os.environ
        logs.mkdir(exist_ok=True)

    def start_service(self, name: str, *arguments: str, **settings: object) -> ServiceProcess:
        """`settings` override keys of the service's section. Every port is a free one."""
        section = read_tables(self._config).get(name, {})
        for key in ("health_listen", "metrics_listen"):
            if key in section or os.environ.get(_variable(name, key)):
                settings[key] = _ANY_PORT
        settings |= {"listen": _ANY_PORT, "stop_seconds": 0}
        env = self._env | {_variable(name, key): str(value) for key, value in settings.items()}
        log = self._logs / f"{name}.log"
        service = ServiceProcess(name, f"--config={self._config}", *arguments, log=log, env=env)
        self._services.append(self._stack.enter_context(service))
        return service

    def start_sites(self, aggregator: str, sites: Mapping[str, Path]) -> None:
        module = "fedwarden_cli.rehearsal.site_threads"
        with (self._logs / "sites.log").open("ab") as log:
            self._sites = process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, self._config, self._failure_file],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self._env,
                start_new_session=True,
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        order = {"aggregator": aggregator, "sites": {k: str(v) for k, v in sites.items()}}
        assert process.stdin
        with suppress(BrokenPipeError):  # `sites_finished` says why.
            process.stdin.write(f"{json.dumps(order)}\n".encode())

    def sites_finished(self) -> bool:
        """It raises the error of any site or service that has failed."""
        for service in self._services:
            if (status := service.process.poll()) is not None:
                raise _stopped(f"The {service.name}", status, service.log)
        status = self._sites.poll() if self._sites else None
        if status and self._failure_file.exists():
            raise UnavailableError(self._failure_file.read_text(encoding="utf-8"))
        if status:
            raise _stopped("The sites' process", status, self._logs / "sites.log")
        return status == 0


def _variable(section: str, key: str) -> str:
    return f"FEDWARDEN_{section}__{key}".upper()


def _stopped(who: str, status: int, log: Path) -> UnavailableError:
    if status < 0:
        return UnavailableError(f"{who} was killed by signal {-status}. Its log is {log}.")
    last = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return UnavailableError(f"{who} stopped; {log} ends: {last}")
