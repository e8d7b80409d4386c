"""An independent accountant, and small private sites."""

from functools import partial

import numpy as np
import torch
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.pld import PLDAccountant
from torch import nn

from fedwarden_worker import Budget, Ledger
from fedwarden_worker.trainer import TorchTrainer

LINEAR = {"weight": np.zeros((2, 4), "f4"), "bias": np.zeros(2, "f4")}


def reference_epsilon(noise_multiplier, sample_rate, steps, delta):
    """By Google's `dp-accounting`, which shares no code with Opacus."""
    step = PoissonSampledDpEvent(sample_rate, GaussianDpEvent(noise_multiplier))
    return PLDAccountant().compose(step, steps).get_epsilon(delta)


def rows(count=40, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, 4), "f4")
    return x, (x[:, 0] > 0).astype(int)


def private_site(folder, model=None, data=None, *, options=None, **budget):
    """A trainer of `LINEAR` by default, with 4 steps a round."""
    return TorchTrainer(
        nn.Linear(4, 2) if model is None else model,
        *(data or rows()),
        partial(torch.optim.SGD, lr=0.1),
        privacy=Ledger(Budget(**{"epsilon": 3} | budget), folder),
        **{"batch_size": 10} | (options or {}),
    )
