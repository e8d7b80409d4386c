"""A review that crashes, and a disk with no room for a log or an export."""

import resource
import subprocess
import sys
from contextlib import closing

import pytest
from benchmarks.ports import free_address

from fedwarden import admin
from fedwarden.errors import UnavailableError
from fedwarden.stores import SqliteStore
from fedwarden_serving.processes import ServiceProcess
from support.commands import fedwarden
from support.federation import Federation, InProcess

REVIEW = "fedwarden.review.reviewer.RoundReview.judge"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "error"),
    [
        (REVIEW, ZeroDivisionError("a surprise")),
        (REVIEW, StopIteration("a surprise")),
        (REVIEW, SystemExit("a surprise")),
        (REVIEW, UnavailableError("a surprise")),
        ("fedwarden_aggregator.merging.aggregate", MemoryError("a surprise")),
        ("fedwarden_aggregator.merging.aggregate", StopIteration("a surprise")),
    ],
    ids=lambda value: value.rpartition(".")[2] if isinstance(value, str) else type(value).__name__,
)
def test_a_review_that_raises_is_a_hold_that_names_the_cause(tmp_path, monkeypatch, place, error):
    def fail(*_, **__):
        raise error

    with InProcess(tmp_path, quorum=1) as federation:
        with monkeypatch.context() as patch:
            patch.setattr(place, fail)
            assert federation.site("a").play()
            problem = federation.wait_for(lambda status: "a surprise" in status.problem).problem
            where = ("--aggregator", federation.address, "--address", federation.detector_address)
            assert (status := fedwarden("status --json", *where)).code == 3
            assert "a surprise" in status.json["problems"][0]
        if not isinstance(error, UnavailableError):
            assert type(error).__name__ in problem
            assert "`fedwarden rollback 0`" in problem
        federation.wait_for(lambda status: status.finished_rounds and not status.problem)
        assert len(federation.rulings()) == 1


@pytest.mark.slow
def test_the_services_go_on_when_their_log_cannot_grow(tmp_path):
    (log := tmp_path / "log").write_bytes(b"\n" * 2**22)
    with Federation(tmp_path) as federation:
        settings = {
            "AGGREGATOR__STATE_DIR": federation.state_dir,
            "AGGREGATOR__INITIAL_MODEL": federation.initial_model,
            "AGGREGATOR__QUORUM": 1,
            "AGGREGATOR__ROUNDS": 2,
            "DETECTOR__LISTEN": federation.detector_address,
            "REPUTATION__LISTEN": free_address(),
            "REPUTATION__SQLITE_PATH": tmp_path / "store.sqlite",
        }
        env = {f"FEDWARDEN_{key}": str(value) for key, value in settings.items()}
        env["PYTHONUNBUFFERED"] = ""  # As by default, text that was not written stays in a buffer.
        with ServiceProcess("all", "--listen", federation.address, log=log, env=env) as service:
            service.wait_ready()
            limit = (2**22, resource.RLIM_INFINITY)
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, limit)
            federation.run_worker("a")[1].result(120)
            assert federation.status().finished_rounds == 2
            assert "round_finished" not in log.read_text()
            assert service.stop() == 0


def test_an_export_onto_a_full_disk_names_the_file_and_keeps_the_last_one(tmp_path):
    with closing(SqliteStore(file := tmp_path / "store.sqlite")) as store:
        admin.ban(store, "default", "a", operator="Zoë", reason="A test.")
    (backup := tmp_path / "backup.json").write_text("the last backup")
    program = (
        "import resource; from fedwarden_cli.__main__ import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); main()"
    )
    command = [sys.executable, "-Bc", program, "reputation", "export", backup, "--store", file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"File too large: '{backup}'" in done.stderr
    assert backup.read_text() == "the last backup"
    assert sorted(tmp_path.iterdir()) == [backup, file]
