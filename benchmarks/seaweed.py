"""A real S3 server, SeaweedFS, on loopback. The tests use it too."""

import http.client
import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from benchmarks.measuring import require
from benchmarks.ports import free_address
from fedwarden.cluster.bucket import Bucket, StorageError
from fedwarden.cluster.settings import StorageSettings

KEY = {"access_key_id": "tests", "secret_access_key": "not-a-real-secret"}
BUCKET = "rounds"


class Seaweed:
    """Keeps its objects in `folder`. `start` after `stop` reuses the ports and the data.

    For its first 15 seconds, it makes writes of more than 256 kB wait.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._ports = {
            f"{part}.port{kind}": int(free_address().rpartition(":")[2])
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }

    def table(self, **changes: Any) -> dict[str, Any]:
        """A `storage` table, with a prefix that nobody else has."""
        place = {"endpoint": f"http://127.0.0.1:{self._ports['s3.port']}", "bucket": BUCKET}
        return {**place, "prefix": secrets.token_hex(4), **KEY, **changes}

    def bucket(self, federation: str = "default", **changes: Any) -> Bucket:
        return StorageSettings(**self.table(**changes)).of(federation)

    def start(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        key = {"accessKey": KEY["access_key_id"], "secretKey": KEY["secret_access_key"]}
        user = {"name": "tests", "credentials": [key], "actions": ["Admin", "Read", "Write"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
        }
        command = ["weed", "server", *(f"-{key}={value}" for key, value in options.items())]
        log, deadline = self._folder / "weed.log", time.monotonic() + 120
        with log.open("w") as output:
            env = os.environ | {"GOMEMLIMIT": "1500MiB"}  # Its collector would let it reach 5 GB.
            self.process = subprocess.Popen(
                command, cwd=self._folder, env=env, stdout=output, stderr=output
            )
        while not self._stores():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                require(False, f"SeaweedFS did not start: {log.read_text()[-2000:]}")
            time.sleep(0.1)
        return self

    def _stores(self) -> bool:
        filer = http.client.HTTPConnection("127.0.0.1", self._ports["filer.port"], timeout=30)
        with suppress(OSError, StorageError), closing(filer):
            filer.request("POST", f"/buckets/{BUCKET}/")
            filer.getresponse().read()
            self.bucket().write("probe", b"probe")
            return True
        return False

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """It accepts connections, and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
