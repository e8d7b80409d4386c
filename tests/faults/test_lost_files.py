"""Each stored file is damaged, deleted, rolled back or swapped in turn, after a kill.

The run then ends as an undisturbed one, or stops with advice, which the test follows.
"""

import re
import shlex
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from fedwarden.errors import FormatError
from fedwarden.wire.progress import Phase
from support.commands import fedwarden
from support.federation import InProcess
from support.tensors import assert_same

SETTINGS = {"rounds": 5, "quorum": 2, "server_optimizer": "momentum"}
BACKUP, STORE = "backup.json", "reputation.sqlite"


@dataclass
class Copies:
    """A federation's folder after round 1, in round 4 with one update in, and another run's."""

    older: Path
    latest: Path
    other: Path
    model: dict
    records: dict


def run_and_copy(root, **settings):
    def copy(name):
        """The files as a kill would leave them, while nothing is written."""
        return shutil.copytree(federation.folder, root / name)

    def play():
        for site in sites:
            assert site.play()

    with InProcess(root / "live", **SETTINGS, **settings) as federation:
        sites = federation.sites("ab")
        play()
        federation.wait_for_round(1)
        sites[0].await_order()
        federation.stop_aggregator()  # Which empties the log into the journal.
        older = copy("older")
        federation.start_aggregator()
        federation.ban("intruder")
        play(), play()
        assert sites[0].play()
        address = ("--address", federation.detector_address)
        assert fedwarden("reputation export", federation.folder / BACKUP, *address).code == 0
        latest = copy("latest")
        assert sites[1].play()
        play()
        federation.wait_for_round(5)
        return older, latest, federation.checkpoint(5), federation.records()


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    older, latest, model, records = run_and_copy(tmp_path_factory.mktemp("run"))
    _, other, *_ = run_and_copy(tmp_path_factory.mktemp("other"), seed=1)
    return Copies(older, latest, other, model, records)


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def put(source, path):
    delete(path)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, path)


def spoil(path):
    """A third of the file turns to other bytes."""
    content = path.read_bytes()
    third = len(content) // 3
    path.write_bytes(content[:third] + b"\xa5" * third + content[2 * third :])


FAULTS = {
    "damaged": lambda path, older, other: spoil(path),
    "emptied": lambda path, older, other: path.write_bytes(b""),
    "deleted": lambda path, older, other: delete(path),
    "older": lambda path, older, other: put(older, path),
    "swapped": lambda path, older, other: put(other, path),
}
FILE = " ".join(FAULTS)
CASES = [
    # What is hit, by which faults, and the commands that are advised in turn.
    ("state/checkpoints/000003.safetensors", FILE, ["rollback 2"]),
    ("state/checkpoints/000002.safetensors", FILE, []),
    ("state/checkpoints/000000.safetensors", "damaged deleted", []),
    ("state/optimizer/000003.safetensors", FILE, ["rollback 2"]),
    ("state/optimizer/000002.safetensors", "damaged deleted", []),
    ("state/journal.sqlite-wal", "damaged emptied deleted", ["rollback"]),
    ("state/journal.sqlite-shm", "damaged deleted", []),
    ("state/journal.sqlite*", FILE, ["rollback 3"]),
    ("state/updates/*", FILE, []),
    ("state/lock", "deleted", []),
    ("state/store.json", "damaged emptied", ["delete"]),
    ("state/store.json", "deleted older", []),
    ("state/store.json", "swapped", ["reputation import", "reputation accept"]),
    ("state/checkpoints", "older", ["rollback 1"]),
    ("state/optimizer", "older", ["rollback 1"]),
    ("state", "older", ["rollback 1"]),
    ("state", "deleted", ["rollback 0"]),
    (STORE, "damaged", ["move", "reputation import"]),
    (STORE, "emptied deleted older swapped", ["reputation import"]),
]


def strike(fault, pattern, folder, copies):
    """The first match suffers the fault, and the others, such as a journal's log, are gone."""
    path, *others = sorted(folder.glob(pattern))
    for each in others:
        each.unlink()

    def counterpart(root):
        # An older copy may lack the file. Then the newest of its kind takes its place.
        same = root / path.relative_to(folder)
        return same if same.exists() else max(same.parent.glob("*"), default=None)

    older, other = counterpart(copies.older), counterpart(copies.other)
    FAULTS[fault](path, older or other, other)


class Operator:
    """Starts the services, and does what each message says."""

    def __init__(self, federation):
        self.federation, self.done = federation, []

    def start(self, service):
        try:
            service()
        except FormatError as error:
            self.follow(str(error))
            service()

    def follow(self, message):
        federation, commands = self.federation, re.findall("`fedwarden (.*?)`", message)
        if found := re.search(r"The bookmark (\S+) is damaged\. Delete it", message):
            Path(found[1]).unlink()
            self.done.append("delete")
        elif found := re.search(r"file '(\S+)' is damaged.*move it away", message):
            Path(found[1]).rename(federation.folder / "away")
            self.done.append("move")
            self.follow(message[found.end() :])
        elif commands[0].startswith("rollback"):
            federation.stop_aggregator()
            assert fedwarden(commands[0], "--state-dir", federation.state_dir).code == 0
            self.done.append(commands[0])
        else:
            command = commands["reputation import" in self.done]
            line = command.replace("FILE", shlex.quote(str(federation.folder / BACKUP)))
            result = fedwarden(line, "--address", federation.detector_address)
            assert result.code == 0
            self.done.append(" ".join(command.split()[:2]))
            if "Rounds hold" in result.out:
                self.follow(result.out)

    def finish(self):
        federation = self.federation
        self.start(federation.start_detector)
        self.start(federation.start_aggregator)
        runs = [federation.run_worker(name)[1] for name in "ab"]
        # A new journal knows no worker, so the quorum is out of reach until both have joined.
        advice = re.compile("`fedwarden (?!pardon)")
        status = federation.wait_for(
            lambda status: status.phase is Phase.FINISHED or advice.search(status.problem)
        )
        if status.problem:
            self.follow(status.problem)
            if self.done[-1].startswith("rollback"):
                federation.start_aggregator()
        return [run.result(120) for run in runs]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "fault", "advice"),
    [
        pytest.param(pattern, fault, advice, id=f"{pattern} {fault}")
        for pattern, faults, advice in CASES
        for fault in faults.split()
    ],
)
def test_the_run_ends_undisturbed_or_with_advice_that_works(
    tmp_path, copies, pattern, fault, advice
):
    folder = shutil.copytree(copies.latest, tmp_path / "federation")
    strike(fault, pattern, folder, copies)
    with closing(InProcess(folder, **SETTINGS)) as federation:
        operator = Operator(federation)
        for model in operator.finish():
            assert_same(model, copies.model)
        records = federation.records()
    assert len(operator.done) == len(advice)
    assert all(map(str.startswith, operator.done, advice)), operator.done
    assert records["intruder"].banned
    # Rounds that a rollback undid are reviewed again, and so count twice.
    if not any(command.startswith("rollback") for command in operator.done):
        assert records == copies.records
