"""Rounds of noise for any model, to see whether the search for triggers can run on it."""

import numpy as np
import torch

from fedwarden import Update
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import as_array
from fedwarden.triggers.search import advance
from fedwarden.triggers.trigger import Lead
from fedwarden.triggers.unlearning import unlearning_step
from support.hardened import hardened


def arrays(model):
    return {name: as_array(tensor).copy() for name, tensor in model.state_dict().items()}


def clean_set(model, x, y, loss="cross-entropy", **options):
    return CleanSet(Runner(model), Samples.of((x, y), "clean set"), loss, **options)


def noisy(base, random):
    return {k: w + (0.01 * torch.randn(w.shape, generator=random)).to(w) for k, w in base.items()}


def noisy_rounds(model, clean, base=None, **options):
    """Two rulings, since the second measures what the first searched for."""
    base, random = base or model.state_dict(), torch.Generator().manual_seed(1)
    guard = hardened(model, clean, **options)
    return [
        guard.judge(base, [Update(name, noisy(base, random)) for name in "012"]) for _ in range(2)
    ]


def assert_searched_and_unlearnt(model, x, y):
    evidence = noisy_rounds(model, (x, y))[-1].verdicts["0"].evidence
    assert np.isfinite(evidence["suspicion"]).all()
    clean, weights, rng = clean_set(model, x, y), arrays(model), np.random.default_rng(0)
    space, names = clean.trigger_space, clean.runner.parameters_among(weights)
    (lead,) = advance(space, [Lead(1, np.zeros(space.size, "f4"))], [(1.0, weights)], 2, 8, rng)
    step = unlearning_step(space, weights, names, space.triggers(lead, 1)[0], 0.1, rng)
    assert {name: one.shape for name, one in step.items()} == {k: weights[k].shape for k in names}
    assert all(np.isfinite(one).all() for one in step.values())
