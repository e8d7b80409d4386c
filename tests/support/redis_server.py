"""A real Redis server on loopback."""

import signal
import subprocess

from benchmarks.ports import free_address

from support.waiting import wait_until


class RedisServer:
    """Keeps an append-only file in `folder`. `start` after `stop` reuses the port and the data."""

    def __init__(self, folder, *options, tls=False):
        self.folder = folder
        self.port = int(free_address().rpartition(":")[2])
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self.port}/0"
        ports = ["--port", 0, "--tls-port", self.port] if tls else ["--port", self.port]
        self.command = [
            *("redis-server", "--bind", "127.0.0.1", *ports, "--dir", folder, "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always", *options),
        ]
        self.process = None

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "redis.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(list(map(str, self.command)), stdout=output)

        def accepts():
            assert self.process.poll() is None, log.read_text()
            return "ready to accept connections" in log.read_text().lower()

        wait_until(accepts)
        return self

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
