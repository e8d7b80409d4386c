"""What `status` and `export` say of a metric: whose it is, and that none matches."""

import pytest

from fedwarden.data import CategoryColumn, NumberColumn, TableSchema, write_schema
from support.commands import fedwarden
from support.federation import InProcess
from support.study import run_study

NOTE = " (positive class: died)"


def point_at(federation, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", federation.detector_address)
    monkeypatch.setenv("FEDWARDEN_OPERATOR__AGGREGATOR", federation.address)
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__STATE_DIR", str(federation.state_dir))


def test_a_best_metric_that_nobody_reports_is_a_problem(tmp_path, monkeypatch):
    with InProcess(tmp_path, rounds=2, min_clients=3, best_metric="val_auc") as federation:
        run_study(federation)
        point_at(federation, monkeypatch)
        result = fedwarden("status --json")
    assert result.code == 3
    (problem,) = result.json["problems"]
    assert "'val_auc': the sites' metrics are auc. Until aggregator.best_metric names" in problem


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    def score(task):
        return 40, {"sensitivity": task.round / 4}

    options = {"rounds": 2, "min_clients": 3, "best_metric": "sensitivity"}
    with InProcess(tmp_path_factory.mktemp("study"), **options) as federation:
        run_study(federation, a=score, b=score, c=score)
        yield federation


@pytest.fixture(params=['schema = "schema.json"', 'classes = ["survived", "died"]'])
def study(request, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    point_at(finished, monkeypatch)
    label = CategoryColumn("outcome", ("survived", "died"))
    write_schema(TableSchema((NumberColumn("age", 50, 9),), (label,), "classes"), "schema.json")
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__BEST_METRIC", "sensitivity")
    (tmp_path / "f.toml").write_text(f"[detector.federations.default]\n{request.param}")


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize("command", ["status", "export best.safetensors --best"])
def test_the_terminal_names_the_positive_class_with_every_sensitivity(command):
    shown = " ".join(fedwarden(command, "--config", "f.toml").out.split())
    assert f"Round 2, by the sites' sensitivity of 0.500{NOTE}" in shown
    assert f"Held-out data at the sites, round 2{NOTE}" in shown
    if command == "status":
        assert f"Sites' median sensitivity 0.500{NOTE}" in shown
        assert "Training at the sites, round 2 Site" in shown
        assert fedwarden("status --json --config f.toml").json["positive_class"] == "died"
