"""What a site does with the global model: train on its own rows."""

import copy
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import nn

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array
from fedwarden_lab.natural.files import Rows
from fedwarden_lab.natural.networks import LowRank
from fedwarden_lab.natural.studies import Study

Tensors: TypeAlias = dict[str, Array]
_PRETRAINING_STEPS = 200


class LocalTraining:
    """One model that every site trains in its turn."""

    def __init__(self, study: Study, model: nn.Module, privacy_noise: float = 0.0) -> None:
        self._study, self._noise = study, privacy_noise
        self._runner = self._model = copy.deepcopy(model)
        frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
        self._shared = {k: v for k, v in self._model.state_dict().items() if k not in frozen}
        if privacy_noise:
            with needs_extra("privacy"):
                from opacus import GradSampleModule
            self._runner = GradSampleModule(self._model)

    def weights(self) -> Tensors:
        return {name: tensor.numpy().copy() for name, tensor in self._shared.items()}

    def train(self, weights: Tensors, rows: Rows, rng: np.random.Generator, steps: int) -> Tensors:
        """`steps` batches, or with 0 one epoch."""
        self._load(weights).train()
        optimizer = self._optimizer(rng)
        x, y = torch.from_numpy(rows.x), torch.from_numpy(rows.y)
        x.requires_grad_(bool(self._noise))  # Or torch warns of Opacus's hooks.
        for batch in _batches(len(rows), self._study.batch_size, steps, rng):
            optimizer.zero_grad()
            self._study.goal.loss(self._runner(x[batch]), y[batch]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        return self.weights()

    @torch.no_grad()
    def score(self, weights: Tensors, rows: Rows) -> float:
        outputs = self._load(weights).eval()(torch.from_numpy(rows.x))
        return self._study.goal.score(outputs.numpy(), rows.y)

    def _load(self, weights: Tensors) -> nn.Module:
        for name, tensor in self._shared.items():
            tensor.copy_(torch.as_tensor(weights[name]))
        return self._runner

    def _optimizer(self, rng: np.random.Generator) -> torch.optim.Optimizer:
        kind = torch.optim.Adam if self._study.optimizer == "adam" else torch.optim.SGD
        trained = [each for each in self._model.parameters() if each.requires_grad]
        optimizer: torch.optim.Optimizer = kind(trained, self._study.learning_rate)
        if self._noise:
            from opacus.optimizers import DPOptimizer

            optimizer = DPOptimizer(
                optimizer,
                noise_multiplier=self._noise,
                max_grad_norm=1.0,
                expected_batch_size=self._study.batch_size,
                generator=torch.Generator().manual_seed(int(rng.integers(2**63))),
            )
        return optimizer


def first_model(study: Study, rows: Rows, rng: np.random.Generator) -> nn.Module:
    """The model at the start. A base for adapters has learnt the rows upside down."""
    torch.manual_seed(int(rng.integers(2**63)))
    model = study.model()
    if not study.adapters:
        return model
    training, turned = (
        LocalTraining(study, model),
        Rows(np.flip(rows.x, 2).copy(), rows.y, rows.site),
    )
    learnt = training.train(training.weights(), turned, rng, _PRETRAINING_STEPS)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in learnt.items()})
    layers = model.children()
    return nn.Sequential(*(LowRank(one) if isinstance(one, nn.Linear) else one for one in layers))


def _batches(size: int, batch: int, steps: int, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    order = rng.permutation(size)
    return iter(torch.split(torch.from_numpy(np.resize(order, steps * batch or size)), batch))
