"""Running the examples as a user would, against a detector process."""

import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fedwarden.stores.remote import RemoteStore
from fedwarden_serving.processes import ServiceProcess

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@contextmanager
def example_detector(folder, **variables):
    """Yields the address of the examples' detector, whose reputations are in `folder`."""
    config = "--config", EXAMPLES / "detector/fedwarden.toml", "--listen", "127.0.0.1:0"
    env = {"FEDWARDEN_REPUTATION__SQLITE_PATH": str(folder / "reputation.sqlite")} | variables
    with ServiceProcess("detector", *config, log=folder / "detector.log", env=env) as process:
        yield process.wait_ready(300)


def rulings(address, federation):
    with closing(RemoteStore(address)) as store:
        return [entry.event for entry in store.history(federation)]


def rejected(ruling):
    return {name for name, verdict in ruling.verdicts.items() if not verdict.accepted}


def run(*command, timeout=500, **options):
    """The output of a command that must succeed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output[-8000:]
    return output


def accuracy(output):
    found = re.findall(r"Test accuracy: ([\d.]+)", output)
    assert found, output[-8000:]
    return float(found[-1])
