"""Local training: which samples a client sees at each step, and the plain loop over them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from fedwarden.errors import InputError, needs_extra
from fedwarden.tensors import Array
from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Matrix, Network, Vector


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
        with ExitStack() as hooks:
            if recipe.privacy_noise:
                optimizer = self._with_dp_sgd(optimizer, job.rng, hooks)
            for rows in recipe.batches(len(job.samples), job.rng):
                x, y = network.inputs(job.samples.x[rows]), network.tensor(job.samples.y[rows])
                if isinstance(x, torch.Tensor) and x.is_floating_point():
                    if recipe.rotation:
                        x = rotate(x, job.rng.uniform(-recipe.rotation, recipe.rotation, len(x)))
                    x.requires_grad_(bool(recipe.privacy_noise))  # Or torch warns of the hooks.
                optimizer.zero_grad()
                network.task.loss(network.forward(x), y).backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                if job.noise:
                    gradients = [each.grad for each in network.parameters]
                    if previous is not None:
                        self._perturb(job, gradients, previous)
                    previous = gradients

    def _with_dp_sgd(
        self, optimizer: torch.optim.Optimizer, rng: np.random.Generator, hooks: ExitStack
    ) -> torch.optim.Optimizer:
        """Opacus's optimiser. Its hooks stay on the module until `hooks` closes."""
        with needs_extra("privacy"):
            from opacus import GradSampleModule
            from opacus.optimizers import DPOptimizer
            from opacus.validators import ModuleValidator

        if problems := ModuleValidator.validate(self.network.module):
            raise InputError(f"privacy_noise cannot be used with this model: {problems[0]}")
        hooks.callback(GradSampleModule(self.network.module).to_standard_module)
        private: torch.optim.Optimizer = DPOptimizer(
            optimizer,
            noise_multiplier=self.recipe.privacy_noise,
            max_grad_norm=1.0,
            expected_batch_size=self.recipe.batch_size,
            generator=torch.Generator(self.network.device).manual_seed(int(rng.integers(2**63))),
        )
        return private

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
