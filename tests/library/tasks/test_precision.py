"""A review runs in float32, whatever the caller's own training has switched on."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden import LocalGuard, Update
from fedwarden.policies import Policy
from fedwarden.tasks.precision import full_precision

BACKENDS = torch.backends
OPERATORS = [BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul]


def precisions():
    return [operator.fp32_precision for operator in OPERATORS]


@pytest.fixture(autouse=True)
def default_switches():
    before = precisions()
    yield
    BACKENDS.fp32_precision = "none"
    BACKENDS.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    for operator, precision in zip(OPERATORS, before, strict=True):
        operator.fp32_precision = precision


def verdicts(model):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(60, 8)).astype(np.float32), np.arange(60) % 3
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    updates = [
        Update(site, {k: w + rng.normal(0, 0.01, w.shape).astype("f") for k, w in weights.items()})
        for site in "abcde"
    ]
    with LocalGuard(model, clean, policy=Policy.of("hardened", key="test")) as guard:
        return guard.judge(weights, updates).verdicts


def test_the_callers_autocast_changes_no_verdict():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
    with torch.autocast("cpu", torch.bfloat16):
        inside = verdicts(model)
    assert inside == verdicts(model)


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
    ],
    ids=["default", "old switch", "new switch", "new switch for convolutions"],
)
def test_both_passes_run_without_tf32_and_the_callers_choice_comes_back(choose):
    seen = []

    class Recording(nn.Linear):
        def forward(self, x):
            seen.append(precisions())
            with BACKENDS.cudnn.flags():  # It raises if torch's two sets of switches are at odds.
                outputs = super().forward(x)
            if outputs.requires_grad:
                outputs.register_hook(lambda _: seen.append(["backward", precisions()[0]]))
            return outputs

    choose()
    chosen = precisions()
    verdicts(Recording(8, 3))
    assert set(map(tuple, seen)) == {("ieee",) * 4, ("backward", "ieee")}
    assert precisions() == chosen


def test_the_callers_global_switch_still_works_afterwards():
    for operator in OPERATORS:
        operator.fp32_precision = "none"
    BACKENDS.fp32_precision = "tf32"
    with full_precision("cpu"):
        assert precisions() == ["ieee"] * 4
    assert precisions() == ["tf32"] * 4
    BACKENDS.fp32_precision = "ieee"
    assert precisions() == ["ieee"] * 4


def test_a_thread_that_leaves_first_takes_no_precision_from_another():
    entered, done, before = threading.Event(), threading.Event(), precisions()

    def other():
        with full_precision("cpu"):
            entered.set()
            done.wait()

    thread = threading.Thread(target=other)
    thread.start()
    entered.wait()
    with full_precision("cpu"):
        done.set()
        thread.join()
        assert precisions() == ["ieee"] * 4
    assert precisions() == before
