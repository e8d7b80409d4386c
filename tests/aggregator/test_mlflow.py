"""Logging to a real MLflow tracking server."""

import math
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from benchmarks.ports import free_address
from mlflow.tracking import MlflowClient
from mlflow.utils.validation import _validate_metric_name
from structlog.testing import capture_logs

from fedwarden.config import addresses
from fedwarden.errors import InputError
from fedwarden_aggregator import mlflow_logger
from fedwarden_aggregator.mlflow_run import key_part
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import StateFolder
from support.federation import InProcess
from support.study import AUC, OFFSETS, broken, run_study, scorer
from support.waiting import wait_until

pytestmark = pytest.mark.slow

_SERVE = """
import sys
from mlflow.server import app, handlers
handlers.initialize_backend_stores(sys.argv[1], sys.argv[1], sys.argv[2])
app.run("127.0.0.1", int(sys.argv[3]))
"""


@pytest.fixture(autouse=True)
def _quiet_client(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("mlflow"), free_address()
    port = address.rpartition(":")[2]
    command = [sys.executable, "-c", _SERVE, f"sqlite:///{folder}/mlflow.db", folder, port]
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(port))) == 0

    with subprocess.Popen(command, cwd=folder, env=env) as process, ExitStack() as stack:
        stack.callback(process.kill)
        wait_until(listens, 300)
        yield f"http://{address}"


@pytest.fixture
def target(server, request):
    return {"tracking_uri": server, "experiment": request.node.name}


def runs_of(target):
    """Oldest first."""
    client = MlflowClient(target["tracking_uri"])
    experiment = client.get_experiment_by_name(target["experiment"])
    return client.search_runs([experiment.experiment_id])[::-1] if experiment else []


def finished(target, rounds):
    def last():
        return [
            run
            for run in runs_of(target)
            if (run.info.status, run.data.tags.get("fedwarden.last_round"))
            == ("FINISHED", str(rounds))
        ]

    return wait_until(last)[-1]


def curve(target, run, key):
    history = MlflowClient(target["tracking_uri"]).get_metric_history(run.info.run_id, key)
    return sorted((each.step, pytest.approx(each.value)) for each in history)


def test_each_round_is_logged_once_and_a_restart_continues_the_run(tmp_path, target):
    with InProcess(tmp_path, rounds=2, min_clients=5, mlflow=target) as federation:
        others = {"../<b>ü": scorer(0), "nan": broken}
        run_study(federation, **others)
        finished(target, 2)
        federation.stop_aggregator()
        federation.start_aggregator(rounds=4)
        run_study(federation, **others)
        run = finished(target, 4)
    assert len(runs_of(target)) == 1
    rounds = range(1, 5)
    assert curve(target, run, "held_out/auc") == [(n, AUC[n]) for n in rounds]
    assert curve(target, run, "sites/c/held_out/auc") == [
        (n, AUC[n] + OFFSETS["c"]) for n in rounds
    ]
    assert curve(target, run, "training/loss") == [(n, 1 / n) for n in rounds]
    assert curve(target, run, "updates/accepted") == [(n, 5) for n in rounds]
    assert "sites/.2e..2e..2f..3c.b.3e.ü/held_out/auc" in run.data.metrics
    assert all(map(math.isfinite, run.data.metrics.values()))
    assert (run.data.params["rounds"], run.data.tags["latest.rounds"]) == ("2", "4")


def test_a_rollback_ends_the_run_and_starts_one_without_the_undone_rounds(tmp_path, target):
    settings = {"rounds": 3, "mlflow": target | {"site_metrics": False}}
    with InProcess(tmp_path, **settings) as federation:
        run_study(federation)
        finished(target, 3)
        federation.stop_aggregator()
        with StateFolder(federation.state_dir, "default") as state:
            state.roll_back(1)
        federation.start_aggregator(rounds=2)
        run_study(federation)
        run = finished(target, 2)
    assert [each.info.status for each in runs_of(target)] == ["KILLED", "FINISHED"]
    assert curve(target, run, "held_out/auc") == [(1, AUC[1]), (2, AUC[2])]
    assert not [key for key in run.data.metrics if key.startswith("sites/")]


@contextmanager
def never_answering():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def refusing():
    yield free_address()


@pytest.mark.parametrize("broken_server", [never_answering, refusing])
def test_a_broken_server_holds_up_no_round_and_misses_none(
    tmp_path, target, broken_server, monkeypatch
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100000")
    monkeypatch.setattr(mlflow_logger, "_STOP_SECONDS", 0.1)
    with broken_server() as address, capture_logs() as logs:
        lost = target | {"tracking_uri": f"http://user:hunter2@{address}"}
        with InProcess(tmp_path, rounds=3, mlflow=lost) as federation:
            assert run_study(federation).finished_rounds == 3
            if broken_server is refusing:
                wait_until(lambda: [each for each in logs if each["event"] == "mlflow_failed"])
            federation.stop_aggregator()
            federation.start_aggregator(mlflow=target)
            run = finished(target, 3)
    assert curve(target, run, "held_out/auc") == [(n, AUC[n]) for n in (1, 2, 3)]
    assert "hunter2" not in str(logs)


def test_plain_http_to_another_machine_is_refused(tmp_path, target, monkeypatch):
    monkeypatch.setattr(addresses, "stays_local", lambda host: False)
    settings = AggregatorSettings(state_dir=tmp_path, mlflow=target)
    with (
        StateFolder(tmp_path, "default") as state,
        pytest.raises(InputError, match="use https://"),
        mlflow_logger.log_to_mlflow(settings, state.journal),
    ):
        pass
    assert runs_of(target) == []


def test_any_name_makes_a_valid_key_of_its_own():
    names = ["a/b", "a.2f.b", "a b", "..", ".", "é:\n", "x" * 300, "x" * 299 + "y", "%" * 200]
    keys = [f"sites/{key_part(name)}/held_out/{key_part(name)}" for name in names]
    assert len(set(keys)) == len(names)
    for key in keys:
        _validate_metric_name(key)


def test_the_logger_loads_no_torch():
    code = "import sys, fedwarden_aggregator.mlflow_run; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
