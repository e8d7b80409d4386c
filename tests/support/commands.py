"""Running the `fedwarden` command in the test's own process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import structlog
from structlog.testing import capture_logs

from fedwarden_cli.__main__ import main


class Result(NamedTuple):
    code: int
    out: str
    error: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def refusal(self):
        """The message of an expected error, which is one line and nothing else."""
        assert (self.code, self.out, self.error.count("\n")) == (1, "", 1), self
        return self.error.removeprefix("error: ").rstrip()


def fedwarden(line, *more):
    """`line` is split as a shell would; `more` are arguments as they are."""
    out, error, code = io.StringIO(), io.StringIO(), 0
    logging = structlog.get_config()
    # Servers on other threads would otherwise log into the command's output.
    with capture_logs(), redirect_stdout(out), redirect_stderr(error):
        try:
            main([*shlex.split(line), *map(str, more)])
        except SystemExit as stop:
            code = stop.code
        finally:  # A service's or a worker's command sets up logging for the whole process.
            structlog.configure(**logging)
    return Result(code, out.getvalue(), error.getvalue())
