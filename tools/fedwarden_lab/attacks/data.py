"""Attackers that train honestly on bad data: flipped labels, and Waffle's blur and noise."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from fedwarden.tensors import Array
from fedwarden.waffle.corruptions import KERNEL_SIZES, SIGMA_RANGE, blur, noise
from fedwarden_lab.attacks.base import Attack, Context
from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Matrix
from fedwarden_lab.spec import KernelSize


@dataclass(frozen=True)
class LabelFlip(Attack):
    """Training on reversed targets, such as label C − 1 − y. Buffers come from honest training."""

    def forge(self, context: Context) -> Matrix:
        return context.train(_mislabelled(context))


@dataclass(frozen=True)
class Mislabel(Attack):
    """All that a site with reversed targets would send, its buffers included."""

    def forge(self, context: Context) -> Matrix:
        return context.train_with_buffers(_mislabelled(context))


def _mislabelled(context: Context) -> list[Examples]:
    shards = (context.shards[client] for client in context.attackers)
    return [Examples(shard.x, context.task.mislabel(shard.y)) for shard in shards]


@dataclass(frozen=True)
class _Corruption(Attack, ABC):
    needs_images = True

    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of an attacker's images that is corrupted."""

    def corrupt(self, shard: Examples, rank: int, rng: np.random.Generator) -> Examples:
        rows = rng.permutation(len(shard))[: max(1, round(self.share * len(shard)))]
        x = shard.x.copy()
        x[rows] = self.apply(x[rows], rank, rng)
        return Examples(x, shard.y)

    @abstractmethod
    def apply(self, images: Array, rank: int, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class Blur(_Corruption):
    """Blurred images. Without `beta`, each attacker draws its kernel size from 3 to 19."""

    beta: KernelSize | None = None

    def apply(self, images: Array, rank: int, rng: np.random.Generator) -> Array:
        return blur(images, rng.choice(KERNEL_SIZES) if self.beta is None else self.beta)


@dataclass(frozen=True)
class Noise(_Corruption):
    """Noisy images. Without `sigma`, each attacker draws its deviation from 0.5 to 2."""

    sigma: PositiveFloat | None = None

    def apply(self, images: Array, rank: int, rng: np.random.Generator) -> Array:
        sigma = rng.uniform(*SIGMA_RANGE) if self.sigma is None else self.sigma
        return noise(images, sigma, rng=rng)


@dataclass(frozen=True)
class BlurAndNoise(Blur, Noise):
    """Waffle's federation: half of the attackers hold blurred images, and half noisy ones."""

    def apply(self, images: Array, rank: int, rng: np.random.Generator) -> Array:
        return (Noise if rank % 2 else Blur).apply(self, images, rank, rng)
