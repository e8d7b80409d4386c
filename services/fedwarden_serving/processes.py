"""Running `fedwarden serve` as a child process, for the demo and for tests."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from fedwarden.config.tls import TLS
from fedwarden.errors import UnavailableError
from fedwarden_serving.health import HealthProbe


class ServiceProcess:
    """A service that starts at once, and stops with its `with` block or when its parent dies."""

    def __init__(
        self, name: str, *arguments: str | Path, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.log = name, log
        self._scratch = tempfile.TemporaryDirectory(prefix="fedwarden-")
        self._address_file = Path(self._scratch.name, "address")
        command = [sys.executable, "-m", "fedwarden_cli", "serve", name, *map(str, arguments)]
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*command, "--address-file", str(self._address_file), "--stop-with-stdin"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )

    def wait_listening(self, timeout: float = 120) -> str:
        """The bound address, or an error with the last line of the log."""
        deadline = time.monotonic() + timeout
        while not self._address_file.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UnavailableError(f"The {self.name} did not start; {self.log} ends: {last}")
            time.sleep(0.02)
        return self._address_file.read_text().strip()

    def wait_ready(self, timeout: float = 120, tls: TLS | None = None) -> str:
        """The bound address, once the service and its dependencies are up."""
        probe = HealthProbe(address := self.wait_listening(timeout), tls, timeout)
        try:
            probe()
        finally:
            probe.close()
        return address

    def stop(self, how: signal.Signals = signal.SIGTERM, timeout: float = 60) -> int:
        """Send the signal, and return the exit status. Past the timeout it is killed."""
        self.process.send_signal(how)
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
        with self.process, self._scratch:
            return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def stop_with_stdin() -> None:
    """Send this process SIGTERM when its input closes, as a pipe does when a parent dies."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
