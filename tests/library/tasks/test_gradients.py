"""Gains from gradients, against what small steps do to the loss."""

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, Update
from fedwarden.policies import Finding, Plan, Policy
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.group_gradients import Grouping
from fedwarden.tasks.objectives import objective_of
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from support.tasks import KINDS, case


def test_gains_over_pixels_are_the_fall_in_loss_of_a_small_step():
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 1, 3, padding=1).double()
    x = torch.randn(48, 1, 6, 6).double()
    base, y, found = model.state_dict(), (x > 0).double(), []

    class Measuring(Policy):
        name = "measuring"

        def measure(self, round_, state, meter):
            return meter.probed(calibrated=False, triggers=())[0]

        def decide(self, round_, state, measured):
            found.extend(np.average(measured.products, axis=1, weights=measured.sizes))
            return Plan(dict.fromkeys(round_.client_ids, Finding(1)), state)

    def loss(weights):
        outputs = torch.func.functional_call(model, weights, x)
        return torch.nn.functional.binary_cross_entropy_with_logits(outputs, y).item()

    steps = [{k: w + 1e-5 * torch.randn_like(w) for k, w in base.items()} for _ in range(3)]
    guard = LocalGuard(model, (x, y), loss="bce", policy=Measuring())
    guard.review(base, [Update(str(k), step) for k, step in enumerate(steps)])
    assert found == pytest.approx([loss(base) - loss(step) for step in steps], rel=0.01)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("count", [13, 500])
@pytest.mark.parametrize("kind", KINDS)
def test_each_clean_sample_lies_in_one_half_of_one_stratum(kind, count, mixed):
    model, x, y, loss = case(kind, count)
    clean = CleanSet(Runner(model), Samples.of((x, y), "clean set"), objective_of(loss))
    grouping = Grouping.of(clean, mixed=mixed)
    assert sorted(np.concatenate(grouping.halves)) == list(range(count))
    assert len(grouping.halves) == 2 * len(grouping.groups) <= 32
    assert min(map(len, grouping.halves)) >= (min(10, count // 2) if mixed else 1)
