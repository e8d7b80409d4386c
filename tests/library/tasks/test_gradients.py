"""Gains from gradients, against what small steps do to the loss."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedwarden import LocalGuard, Update
from fedwarden.policies import Finding, Outcome, Policy
from fedwarden.tasks.calibration import errors_at_best
from fedwarden.tasks.validation_gain import gains, mean_loss


def test_calibration_removes_a_class_bias():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    distorted = logits + torch.tensor([4, 0, 0, -2])
    errors = errors_at_best(distorted, lambda scores: functional.cross_entropy(scores, labels))
    assert (errors - (logits.softmax(1) - functional.one_hot(labels))).abs().max() < 0.02


def test_gains_over_pixels_are_the_fall_in_loss_of_a_small_step():
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 1, 3, padding=1).double()
    x = torch.randn(48, 1, 6, 6).double()
    base, found, falls = model.state_dict(), [], []

    class Measuring(Policy):
        name = "measuring"

        def __call__(self, round_, state):
            clean, deltas = round_.clean, round_.deltas
            found.extend(gains(clean, deltas, batch_statistics=False).by_group.mean(axis=1))
            before, *after = (
                mean_loss(clean, deltas.mix(row), batch_statistics=False)
                for row in np.eye(4, 3, -1)
            )
            falls.extend(before - np.array(after))
            return Outcome(dict.fromkeys(round_.client_ids, Finding(1)), state)

    steps = [{k: w + 1e-5 * torch.randn_like(w) for k, w in base.items()} for _ in range(3)]
    guard = LocalGuard(model, (x, (x > 0).double()), loss="bce", policy=Measuring())
    guard.review(base, [Update(str(k), step) for k, step in enumerate(steps)])
    assert len(found) == 3
    assert found == pytest.approx(falls, rel=0.01)
