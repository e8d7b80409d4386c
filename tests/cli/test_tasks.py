"""The settings of a task, and a frozen base that was never loaded, in `check` and at start-up."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fedwarden import InputError
from fedwarden.config.plugins import load_object
from fedwarden.config.settings import load_settings
from fedwarden.data import NumberColumn, TableSchema, write_schema
from fedwarden.stores import SqliteStore
from fedwarden_cli.checks.frozen_base import require_loaded_base
from fedwarden_detector.federations import build_guard
from fedwarden_detector.settings import DetectorSettings, FederationSettings
from fedwarden_worker.settings import WorkerSettings
from support.commands import fedwarden
from support.tasks import case

MODEL = """
import torch
from torch import nn

def frozen():
    return nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1))

def seeded():
    torch.manual_seed(5)
    return frozen()

def unmarked():
    return frozen().requires_grad_()

def adapted():
    from peft import LoraConfig, get_peft_model

    base = nn.Sequential(nn.Linear(4, 1750), nn.Linear(1750, 1750), nn.Linear(1750, 1))
    return get_peft_model(base, LoraConfig(r=2, target_modules=["1"]))

def with_new_head():
    from peft import LoraConfig, get_peft_model

    base = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    base[0].load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    return get_peft_model(base, LoraConfig(r=2, target_modules=["0"], modules_to_save=["1"]))

def absolute(outputs, targets):
    return (outputs[:, 0] - targets).abs()

def worst(outputs, targets):
    return {"worst": absolute(outputs, targets).max()}
"""
BASE = {"0.weight": torch.eye(4), "0.bias": torch.zeros(4)}
HEAD = {"1.weight": torch.tensor([[2.0, -1, 0, 0]]), "1.bias": torch.tensor([0.5])}
LOADED = 'base_weights = "base.safetensors"'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedwarden_cli.worker.signal.signal", lambda *_: None)
    for command in ("worker", "serve"):
        monkeypatch.setattr(f"fedwarden_cli.{command}.configure_logging", lambda _: None)
    Path("model.py").write_text(MODEL)
    _, x, y, _ = case("values")
    np.savez("data.npz", x=x, y=y)
    for name, tensors in {"base": BASE, "head": HEAD, "whole": BASE | HEAD}.items():
        save_file(tensors, f"{name}.safetensors")


def write(model="frozen", detector="", worker=LOADED, start="head", loss="mse"):
    Path("fedwarden.toml").write_text(
        f'[detector.federations.default]\nmodel = "model.py:{model}"\nloss = "mse"\n'
        f'clean_set = "data.npz"\n{detector}\n'
        f'[aggregator]\ninitial_model = "{start}.safetensors"\n'
        f'[worker]\nmodel = "model.py:{model}"\nloss = "{loss}"\ndata = "data.npz"\n{worker}\n'
    )


def checked(level):
    found = fedwarden("check --json").json["findings"]
    return [f"{each['part']}: {each['message']}" for each in found if each["level"] == level]


def guard(**settings):
    settings = {"model": "model.py:frozen", "test_set": "data.npz", "loss": "mse"} | settings
    return build_guard("default", FederationSettings(**settings), SqliteStore())


@pytest.mark.parametrize("model", ["frozen", "unmarked"])
def test_check_finds_the_side_whose_base_was_never_loaded(model):
    for part, sides in (("model", ("", LOADED)), ("worker's model", (LOADED, ""))):
        write(model, *sides)
        assert checked("problem")[0].startswith(f"{part}: The frozen base of")
        assert "never loaded: 2 of its tensors, such as '0.weight'" in checked("problem")[0]


def test_check_compares_the_bases_where_the_seed_hides_it():
    write("seeded")
    (problem,) = checked("problem")
    assert "The worker's frozen base is not the detector's: '0.weight' differs" in problem


@pytest.mark.parametrize(
    "sound",
    [{"detector": LOADED}, {"model": "seeded", "worker": ""}, {"start": "whole", "worker": ""}],
)
def test_a_base_that_is_loaded_fixed_or_carried_by_the_rounds_passes(sound):
    write(**sound)
    assert checked("problem") == []
    config = Path("fedwarden.toml")
    require_loaded_base(load_settings(DetectorSettings, "detector", config), config)


@pytest.mark.parametrize("service", ["detector", "all"])
@pytest.mark.parametrize("worker", [LOADED, ""])
def test_the_services_do_not_start_on_a_random_base(service, worker):
    write(worker=worker)
    assert "was never loaded" in fedwarden(f"serve {service} --listen 127.0.0.1:0").refusal
    assert "never loaded" in checked("problem")[0]


@pytest.mark.parametrize("model", ["frozen", "unmarked"])
def test_a_detector_on_its_own_refuses_weights_that_leave_its_random_base_out(model):
    unsure = guard(model=f"model.py:{model}", base_weights="head.safetensors", clean_set="data.npz")
    for call in (lambda: unsure.judge(HEAD, []), lambda: unsure.evaluate(HEAD)):
        with pytest.raises(InputError, match=r"never loaded.*head\.safetensors lacks them"):
            call()
    assert unsure.evaluate(BASE | HEAD).loss == pytest.approx(0.25)
    assert unsure.judge(BASE | HEAD, []).round == 1
    assert guard(model="model.py:seeded", clean_set="data.npz").judge(HEAD, []).round == 1


@pytest.mark.slow
def test_the_unused_original_of_a_head_that_peft_trains_is_no_random_base():
    state = load_object("model.py:with_new_head")().state_dict()
    trained = {name: state[name] for name in state if "lora_" in name or "modules_to_save" in name}
    assert guard(model="model.py:with_new_head").evaluate(trained).loss > 0


def test_check_finds_a_random_base_without_a_workers_section():
    write()
    Path("fedwarden.toml").write_text(Path("fedwarden.toml").read_text().partition("[worker]")[0])
    (problem,) = checked("problem")
    assert "never loaded" in problem


@pytest.mark.slow
def test_check_warns_if_rounds_carry_the_base_of_a_peft_model():
    state = load_object("model.py:adapted")().state_dict()
    save_file(state, "whole.safetensors")
    write("adapted", worker="", start="whole")
    assert checked("problem") == []
    assert any("Each update carries 12 MB of frozen tensors" in each for each in checked("warning"))

    save_file({name: state[name] for name in state if "lora_" in name}, "head.safetensors")
    save_file({name: state[name] + 1 for name in state if "lora_" not in name}, "base.safetensors")
    write("adapted")
    assert "never loaded: 6 of its tensors" in checked("problem")[0]
    write("adapted", LOADED)
    assert not [each for each in checked("problem") + checked("warning") if "frozen" in each]


def test_the_settings_name_a_loss_and_metrics_of_ones_own():
    own = guard(base_weights="base.safetensors", loss="model.py:absolute", metrics="model.py:worst")
    assert own.evaluate(HEAD).metrics == pytest.approx({"loss": 0.5, "worst": 0.5})


def test_a_tables_errors_are_in_the_unit_of_its_label():
    inputs = tuple(map(NumberColumn, "abcd"))
    write_schema(TableSchema(inputs, (NumberColumn("kg", 70, 10),), "numbers"), "schema.json")
    Path("rows.csv").write_text("a,b,c,d,kg\n0,0,0,0,72\n1,0,0,0,99\n")  # HEAD says 75 and 95.
    table = guard(schema="schema.json", test_set="rows.csv", metrics="model.py:worst")
    figures = table.evaluate(BASE | HEAD).metrics
    expected = {"mae": 3.5, "rmse": 12.5**0.5, "loss": 0.125, "worst": 0.4}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_check_names_a_loss_that_is_unknown_unsuited_or_not_the_detectors():
    write(detector=LOADED, loss="huber")
    assert "worker.loss is not valid: choose from cross-entropy, bce" in checked("problem")[0]
    write(detector=LOADED, loss="bce")
    joining, targets = checked("problem")[:2]
    assert "could not join: its 'loss' is 'bce', and that of the detector is 'mse'" in joining
    assert "'bce' needs targets from 0 to 1" in targets
    write(detector=LOADED, loss="model.py:absolute")
    assert checked("problem") == []
    assert any("the detector judges with 'mse'" in each for each in checked("warning"))


def test_a_variable_names_the_schema(monkeypatch):
    monkeypatch.setenv("FEDWARDEN_WORKER__SCHEMA", "schema.json")
    settings = load_settings(WorkerSettings, "worker", model="model.py:frozen", data="site.csv")
    assert settings.schema_file == Path("schema.json")
