"""Local training: which samples a client sees at each step, and the plain loop over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from fedwarden.tensors import Array
from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Matrix, Network, Vector
from fedwarden_worker.privacy.budget import CLIP_NORM, Budget, Plan, poisson_schedule


def reshuffled(recipe: "Recipe", size: int, rng: np.random.Generator) -> list[Array]:
    """The rows of each step, in a new random order for each pass over the shard."""
    if recipe.epochs:
        # A last batch of one sample joins the one before, as batch normalisation needs two.
        cuts = np.arange(recipe.batch_size, size - 1, recipe.batch_size)
        epochs = (rng.permutation(size) for _ in range(recipe.epochs))
        return [batch for order in epochs for batch in np.split(order, cuts)]
    needed = recipe.steps * recipe.batch_size
    order = np.concatenate([rng.permutation(size) for _ in range(-(-needed // size))])
    return list(order[:needed].reshape(recipe.steps, recipe.batch_size))


def cycled(recipe: "Recipe", size: int, rng: np.random.Generator) -> list[Array]:
    """The rows of each step, in one random order that repeats."""
    needed = recipe.epochs * size or recipe.steps * recipe.batch_size
    order = np.resize(rng.permutation(size), needed)
    return np.split(order, np.arange(recipe.batch_size, needed, recipe.batch_size))


@dataclass(frozen=True)
class Recipe:
    """How a client trains in one round. The optimiser starts afresh each time."""

    optimizer: Literal["sgd", "adam"]
    learning_rate: float
    batch_size: int
    steps: int = 0
    epochs: int = 0
    """Above 0, whole passes over the shard replace `steps`."""
    sampler: Callable[["Recipe", int, np.random.Generator], list[Array]] = reshuffled
    fused: bool = True
    """Whether the optimiser is torch's fused one, which is faster and rounds differently."""
    rotation: float = 0.0
    """Each image is turned by a random angle of up to this many degrees."""
    privacy_noise: float = 0.0
    """Above 0, the noise multiplier of DP-SGD, which clips each sample's gradient to norm 1."""
    privacy_epsilon: float = 0.0
    """Above 0, DP-SGD has the noise with which each client spends this ε in `privacy_rounds`."""
    privacy_rounds: int = 0

    def privacy_plan(self, size: int) -> Plan:
        rate, steps = poisson_schedule(size, self.batch_size, self.epochs)
        if self.privacy_epsilon:
            return Budget(self.privacy_epsilon).plan(rate, steps or self.steps, self.privacy_rounds)
        return Plan(self.privacy_noise, rate, steps or self.steps)

    @property
    def private(self) -> bool:
        return bool(self.privacy_noise or self.privacy_epsilon)

    def batches(self, size: int, rng: np.random.Generator) -> list[Array]:
        return self.sampler(self, size, rng)

    def make_optimizer(self, parameters: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.SGD
        return kind(parameters, lr=self.learning_rate, fused=self.fused)


@dataclass(frozen=True)
class Job:
    """One client's training in one round."""

    samples: Examples
    rng: np.random.Generator
    noise: float = 0.0
    """The scale of FL-WBC's perturbation, or 0 for none."""


def rotate(images: torch.Tensor, degrees: Array) -> torch.Tensor:
    """Turn each image about its centre. Corners are filled from the nearest edge."""
    angles = torch.from_numpy(np.radians(degrees)).to(images)
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, "nearest", "border", align_corners=False)


def wbc_perturbation(change: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """FL-WBC: the noise, kept only where the gradient changed by less than it."""
    return noise * (change.abs() < noise.abs())


class Trainer:
    """Trains any module on any task, one client after another."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network = network
        self.recipe = recipe
        self._use_opacus: bool | None = None

    def train(self, weights: Vector, jobs: Sequence[Job]) -> Matrix:
        """Each job's update: its trained weights minus `weights`."""
        updates = np.empty((len(jobs), len(weights)), np.float32)
        for row, job in zip(updates, jobs, strict=True):
            self.network.load(weights)
            self.fit(job)
            np.subtract(self.network.weights(), weights, out=row)
        return updates

    def fit(self, job: Job) -> None:
        """Train the network's module in place."""
        recipe, network = self.recipe, self.network
        network.module.train()
        torch.manual_seed(int(job.rng.spawn(1)[0].integers(2**63)))  # For dropout.
        optimizer, previous = recipe.make_optimizer(network.parameters), None
        for _ in self._private_gradients(job) if recipe.private else self._gradients(job):
            optimizer.step()
            if job.noise:
                gradients = [each.grad for each in network.parameters]
                if previous is not None:
                    self._perturb(job, gradients, previous)
                previous = gradients

    def _outputs(self, job: Job, rows: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """The model's outputs for these rows, and their targets."""
        network, limit = self.network, self.recipe.rotation
        x = network.inputs(job.samples.x[rows])
        if limit and isinstance(x, torch.Tensor) and x.is_floating_point():
            x = rotate(x, job.rng.uniform(-limit, limit, len(x)))
        return network.forward(x), network.tensor(job.samples.y[rows])

    def _gradients(self, job: Job) -> Iterator[None]:
        """Give the parameters each step's gradient in turn."""
        for rows in self.recipe.batches(len(job.samples), job.rng):
            self.network.module.zero_grad()
            torch.autograd.backward(self.network.task.loss(*self._outputs(job, rows)))
            yield

    def _private_gradients(self, job: Job) -> Iterator[None]:
        """The same by a real site's DP-SGD, but with the job's seeded stream as its entropy."""
        from fedwarden_worker.privacy.dp_sgd import DpSgd
        from fedwarden_worker.privacy.entropy import Entropy
        from fedwarden_worker.privacy.validation import probe_rows, refuse_cox, validate

        network, size = self.network, len(job.samples)

        def losses(rows: Array, trainer: Trainer = self) -> torch.Tensor:
            outputs, y = trainer._outputs(job, rows)
            return torch.stack(list(map(network.task.loss, outputs[:, None], y[:, None])))

        if self._use_opacus is None:
            if network.task.guard_loss == "cox":
                raise refuse_cox()
            upright = partial(losses, trainer=Trainer(network, replace(self.recipe, rotation=0)))
            self._use_opacus = validate(network.module, upright, probe_rows(job.samples.y))
        entropy = Entropy(job.rng.bytes)
        steps = DpSgd(network.module, losses, size, size, CLIP_NORM, self._use_opacus, entropy)
        for gradients in steps.gradients(network.parameters, self.recipe.privacy_plan(size)):
            for parameter, gradient in zip(network.parameters, gradients, strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(gradient)
            yield

    @torch.no_grad()
    def _perturb(
        self,
        job: Job,
        gradients: Sequence[torch.Tensor | None],
        previous: Sequence[torch.Tensor | None],
    ) -> None:
        rate = self.recipe.learning_rate
        for parameter, now, before in zip(
            self.network.parameters, gradients, previous, strict=True
        ):
            if now is not None and before is not None:
                # The difference of two exponential variates is a Laplace variate.
                pair = job.rng.standard_exponential((2, *parameter.shape), dtype=np.float32)
                noise = self.network.tensor(job.noise * (pair[0] - pair[1]))
                parameter.add_(wbc_perturbation(now - before, noise), alpha=rate)
