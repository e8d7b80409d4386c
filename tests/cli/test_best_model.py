"""The sites' figures in `status`, and `export --best`."""

import pytest

from fedwarden.data import NumberColumn, TableSchema, read_schema, write_schema
from fedwarden_aggregator.checkpoints import load_model
from support.commands import fedwarden
from support.federation import InProcess
from support.study import broken, liar, run_study
from support.tensors import assert_same


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    options = {"rounds": 8, "min_clients": 5, "best_metric": "auc", "patience": 3}
    with InProcess(tmp_path_factory.mktemp("study"), keep_checkpoints=2, **options) as federation:
        run_study(federation, **{"[red]d\x1b": liar, "e": broken})
        yield federation


@pytest.fixture
def study(finished, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", finished.detector_address)
    monkeypatch.setenv("FEDWARDEN_OPERATOR__AGGREGATOR", finished.address)
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__STATE_DIR", str(finished.state_dir))
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__BEST_METRIC", "auc")
    return finished


def lines(result):
    assert result.code == 0, result
    return [" ".join(line.split()) for line in result.out.splitlines()]


BEST_TABLE = [
    "Held-out data at the sites, round 3",
    "Site Examples <b>made up</b> auc",
    r"[red]d\x1b 1,000,000,000,000,000 1.000 -1e+300",
    "a 40 - 0.750",
    "b 40 - 0.800",
    "c 40 - 0.850",
    "e 40 - nan",
    "Median - 0.775",
]


def test_status_shows_each_site_the_median_and_the_best_round(study):
    shown = lines(fedwarden("status"))
    assert "Progress Finished, after 6 rounds of 8: the model had stopped improving" in shown
    assert "Best model Round 3, by the sites' auc of 0.775" in shown
    assert "Sites' median auc 0.745, after round 6" in shown
    assert shown[shown.index(BEST_TABLE[0]) :][: len(BEST_TABLE)] == BEST_TABLE
    assert {"Held-out data at the sites, round 6", "Training at the sites, round 6"} < {*shown}
    held_out = fedwarden("status --json").json["aggregator"]["best"]["summary"]["held_out"]
    assert held_out["sites"]["b"] == {
        "num_examples": 40,
        "metrics": {"auc": 0.8},
        "counted": True,
        "withheld": [],
    }
    assert held_out["sites"]["e"]["metrics"] == {"auc": None}


def test_export_writes_the_best_model_and_its_schema_while_the_aggregator_runs(study, tmp_path):
    schema = TableSchema((NumberColumn("age", 50, 9),), (NumberColumn("dose"),), "numbers")
    write_schema(schema, "schema.json")
    (tmp_path / "f.toml").write_text('[detector.federations.default]\nschema = "schema.json"\n')
    shown = lines(fedwarden("export best.safetensors --best --config f.toml"))
    assert shown[0].startswith("Wrote the model after round 3 to best.safetensors")
    assert shown.pop().endswith("The settings give this federation no clean set.")
    assert shown[-len(BEST_TABLE) :] == BEST_TABLE
    assert_same(load_model(tmp_path / "best.safetensors").arrays, study.checkpoint(3))
    assert read_schema("best.schema.json") == schema


def test_export_says_when_a_better_round_was_not_kept(study, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__BEST_DIRECTION", "lower")
    shown = lines(fedwarden("export worst.safetensors --best"))
    assert shown[0] == "Round 1 was better by this metric, but its checkpoint was not kept."
    assert shown[1].startswith("Wrote the model after round 6")


def test_export_says_why_there_is_no_best(study, monkeypatch, tmp_path):
    assert fedwarden("export m --best --round 3").refusal == "Give --round or --best, not both."
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__BEST_METRIC", "dice")
    assert fedwarden("export m --best").refusal.endswith("for 'dice': the sites' metrics are auc.")
    monkeypatch.delenv("FEDWARDEN_AGGREGATOR__BEST_METRIC")
    assert "set aggregator.best_metric" in fedwarden("export m --best").refusal
    assert not any(tmp_path.iterdir())
