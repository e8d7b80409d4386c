"""The row `interfaces`: each part at each of its sizes, in an empty folder."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager, redirect_stdout
from io import StringIO
from typing import Any

import structlog

from benchmarks.interfaces import histories, images, inputless, networks, rounds, tables
from benchmarks.interfaces.cases import Case
from benchmarks.interfaces.commands import TIMED, Shell
from benchmarks.interfaces.histories import History
from benchmarks.interfaces.images import Images
from benchmarks.interfaces.networks import Network
from benchmarks.interfaces.tables import Table
from benchmarks.interfaces.updates import Round
from benchmarks.measuring import TINY, Line, Scale, require

Part = Callable[[Any, Shell], Iterator[Case]]

SIZES: Mapping[Part, Sequence[object]] = {
    rounds.cases: (Round(5, 6, 2000), Round(16, 3000, 256), Round(300, 20, 2500)),
    networks.cases: (Network(2), Network(500)),
    histories.cases: (History(10, 5), History(2000, 20), History(50, 500)),
    tables.cases: (Table(300, 5), Table(400, 1000), Table(100_000, 10)),
    images.cases: (Images(100, 16, 2), Images(2000, 64, 100)),
    inputless.cases: ("no input",),
}
"""The small input, and then the large ones."""


def interfaces(scale: Scale) -> Iterator[Line]:
    commands: set[str] = set()
    for part, (small, *large) in SIZES.items():
        # At full size this only loads the modules and compiles the kernels.
        lines = measure(part, small, Shell(new_process=False), commands)
        if scale.model == TINY.model:
            yield from lines
            continue
        yield from measure(part, small, Shell(new_process=True), commands)
        for size in large:
            yield from measure(part, size, Shell(new_process=False), commands)
    require(commands == TIMED, f"TIMED is wrong about {commands ^ TIMED}.")


def measure(part: Part, size: Any, shell: Shell, commands: set[str]) -> list[Line]:
    """The part's lines at one size. It adds the commands that it times to `commands`."""
    lines = []
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        _quiet(),
        closing(part(size, shell)) as cases,
    ):
        for case in cases:
            lines.append(case.line(size))
            commands.update(filter(None, [case.command]))
    return lines


@contextmanager
def _quiet() -> Iterator[None]:
    """The services, the sites and both frameworks would write into the table."""
    logs = structlog.get_config()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    logging.disable(logging.ERROR)
    try:
        with redirect_stdout(StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        structlog.configure(**logs)
