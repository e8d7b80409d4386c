"""The `pooled` screen's model: how far a client's statistics lie outside those of clean clients.

A client that lies far outside is refused if `diagnosis` finds a fault, and otherwise reported.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedwarden.recipe import Recipe
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason
from fedwarden.waffle import corruptions, texture
from fedwarden.waffle.diagnosis import diagnose
from fedwarden.waffle.embedding import sample
from fedwarden.waffle.pixels import Images

SIZES = (20, 40, 80, 160, 320)
"""Client sizes with an ellipsoid each. A client meets that of the largest size that it reaches."""
CONCENTRATIONS = (0.1, 1.0)
"""Dirichlet parameters of the synthetic clients' label mixes."""
CLIENTS = 1000
"""Synthetic clients for each size, concentration and half of the clean images."""
MAX_CLEAN_IMAGES = 5000
SHRINKAGE = 0.1
MIN_DEVIATION = 0.015
"""No statistic is trusted to be steadier than this, however steady it is in the clean set."""

BETAS, SIGMAS = (3, 11), (0.15, 0.5, 1.5)
"""The first of each is harmless: honest sources differ by as much. The next are Waffle's faults."""
SHARES = (0.1, 0.3, 0.6, 0.9, 1.0)
FAULT_IMAGES = 60
STRENGTHS = 5
"""How many strengths of a fault are tried, from Waffle's up."""
_FAULT_WORDS = {"too_blurred": "too blurred", "too_noisy": "too noisy", "unusual": "blank"}


@dataclass(frozen=True, eq=False)
class OutlierDetector:
    """Scores by Mahalanobis distance, in units of the distance that clean clients rarely pass."""

    THRESHOLD: ClassVar[float] = 1.0
    MAX_SCORE: ClassVar[float] = 1e6
    MIN_CLEAN_IMAGES: ClassVar[int] = 100

    arrays: Mapping[str, Array]

    @staticmethod
    def shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
        width = recipe.embedding_size - 1
        return {
            "sizes": (len(SIZES),),
            "centres": (len(SIZES), width),
            "whiteners": (len(SIZES), width, width),
            "too_blurred": (len(BETAS) * len(SHARES), width),
            "too_noisy": (len(SIGMAS) * len(SHARES), width),
        }

    @classmethod
    def fit(
        cls,
        recipe: Recipe,
        images: Images,
        labels: Array,
        false_alarm: float,
        rng: np.random.Generator,
    ) -> "OutlierDetector":
        rows = sample(len(images), MAX_CLEAN_IMAGES, rng)
        clean = texture.describe(recipe, images, rows)
        centres, whiteners = calibrate(clean, labels[rows], false_alarm, rng)
        few = sample(len(rows), FAULT_IMAGES, rng)
        return cls(
            {
                "sizes": np.array(SIZES),
                "centres": centres,
                "whiteners": whiteners,
                **_fault_directions(recipe, images.signed(rows[few]), clean[few], rng),
            }
        )

    def judge(self, embedding: Array, threshold: float) -> tuple[float, tuple[Reason, ...]]:
        """The score and its reason. Unless a fault is found, the score stops at the threshold."""
        level = max(0, np.searchsorted(self.arrays["sizes"], embedding[0], side="right") - 1)
        clean, whitener = self.arrays["centres"][level], self.arrays["whiteners"][level]
        offset = embedding[1:] - clean
        score = min(float(np.linalg.norm(offset @ whitener)), self.MAX_SCORE)
        if score <= threshold:
            return score, ()
        detail = (
            f"their finest detail is {np.exp(np.clip(offset[0], -30, 30)):.2f} times that of the "
            "clean images"
        )
        covariance = np.linalg.pinv(whitener @ whitener.T, hermitian=True)
        fault = diagnose(embedding[1:], clean, covariance, *self._changes(clean))
        if fault is None:
            message = (
                f"Its images are unlike the clean ones: they are {score / threshold:.2f} times as "
                f"far from them as clean images may be, and {detail}. They do not clearly match "
                "strong blur, strong noise or blank images, and may come from another source, so "
                "they are accepted."
            )
            return threshold, (Reason("unfamiliar", message),)
        which = "Its images" if fault.share > 0.85 else f"About {fault.share:.0%} of its images"
        message = (
            f"{which} are {_FAULT_WORDS[fault.code]}: they score {score:.2f} against a threshold "
            f"of {threshold:g}, and {detail}."
        )
        return score, (Reason(fault.code, message),)

    def _changes(self, clean: Array) -> tuple[Array, dict[str, Array]]:
        """The clean statistics after each harmless change, and after each fault by its code."""
        whole = slice(SHARES.index(1), None, len(SHARES))
        soft, blurred = clean + self.arrays["too_blurred"][whole]
        grainy, noisy, noisiest = clean + self.arrays["too_noisy"][whole]
        return np.stack([soft, grainy]), {
            "too_blurred": np.linspace(blurred, texture.blurred_to_the_limit(blurred), STRENGTHS),
            "too_noisy": np.linspace(noisy, noisiest, STRENGTHS),
            "unusual": texture.blank(clean)[np.newaxis],
        }


def calibrate(
    clean: Array, labels: Array, false_alarm: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For each size, a centre and a map under which `false_alarm` of clean clients pass norm 1.

    Clients made of one half of the images are measured against the other half's ellipsoid, so
    the limit includes the error of a small clean set. The rate holds for each concentration.
    """
    # Sorted by class and dealt in turn, each half has half of every class.
    order = np.lexsort((rng.random(len(labels)), labels))
    centres, whiteners = [], []
    for size in SIZES:
        first, second = (
            np.stack([_clients(clean[half], labels[half], size, c, rng) for c in CONCENTRATIONS])
            for half in (order[::2], order[1::2])
        )
        held_out = np.hstack([_distances(first, second), _distances(second, first)])
        limit = np.quantile(held_out, 1 - false_alarm, axis=1, method="higher").max()
        centre, whitener = _ellipsoid(np.concatenate([first, second]))
        centres.append(centre)
        whiteners.append(whitener / max(limit, 1))
    return np.stack(centres), np.stack(whiteners)


def _clients(
    clean: Array, labels: Array, size: int, concentration: float, rng: np.random.Generator
) -> Array:
    """The statistics of clients drawn, with replacement, from images that are sorted by label."""
    _, starts, counts = np.unique(labels, return_index=True, return_counts=True)
    drawn = rng.multinomial(size, rng.dirichlet(np.full(len(starts), concentration), CLIENTS))
    classes = np.repeat(np.tile(np.arange(len(starts)), CLIENTS), drawn.ravel())
    own = starts[classes] + rng.integers(counts[classes])
    kept = rng.random(len(own)) < _class_reliability(clean, starts, counts)
    rows = np.where(kept, own, rng.integers(len(clean), size=len(own)))
    return texture.pool(clean[rows.reshape(CLIENTS, size)])


def _class_reliability(clean: Array, starts: Array, counts: Array) -> float:
    """The share of the spread of the class means that is real, by an analysis of variance.

    With a few images a class, the rest is chance, and would widen the ellipsoid for nothing.
    """
    if len(counts) == 1:
        return 1.0
    means = np.add.reduceat(clean, starts) / counts[:, np.newaxis]
    within = ((clean - means.repeat(counts, axis=0)) ** 2).sum() / max(1, len(clean) - len(means))
    seen = means.var(axis=0, ddof=1).sum() + 1e-12
    return float(np.sqrt(max(0, 1 - within * (1 / counts).mean() / seen)))


def _ellipsoid(clients: Array) -> tuple[Array, Array]:
    """The mean, and a whitening map from the covariance shrunk toward its diagonal."""
    points = clients.reshape(-1, clients.shape[-1]).astype(np.float64)
    ridge = np.diag(SHRINKAGE * points.var(axis=0) + MIN_DEVIATION**2)
    variances, axes = np.linalg.eigh(np.cov(points, rowvar=False) + ridge)
    return points.mean(axis=0), axes / np.sqrt(variances)


def _distances(clients: Array, reference: Array) -> Array:
    centre, whitener = _ellipsoid(reference)
    return np.asarray(np.linalg.norm((clients - centre) @ whitener, axis=-1))


def _fault_directions(
    recipe: Recipe, pixels: Array, clean: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """The directions in which blur and noise, in part or all of the images, move the statistics."""

    def directions(corrupted: Array) -> list[Array]:
        faulty = texture.describe(recipe, Images(corrupted, -1, 1), np.arange(len(pixels)))
        order = rng.permutation(len(clean))[:, np.newaxis]
        mixed = (np.where(order < share * len(clean), faulty, clean) for share in SHARES)
        return [texture.pool(client) - texture.pool(clean) for client in mixed]

    blurred, noised = [], []
    for beta in BETAS:
        corruptions.blur_in_place(copy := pixels.copy(), beta)
        blurred += directions(copy)
    for sigma in SIGMAS:
        corruptions.noise_in_place(copy := pixels.copy(), sigma, rng)
        noised += directions(copy)
    return {"too_blurred": np.stack(blurred), "too_noisy": np.stack(noised)}
