"""From the user's torch model to a trained file that it loads, with every command on the way."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fedwarden.config.plugins import load_object
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer
from support.commands import fedwarden
from support.federation import InProcess
from support.tensors import assert_same

MODEL = """
from torch import nn

def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(first, nn.BatchNorm1d(8), nn.ReLU(), second, nn.Linear(8, 2))

def frozen():
    return nn.Sequential(nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 2))

class Named(nn.Linear):
    def forward(self, values, sign):
        return super().forward(values * sign[:, None])

def named():
    return Named(8, 2)
"""


def samples(seed, count=200):
    x = np.random.default_rng(seed).standard_normal((count, 8), np.float32)
    return x, (x[:, 0] > 0).astype(np.int64)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command takes over both for the life of its process, which here is pytest's.
    monkeypatch.setattr("fedwarden_cli.worker.signal.signal", lambda *_: None)
    monkeypatch.setattr("fedwarden_cli.worker.configure_logging", lambda _: None)
    (tmp_path / "model.py").write_text(MODEL)
    for seed, name in enumerate(["site.npz", "test.npz"]):
        x, y = samples(seed)
        np.savez(name, x=x, y=y)


def federation_of(folder, factory, *options, **detector):
    assert fedwarden(f"export --initial first.safetensors --model {factory}", *options).code == 0
    initial = load_model(folder / "first.safetensors").arrays
    detector |= {"model": factory, "test_set": "test.npz"}
    return InProcess(folder, initial=initial, detector=detector, quorum=1, rounds=5)


def accuracy(factory, path):
    net, (x, y) = load_object(factory)().eval(), samples(1)
    net.load_state_dict(load_file(path))
    return (net(torch.from_numpy(x)).argmax(1).numpy() == y).mean()


def test_a_few_lines_train_a_tied_model_and_each_rounds_accuracy_is_recorded(tmp_path):
    net, (x, y) = load_object("model.py:tied")(), map(torch.from_numpy, samples(0))

    def train(task):
        net.load_state_dict(task.state_dict())
        optimizer = torch.optim.SGD(net.parameters(), lr=0.3)
        for _ in range(10):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x), y).backward()
            optimizer.step()
        return net.state_dict(), len(y)

    with federation_of(tmp_path, "model.py:tied") as federation:
        assert "give --initial" in fedwarden("export out.safetensors --state-dir state").error
        federation.run_worker("a", train)[1].result()
        recorded = [each.evaluation.accuracy for each in federation.status().history]
        assert "round 5" in fedwarden("export last.safetensors --state-dir state").out

    assert fedwarden("export second.safetensors --state-dir state --round 2").code == 0
    assert "no checkpoint of round 9" in fedwarden("export x --state-dir state --round 9").refusal
    assert accuracy("model.py:tied", "second.safetensors") == pytest.approx(recorded[1])
    for path in ("last.safetensors", "state/model.safetensors"):
        assert accuracy("model.py:tied", path) == pytest.approx(recorded[4])
    assert recorded[4] > 0.9


def test_the_command_trains_a_head_on_a_frozen_base_and_writes_the_whole_model(
    tmp_path, monkeypatch
):
    save_file({"0.weight": torch.eye(8), "0.bias": torch.zeros(8)}, base := "base.safetensors")
    monkeypatch.setenv("FEDWARDEN_WORKER__BASE_WEIGHTS", base)
    monkeypatch.setenv("FEDWARDEN_WORKER__LEARNING_RATE", "0.5")
    factory = "model.py:frozen"
    with federation_of(tmp_path, factory, "--base-weights", base, base_weights=base) as federation:
        line = f"worker --client-id a --model {factory} --data site.npz --out site.safetensors"
        assert fedwarden(line, "--aggregator", federation.address).code == 0
        assert list(federation.checkpoint(5)) == ["1.bias", "1.weight"]

    line = f"export whole.safetensors --state-dir state --model {factory} --base-weights {base}"
    assert fedwarden(line).code == 0
    assert_same(load_file("whole.safetensors"), load_file("site.safetensors"))
    assert accuracy(factory, "whole.safetensors") > 0.9


def test_named_inputs_go_from_a_file_through_split_check_the_detector_and_the_worker(tmp_path):
    x, y = samples(0, 400)
    sign = np.random.default_rng(0).choice([-1, 1], len(y))
    np.savez("all.npz", y=y, **{"x.values": x * sign[:, None], "x.sign": sign})
    assert fedwarden("split all.npz --sites 1").code == 0
    (tmp_path / "data/test.npz").replace("test.npz")
    (tmp_path / "fedwarden.toml").write_text(
        '[worker]\nmodel = "model.py:named"\ndata = "data/site-1.npz"\n'
        "learning_rate = 0.5\ntest_share = 0.2\n"
    )
    assert "samples of values, sign" in fedwarden("check").out
    with federation_of(tmp_path, "model.py:named", clean_set="data/clean.npz") as federation:
        assert fedwarden("worker --client-id a --aggregator", federation.address).code == 0
        assert federation.status().history[-1].evaluation.accuracy > 0.9

    np.savez("bad.npz", y=y, **{"x.values": x, "x.sign": sign[1:]})
    assert "a row for every sample" in fedwarden("split bad.npz --force").refusal


def test_the_trainer_repeats_itself_and_never_ends_on_a_batch_of_one(tmp_path):
    net = load_object("model.py:tied")()
    weights = {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}
    trainer = TorchTrainer(net, *samples(0, 65), lambda each: torch.optim.SGD(each, lr=0.1))

    def saved(seed):
        assert trainer(Task(1, weights, seed))[1] == 65
        trainer.save(path := tmp_path / "saved.safetensors")
        return path.read_bytes()

    assert saved(1) == saved(1) != saved(2)
    assert load_file("saved.safetensors")["1.num_batches_tracked"] == 2
