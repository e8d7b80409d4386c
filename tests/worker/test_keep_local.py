"""Tensors that stay at a site."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden import LocalGuard, Update
from fedwarden.errors import FormatError, InputError
from fedwarden.tensors import BFLOAT16, as_arrays
from fedwarden_worker import Task
from fedwarden_worker.keep_local import LocalTensors, local_names
from fedwarden_worker.trainer import TorchTrainer
from support.fashion import fashion
from support.federation import INITIAL, InProcess, honest


def counting(seen):
    """Each round adds one to the bias."""

    def train(task):
        seen.append(float(task.weights["bias"][0]))
        task.weights["bias"] += 1
        return honest(task)[0] | {"bias": task.weights["bias"]}, 50

    return train


def test_they_are_never_sent_and_outlast_rounds_and_restarts(tmp_path):
    seen, scored = [], []

    def evaluate(task):
        scored.append(float(task.weights["bias"][0]))
        return 20, {}

    options = {"keep_local": ["bias"], "evaluate": evaluate}
    with InProcess(tmp_path, rounds=2, quorum=1) as federation:
        federation.run_worker("a", counting(seen), **options)[1].result(120)
        federation.stop_aggregator()
        federation.start_aggregator(rounds=3)
        trained = federation.run_worker("a", counting(seen), **options)[1].result(120)
        shared = federation.checkpoint(3)
    assert (seen, scored) == ([0, 1, 2], [1, 2, 3])
    assert (trained["bias"] == 3).all()
    assert np.array_equal(shared["bias"], INITIAL["bias"])
    assert shared["weight"].any()
    assert np.array_equal(shared["weight"], trained["weight"])


def test_a_new_run_starts_them_afresh(tmp_path):
    seen, options = [], {"keep_local": ["bias"], "state_dir": tmp_path / "site"}
    for run in ("first", "second"):
        with InProcess(tmp_path / run, rounds=2, quorum=1) as federation:
            federation.run_worker("a", counting(seen), **options)[1].result(120)
    assert seen == [0, 1, 0, 1]


def test_a_name_is_a_tensor_a_module_or_a_pattern_and_must_match():
    weights = dict.fromkeys(["1.weight", "1.running_mean", "10.weight", "2.bias"], np.ones(2))
    assert local_names(["1"], weights) == {"1.weight", "1.running_mean"}
    assert local_names(["*.running_*", "2.bias"], weights) == {"1.running_mean", "2.bias"}
    with pytest.raises(InputError, match="'bn', and the global model has no such tensor"):
        local_names(["bn"], weights)
    with pytest.raises(InputError, match="would share nothing"):
        local_names(["*"], weights)


def test_no_other_name_lets_one_leave():
    start, own = {name: np.zeros(3) for name in ("a", "b", "c")}, np.arange(3.0)
    local = LocalTensors(["a"], None)
    local.put_into(start)
    wrapped, _ = local.take_out({"module.a": own, "module.b": own + 1, "module.c": own + 2})
    assert not wrapped["module.a"].any()
    for tied in (own, own.copy()):
        with pytest.raises(InputError, match="tied to 'b'"):
            local.take_out({"a": own, "b": tied, "c": own + 2})
    with pytest.raises(InputError, match="Nothing was sent"):
        local.take_out({"net.a": own, "net.b": own + 1, "net.c": own + 2})


def test_the_file_keeps_any_dtype_and_is_refused_if_it_does_not_fit(tmp_path):
    start = {"n.w": np.zeros(2, BFLOAT16), "n.count": np.array(0), "w": np.zeros(3, np.float32)}
    trained = start | {"n.w": np.array([1.5, 2], np.float32), "n.count": np.array(7)}
    local = LocalTensors(["n"], path := tmp_path / "keep_local.npz")
    local.put_into(start)
    local.take_out(trained)
    local.keep_trained()
    again = LocalTensors(["n"], path).put_into(start)
    assert (again["n.w"].dtype, again["n.w"].tolist(), again["n.count"]) == (BFLOAT16, [1.5, 2], 7)
    with pytest.raises(FormatError, match="of another model"):
        LocalTensors(["n"], path).put_into(start | {"n.w": np.zeros(5, BFLOAT16)})
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(FormatError, match="is damaged"):
        LocalTensors(["n"], path).put_into(start)


@pytest.mark.parametrize("keepers", [1, 8])
def test_the_review_holds_nothing_against_sites_that_keep_batch_normalisation(keepers):
    """Each site has a contrast and a brightness of its own."""
    torch.manual_seed(0)
    x, y = (
        fashion("train").x[:3300, ..., ::2, ::2].reshape(3300, -1) / 255,
        fashion("train").y[:3300],
    )
    x, model = x.astype(np.float32), nn.Sequential(nn.Linear(196, 32), nn.BatchNorm1d(32))
    model.extend([nn.ReLU(), nn.Linear(32, 10)])
    guard = LocalGuard(model, clean=(x[3200:], y[3200:]))
    weights = {name: array.copy() for name, array in as_arrays(model.state_dict()).items()}
    sites = []
    for n, rows in enumerate(np.arange(3200).reshape(8, -1)):
        own = x[rows] * (1 + 0.3 * n) + 0.2 * n, y[rows]
        trainer = TorchTrainer(copy.deepcopy(model), *own, partial(torch.optim.SGD, lr=0.1))
        sites.append((trainer, LocalTensors(["1"] * (n < keepers), None)))
    for number in range(1, 9):
        updates = []
        for n, (trainer, local) in enumerate(sites):
            trained, count = trainer(Task(number, local.put_into(weights), 8 * number + n))
            updates.append(Update(str(n), local.take_out(as_arrays(trained))[0], count))
            local.keep_trained()
        review = guard.review(weights, updates)
        weights = as_arrays(review.weights)
        for verdict in review.verdicts.values():
            assert (verdict.weight, verdict.scale, verdict.buffer_scale) == pytest.approx(
                (1 / 8, 1, 1)
            )
            # Honest updates get small repairs too, which cost neither weight nor reputation.
            assert {reason.code for reason in verdict.reasons} <= {"repaired"}
            assert verdict.repaired < 0.01
