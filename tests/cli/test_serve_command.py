"""`fedwarden serve` as a process, and the frame around every command."""

import json
import signal
import subprocess
import sys

import pytest

from fedwarden import InputError, Mode, RemoteGuard
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_cli.__main__ import COMMANDS
from fedwarden_serving.processes import ServiceProcess
from fedwarden_worker import Worker
from support.commands import fedwarden
from support.deployment import write_config
from support.detector import small_round
from support.federation import INITIAL, honest, in_background
from support.metrics import scrape

ANY_PORT = ("--listen", "127.0.0.1:0")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without(folder, *packages):
    """The variables of a process that lacks these packages."""
    (folder := folder / "hidden").mkdir()
    for name in packages:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return {"PYTHONPATH": str(folder)}


def test_one_command_with_the_serving_extra_is_a_detector_that_survives_a_kill(tmp_path):
    env, rounds = without(tmp_path, "torch", "scipy", "kymatio", "PIL", "redis", "safetensors"), []
    for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)):
        service = ServiceProcess("detector", *ANY_PORT, log=tmp_path / "log", env=env)
        with service, RemoteGuard(service.wait_ready(), "any name") as guard:
            ruling = guard.judge(*small_round("a", "\x1b[2Jb", "c"))
            rounds.append((ruling.round, ruling.mode))
            assert service.stop(how) == status
    assert rounds == [(1, Mode.UPDATES_ONLY), (2, Mode.UPDATES_ONLY)]
    events = [json.loads(line)["event"] for line in (tmp_path / "log").read_text().splitlines()]
    assert (events.count("reviewed"), events[-1]) == (2, "stopped")


def test_a_model_without_torch_names_the_extra(tmp_path):
    write_config(tmp_path / "fedwarden.toml", {"detector.federations.f": {"model": "m.py:net"}})
    env = without(tmp_path, "torch")
    with ServiceProcess("detector", *ANY_PORT, log=tmp_path / "log", env=env) as service:
        assert service.process.wait(120) == 1
    assert "[detector] extra" in (tmp_path / "log").read_text().splitlines()[-1]


def test_serve_all_reads_the_file_in_its_folder_and_trains_without_torch(tmp_path):
    save_model(tmp_path / "initial", Model(INITIAL))
    sections = {
        "aggregator": {"initial_model": "initial", "rounds": 2},
        "detector": {"listen": "127.0.0.1:0"},
        "reputation": {"listen": "127.0.0.1:0", "metrics_listen": "127.0.0.1:0"},
    }
    write_config(tmp_path / "fedwarden.toml", sections)
    env = without(tmp_path, "torch", "scipy", "kymatio", "PIL")
    with ServiceProcess("all", *ANY_PORT, log=tmp_path / "log", env=env) as service:
        address = service.wait_ready()
        for run in [in_background(Worker(address, honest, client_id=n).run) for n in "abc"]:
            run.result(120)
        events = map(json.loads, (tmp_path / "log").read_text().splitlines())
        total = scrape(next(event["metrics"] for event in events if event.get("metrics")))
        assert service.stop() == 0
    assert total("fedwarden_verdicts_total") == 6
    for rpc in (
        "AggregatorService/Join",
        "DetectorService/ReviewAndRepair",
        "ReputationService/Commit",
    ):
        assert total("fedwarden_rpc_calls_total", rpc=rpc, code="OK") >= 2


def test_help_lists_every_command_and_loads_no_server_and_no_torch():
    code = "from fedwarden_cli.__main__ import *; main(['--help']); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    *page, modules = result.stdout.splitlines()
    assert set(COMMANDS) <= {line.split()[0] for line in page if line}
    assert not {"torch", "scipy", "pydantic", "fedwarden_serving"} & set(modules.split())


def test_an_unknown_command_is_wrong_usage():
    result = fedwarden("serv")
    assert (result.code, "choose from" in result.error) == (2, True)


def test_an_error_cannot_write_to_the_terminal():
    assert r"\x1b[2J" in fedwarden("certs issue worker a --dir", "\x1b[2J\nx").refusal


@pytest.mark.parametrize("address", ["detector", "http://detector:1", "detector:port", ":1"])
def test_a_malformed_address_is_refused_before_any_call(address):
    with pytest.raises(InputError, match="host:port"):
        RemoteGuard(address)
