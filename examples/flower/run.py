"""Runs the app on a SuperLink and eight SuperNodes on loopback. Arguments go to `flwr run`."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

NODES = 8


@contextmanager
def federation(folder, nodes=NODES):
    """Yield the environment in which `flwr` finds the federation. Its logs go to `folder`."""
    link, *ports = free_ports(1 + nodes)
    (folder / "config.toml").write_text(
        '[superlink]\ndefault = "loopback"\n'
        f'[superlink.loopback]\naddress = "127.0.0.1:{link}"\ninsecure = true\n'
    )
    env = os.environ | {
        "FLWR_HOME": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
    }
    with ExitStack() as stack:
        processes = []
        stack.callback(stop, processes)

        def start(name, program, port, *arguments):
            command = [program, "--insecure", "--host=127.0.0.1", f"--port={port}", *arguments]
            with (folder / f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    command, env=env, stdout=log, stderr=log, start_new_session=True
                )
            processes.append(process)
            return process

        superlink = start("superlink", "flower-superlink", link)
        while not listening(link):
            if superlink.poll() is not None:
                sys.exit((folder / "superlink.log").read_text())
            time.sleep(0.2)
        for index, port in enumerate(ports):
            options = f"--superlink=127.0.0.1:{link}", f"--node-config=partition-id={index}"
            start(f"node-{index}", "flower-supernode", port, *options)
        yield env


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(processes):
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + 10
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, federation(Path(home)) as environment:
        run = ["flwr", "run", str(Path(__file__).parent), "--stream", *sys.argv[1:]]
        sys.exit(subprocess.run(run, env=environment).returncode)
