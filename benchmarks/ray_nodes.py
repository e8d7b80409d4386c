"""A real Ray cluster on loopback: a head that does no work, and nodes of one core each.

The tests use it too. A child process owns the nodes, and adds one for each line of its input.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.measuring import MIB, require
from benchmarks.ports import free_address
from benchmarks.services import PYTHONPATH

STORE_BYTES = 80 * MIB
_QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, it keeps Ray on 127.0.0.1.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Or else it reports that reports are off.
    "TPU_VISIBLE_CHIPS": "",  # Or else it asks Google's metadata address about a likely TPU.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_open_telemetry": "0",
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # With it, a client's server at times dies as it starts.
}
_SYSTEM = {
    "worker_niceness": 0,  # Or else any other work on this machine starves the tasks.
    # A node's death is noticed in two seconds.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


class RayNodes:
    """`start` after `stop` gives a new cluster at the same address."""

    def __init__(self, count: int = 2) -> None:
        self.address, self._count = free_address(), count
        self.nodes: list[psutil.Process] = []
        """Each node's raylet, whose descendants are the rest of that node."""

    def start(self) -> Self:
        # A socket's path has little room, so this lies in the system's own temporary folder.
        self._home = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
        home = self._home.name
        # Without this file, the head asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": PYTHONPATH}
        with Path(home, "log").open("w") as log:
            self._owner = subprocess.Popen(
                [sys.executable, "-m", __name__, self.address.rpartition(":")[2]],
                env={**os.environ, **_QUIET, **own},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        for _ in range(self._count):
            self.add()
        return self

    def add(self) -> None:
        assert self._owner.stdin is not None
        assert self._owner.stdout is not None
        print(file=self._owner.stdin, flush=True)
        pid = self._owner.stdout.readline().strip()
        require(pid.isdecimal(), f"Ray did not start: {Path(self._home.name, 'log').read_text()}")
        self.nodes.append(psutil.Process(int(pid)))

    def processes(self) -> list[psutil.Process]:
        """Those of the head and of the nodes."""
        return family(psutil.Process(self._owner.pid))

    def kill(self, node: psutil.Process) -> None:
        """As when its machine loses power."""
        self.nodes.remove(node)
        _kill(node)

    def stop(self) -> None:
        _kill(psutil.Process(self._owner.pid))
        self.nodes.clear()
        with self._owner, self._home:
            pass

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _kill(process: psutil.Process) -> None:
    for each in family(process):
        with suppress(psutil.NoSuchProcess):
            each.kill()


def _own_nodes(port: int) -> None:
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    every = {"node_ip_address": "127.0.0.1", "object_store_memory": STORE_BYTES}
    cluster.add_node(
        num_cpus=0,
        include_dashboard=False,
        no_monitor=True,
        include_log_monitor=False,
        ray_client_server_port=port,
        _system_config=_SYSTEM,
        **every,
    )
    for _ in sys.stdin:
        node = cluster.add_node(num_cpus=1, **every)
        print(node.all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    _own_nodes(int(sys.argv[1]))
