"""A `state_dict` as real training makes it, from workers through the services to a checkpoint."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fedwarden.tensors import as_arrays
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer
from support.examples import rejected
from support.federation import InProcess
from support.state_dicts import data, plain, trained
from support.tensors import assert_same


def test_prefixes_extra_state_observers_and_float_counters_reach_the_checkpoint(tmp_path):
    start = plain()
    initial = as_arrays(start.state_dict()) | {"min_val": np.array(np.inf, "f4")}

    def site(prefix, seed):
        def train(task):
            state = trained(start, seed).state_dict()
            state |= {"min_val": np.float32(-1), "1.num_batches_tracked": np.float32(3.9999998)}
            return {prefix + name: value for name, value in state.items()}, torch.tensor(200)

        return train

    prefixes = {"a": "", "b": "_module.", "c": "_orig_mod.module.", "d": "net."}
    with InProcess(tmp_path, initial=initial, min_clients=4) as federation:
        for seed, (name, prefix) in enumerate(prefixes.items()):
            federation.run_worker(name, site(prefix, seed))
        federation.wait_for_round(1)
        (ruling,), model = federation.rulings(), federation.checkpoint(1)

    assert rejected(ruling) == {"d"}
    assert "prefix 'net.'" in ruling.verdicts["d"].reasons[0].message
    assert (model["min_val"], model["1.num_batches_tracked"]) == (-1, 4)
    mean = np.mean([trained(start, seed)[0].weight.detach().numpy() for seed in range(3)], axis=0)
    assert model["0.weight"] == pytest.approx(mean, abs=1e-6)


def test_the_built_in_trainer_takes_a_wrapped_model_with_extra_state(tmp_path):
    def update(model):
        x, y = (each.numpy() for each in data())
        trainer = TorchTrainer(model, x, y, lambda parameters: torch.optim.SGD(parameters, 0.1))
        weights, _ = trainer(Task(1, as_arrays(plain().state_dict()), seed=0))
        trainer.save(tmp_path / "model.safetensors")
        return weights

    assert_same(update(torch.nn.DataParallel(plain())), expected := update(plain()))
    assert torch.equal(load_file(tmp_path / "model.safetensors")["0.weight"], expected["0.weight"])
