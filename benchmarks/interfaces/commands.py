"""Which commands are timed, and how one is run."""

import io
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.measuring import require
from fedwarden_cli.__main__ import main

TIMED = frozenset(
    {
        *("init", "split", "check", "invite", "join", "sent", "cohorts", "card", "scan"),
        *("status", "clients", "explain", "history", "report", "ban", "pardon", "vouch"),
        *("reputation export", "reputation import", "reputation accept", "export", "rollback"),
        *("certs ca", "certs issue", "certs revoke", "certs sealing-key"),
        *("waffle train", "waffle embed", "demo files", "bench"),
    }
)
"""The row fails unless it has timed exactly these."""

LONG_RUNNING = {
    **dict.fromkeys(("serve aggregator", "serve detector", "serve all", "worker"), "round"),
    **dict.fromkeys(("demo", "demo site", "rehearse"), "round"),
    "serve reputation": "interfaces",
    "dashboard": "interfaces",
}
"""The other commands, each with the row that times the work which it repeats."""

_ANSWERS = (0, 3)
"""Exit codes. With 3 a command has worked, and its answer needs attention."""
_OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def in_new_process(arguments: list[str], program: str = "fedwarden") -> str:
    command = [Path(sys.executable).with_name(program), *arguments]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | _OFFLINE)
    require(run.returncode in _ANSWERS, f"{program} {arguments}: {run.stdout}{run.stderr}")
    return run.stdout


def in_this_process(arguments: list[str]) -> str:
    out, errors = io.StringIO(), io.StringIO()
    logs, on_term = structlog.get_config(), signal.getsignal(signal.SIGTERM)
    try:
        with redirect_stdout(out), redirect_stderr(errors):
            main(arguments)
    except SystemExit as stop:
        require(stop.code in _ANSWERS, f"{arguments}: {out.getvalue()}{errors.getvalue()}")
    finally:
        structlog.configure(**logs)
        signal.signal(signal.SIGTERM, on_term)
    return out.getvalue()


START_UP = Peer("`flwr --help`", partial(in_new_process, ["--help"], "flwr"))


@dataclass(frozen=True)
class Shell:
    """Makes the cases of commands.

    On a small input a command is mostly its start-up, so it gets a new process, beside Flower's
    command. On a large one it runs in this process, beside a bare read of its input.
    """

    new_process: bool

    def case(self, name: str, rest: str, right: Callable[[str], Any], floor: Peer) -> Case:
        """`right` gets the command's output."""
        run, peer = (in_new_process, START_UP) if self.new_process else (in_this_process, floor)
        work = partial(run, shlex.split(f"{name} {rest}"))
        return Case(f"`fedwarden {name}`", work, right, peer, once=True, command=name)


def prepare(line: str) -> str:
    """Run a command without timing it."""
    return in_this_process(shlex.split(line))
