"""Adapters, half precision and ties, from the first file through `check` and rounds to `export`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file

from fedwarden import LocalGuard, Update
from fedwarden.config.factories import build_model
from fedwarden.tensor_names import match_names
from fedwarden.tensors import BFLOAT16, as_arrays
from fedwarden_aggregator.checkpoints import Model, load_model, save_model
from fedwarden_aggregator.state import checkpoint_path
from support.commands import fedwarden
from support.federation import InProcess
from support.tasks import case

MODEL = """
import peft
import torch
from torch import nn
from torch.nn.utils import prune

def base():
    torch.manual_seed(1)
    model = nn.Sequential()
    model.body, model.norm, model.act = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh()
    model.head = nn.Linear(16, 2)
    return model

def half():
    return base().bfloat16()

def adapt(model, name="default", **options):
    config = peft.LoraConfig(r=2, target_modules=["body"], modules_to_save=["head"], **options)
    return peft.get_peft_model(model, config, name)

def lora():
    return adapt(base())

def named_dora():
    return adapt(base(), "clinic", use_dora=True)

def lora_on_half():
    return adapt(half())

def frozen():
    model = base()
    model.body.requires_grad_(False)
    return model

def other_statistics():
    model = frozen()
    model.norm.running_mean += 1
    return model

def pruned():
    model = base()
    prune.random_unstructured(model.body, "weight", 0.5)
    return model

def unloaded():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2))

def tied():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))
    model[1].weight = model[0].weight
    return model

def risk():
    return nn.Linear(4, 1)
"""
X = np.random.default_rng(0).standard_normal((200, 8), np.float32)
Y = (X[:, 0] > 0).astype(np.int64)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedwarden_cli.worker.signal.signal", lambda *_: None)
    monkeypatch.setattr("fedwarden_cli.worker.configure_logging", lambda _: None)
    Path("model.py").write_text(MODEL)
    np.savez("data.npz", x=X, y=Y)


def built(name):
    return build_model(f"model.py:{name}", None, extra="worker")


def configure(model, worker="learning_rate = 0.3", aggregator="", workers_model=None):
    Path("fedwarden.toml").write_text(
        f'[detector.federations.default]\nmodel = "model.py:{model}"\nclean_set = "data.npz"\n'
        f'[aggregator]\nstate_dir = "state"\ninitial_model = "first.safetensors"\n{aggregator}\n'
        f'[worker]\nmodel = "model.py:{workers_model or model}"\ndata = "data.npz"\n{worker}\n'
    )


def problems():
    found = fedwarden("check --json").json["findings"]
    return [each["message"] for each in found if each["level"] == "problem"]


def federate(folder, model):
    """The loss that the detector found for the last model. The worker writes site.safetensors."""
    initial = load_model(Path("first.safetensors")).arrays
    detector = {"model": f"model.py:{model}", "test_set": "data.npz", "policy": "none"}
    with InProcess(folder, initial=initial, detector=detector, quorum=1, rounds=3) as federation:
        line = "worker --client-id a --out site.safetensors --aggregator"
        assert fedwarden(line, federation.address).code == 0
        return federation.status().history[-1].evaluation.loss


def exported(path, *options):
    done = fedwarden(f"export {path} --no-scan", *options)
    assert done.code == 0, done
    return load_file(path)


def loss_of(model):
    logits = model.float().eval()(torch.from_numpy(X))
    return torch.nn.functional.cross_entropy(logits, torch.from_numpy(Y)).item()


@pytest.mark.parametrize("model", ["lora", "named_dora", "lora_on_half"])
def test_pefts_own_file_starts_a_run_and_peft_loads_what_is_written(model, tmp_path):
    first = built(model)
    name, base = first.active_adapter, "half" if "half" in model else "base"
    first.save_pretrained("start")
    next(Path("start").rglob("adapter_model.safetensors")).replace("first.safetensors")
    configure(model)
    assert problems() == []
    scored = federate(tmp_path, model)
    assert scored < 0.7 * loss_of(first)

    adapter = exported("out.safetensors")
    assert adapter.keys() == load_file("first.safetensors").keys()
    torch.testing.assert_close(load_file("site.safetensors"), adapter, rtol=0, atol=0)
    assert not set_peft_model_state_dict(first, adapter, name).unexpected_keys
    assert loss_of(first) == pytest.approx(scored, abs=1e-5)

    Path("tuned").mkdir()
    exported("tuned/adapter_model.safetensors")
    loaded = PeftModel.from_pretrained(built(base).float(), "tuned")
    assert loss_of(loaded) == pytest.approx(scored, abs=1e-5)
    assert fedwarden("scan tuned/adapter_model.safetensors").code in (0, 3)


def test_a_peft_model_that_rounds_carry_whole_is_exported_whole_or_as_an_adapter(tmp_path):
    configure("lora")
    assert fedwarden("export --initial first.safetensors").code == 0
    scored = federate(tmp_path, "lora")
    (whole := built("lora")).load_state_dict(exported("out.safetensors"))
    assert loss_of(whole) == pytest.approx(scored, abs=1e-5)

    # The base's batch statistics were trained too, so the adapter needs them.
    assert not any("base_layer" in name for name in exported("adapter_model.safetensors"))
    assert loss_of(PeftModel.from_pretrained(built("base"), ".")) == pytest.approx(scored, abs=1e-5)


def test_a_site_may_send_pefts_names_for_a_global_model_that_has_the_modules():
    model = built("lora")
    start = {name: each.detach() for name, each in model.named_parameters() if each.requires_grad}
    update = {name: each + 1 for name, each in get_peft_model_state_dict(model).items()}
    merged = LocalGuard(model, policy="none").review(start, [Update("a", update)]).weights
    torch.testing.assert_close(merged, {name: each + 1 for name, each in start.items()})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("method", "options", "name"),
    [
        ("Lora", {"target_modules": ["c_attn", "wte"], "use_dora": True}, "clinic"),
        ("Lora", {"target_modules": ["c_attn"], "trainable_token_indices": [1]}, "clinic"),
        ("IA3", {}, "clinic"),
        ("PromptTuning", {"num_virtual_tokens": 2}, "clinic"),
        ("LoHa", {"target_modules": ["score"], "task_type": None}, "default"),
        ("LNTuning", {"target_modules": ["ln_f"]}, "default"),
    ],
)
def test_each_name_in_pefts_file_finds_its_trainable_tensor(method, options, name):
    import peft
    from transformers import GPT2Config, GPT2ForSequenceClassification

    base = GPT2ForSequenceClassification(GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16))
    config = getattr(peft, f"{method}Config")(**{"task_type": "SEQ_CLS"} | options)
    model = peft.get_peft_model(base, config, name)
    saved = get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)
    trained = {key: each for key, each in model.named_parameters() if each.requires_grad}
    names = match_names(saved, model.state_dict())
    assert set(names.values()) == set(trained)
    assert all(saved[theirs].equal(trained[ours]) for theirs, ours in names.items())


def test_a_bfloat16_model_moves_as_far_as_in_float32_by_default(tmp_path):
    configure("half", 'optimizer = "adamw"\nlearning_rate = 2e-5')
    assert fedwarden("export --initial first.safetensors").code == 0
    federate(tmp_path, "half")
    first, last = load_file("first.safetensors"), exported("out.safetensors")
    assert all((first[name] != last[name]).all() for name in ("body.weight", "head.weight"))
    torch.testing.assert_close(load_file("site.safetensors"), last, rtol=0, atol=0)
    built("half").load_state_dict(last)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])
@pytest.mark.parametrize(
    "settings", [{}, {"server_optimizer": "momentum", "server_optimizer_options": {"momentum": 0}}]
)
def test_steps_too_small_for_the_global_models_dtype_add_up(dtype, settings, tmp_path):
    gap = 2.0**-7 if dtype == BFLOAT16 else 2.0**-10
    mask = np.array([0, -np.inf], dtype)

    def train(task):
        return {"w": task.weights["w"].astype("f4") + np.float32(gap / 4), "mask": mask}, 10

    options = {"detector": {"policy": "none"}, "quorum": 1, "rounds": 8} | settings
    with InProcess(tmp_path, initial={"w": np.ones(3, dtype), "mask": mask}, **options) as run:
        last = run.run_worker("a", train)[1].result()
    assert (last["w"].dtype, last["w"].tolist()) == (dtype, [1 + 2 * gap] * 3)
    assert last["mask"].tolist() == mask.tolist()


def test_a_pruned_model_goes_through_check_rounds_and_export(tmp_path):
    configure("pruned")
    assert fedwarden("export --initial first.safetensors").code == 0
    assert problems() == []
    scored = federate(tmp_path, "pruned")
    (model := built("pruned")).load_state_dict(exported("out.safetensors"))
    assert loss_of(model) == pytest.approx(scored, abs=1e-5)
    assert (model.body.weight == 0).sum() == 64


def as_checkpoint(weights):
    (path := checkpoint_path(Path("state"), 0)).parent.mkdir(parents=True)
    save_model(path, Model(as_arrays(weights)))
    save_model(Path("first.safetensors"), Model(as_arrays(weights)))


@pytest.mark.parametrize("name", ["0.weight", "module.1.weight"])
def test_export_completes_a_model_from_its_function_under_its_own_names(name):
    configure("tied")
    as_checkpoint({name: torch.ones(8, 8)})
    expected = built("tied").state_dict() | {f"{n}.weight": torch.ones(8, 8) for n in "01"}
    torch.testing.assert_close(exported("out.safetensors", "--round=0"), expected)


@pytest.mark.parametrize(("model", "cause"), [("gone", "gone"), ("unloaded", "never loaded")])
def test_export_says_why_it_writes_only_what_rounds_carry(model, cause):
    configure(model)
    as_checkpoint({"1.bias": torch.ones(2)})
    said = " ".join(fedwarden("export out.safetensors --round 0 --no-scan").out.split())
    assert "holds only the tensors that rounds carry" in said
    assert cause in said
    assert list(load_file("out.safetensors")) == ["1.bias"]


def test_check_compares_statistics_that_rounds_do_not_carry():
    configure("frozen", workers_model="other_statistics")
    save_file(
        {f"head.{k}": v for k, v in built("base").head.state_dict().items()}, "first.safetensors"
    )
    (problem,) = problems()
    assert "'norm.running_mean' differs" in problem


def test_check_finds_an_initial_model_of_which_nothing_would_train():
    configure("frozen")
    save_file({"body.weight": torch.ones(16, 8)}, "first.safetensors")
    assert problems() == ["The global model carries none of this model's trainable parameters."]


@pytest.mark.parametrize(
    ("worker", "aggregator"),
    [("batch_size = 1", ""), ("", "task_config = { batch_size = { 1 = 8, 4 = 1 } }")],
)
def test_check_refuses_cox_with_batches_of_one(worker, aggregator):
    _, x, y, _ = case("survival")
    np.savez("data.npz", x=x, y=y)
    configure("risk", f'loss = "cox"\n{worker}', aggregator)
    text = Path("fedwarden.toml").read_text().replace("clean_set", 'loss = "cox"\nclean_set')
    Path("fedwarden.toml").write_text(text)
    save_file(built("risk").state_dict(), "first.safetensors")
    (problem,) = problems()
    assert "batch_size of 1" in problem
