"""The paper's classifier: an MLP trained on synthetic clients that are clean, blurred or noisy."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.recipe import Recipe
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason
from fedwarden.waffle import corruptions, spectra
from fedwarden.waffle.embedding import sample, transform
from fedwarden.waffle.pixels import LUMA, Images, grey

CLIENT_SIZE = 100
HIDDEN = (128, 64, 32)
BATCH_SIZE = 32
EPOCH_CLIENTS = 1024
"""An epoch trains on up to this many of the clients made so far. On its own few dozen new ones
alone, the network would end its training far from converged."""
MAX_CLEAN_IMAGES = 10_000
MAX_CLEAN_PIXELS = 2**25


@dataclass(frozen=True, eq=False)
class CorruptionClassifier:
    """Scores an embedding by the probability that its images are corrupted."""

    THRESHOLD: ClassVar[float] = 0.5
    MAX_SCORE: ClassVar[float] = 1.0
    MIN_CLEAN_IMAGES: ClassVar[int] = 4 * CLIENT_SIZE

    arrays: Mapping[str, Array]
    """Each layer as (inputs + 1) x outputs: its weights, and last its bias."""

    @staticmethod
    def shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
        pairs = pairwise((recipe.embedding_size, *HIDDEN, 1))
        return {f"layer{i}": (inputs + 1, outputs) for i, (inputs, outputs) in enumerate(pairs)}

    @classmethod
    def fit(
        cls, recipe: Recipe, images: Images, epochs: int, rng: np.random.Generator
    ) -> "CorruptionClassifier":
        with needs_extra("waffle"):
            from sklearn.neural_network import MLPClassifier

        seed = int(rng.integers(2**32))
        network = MLPClassifier(HIDDEN, "tanh", alpha=0, shuffle=False, random_state=seed)
        for embeddings, corrupted in _epochs(recipe, images, epochs, rng):
            network.set_params(batch_size=min(BATCH_SIZE, len(embeddings)))
            network.partial_fit(embeddings, corrupted, classes=[False, True])
        layers = map(np.vstack, zip(network.coefs_, network.intercepts_, strict=True))
        return cls(dict(zip(cls.shapes(recipe), layers, strict=True)))

    def score(self, embedding: Array) -> float:
        """The forward pass over the stored weights, so that judging imports no scikit-learn."""
        *hidden, last = (self.arrays[name] for name in sorted(self.arrays))
        x = standardise(embedding[np.newaxis])
        for layer in hidden:
            x = np.tanh(x @ layer[:-1] + layer[-1])
        logit = x @ last[:-1] + last[-1]
        return float(((1 + np.tanh(logit / 2)) / 2).item())  # The sigmoid, without overflow.

    def judge(self, embedding: Array, threshold: float) -> tuple[float, tuple[Reason, ...]]:
        """The score, and a reason if it is above the threshold."""
        if (score := self.score(embedding)) <= threshold:
            return score, ()
        message = (
            f"Its images look blurred or noisy, with probability {score:.2f} "
            f"(the threshold is {threshold:g})."
        )
        return score, (Reason("corrupted", message),)


def standardise(embeddings: Array) -> Array:
    """Each embedding by its own mean and deviation."""
    centred = embeddings - embeddings.mean(axis=1, keepdims=True)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-12), dtype=np.float32)


def synthetic_clients(
    images: Array, noise_gain: float, rng: np.random.Generator
) -> Iterator[tuple[Array, bool]]:
    """One epoch's clients, made of grey images, and whether each is corrupted.

    An image stays clean with probability ½, and is otherwise blurred or noised at a strength of
    its own. Each of the three pools is cut into clients.
    """
    sizes = rng.multinomial(len(images), (0.5, 0.25, 0.25))
    clean, blurred, noised = np.split(images[rng.permutation(len(images))], sizes.cumsum()[:2])
    betas = rng.choice(corruptions.KERNEL_SIZES, len(blurred))
    sigmas = noise_gain * rng.uniform(*corruptions.SIGMA_RANGE, len(noised))
    corruptions.blur_in_place(blurred[:, np.newaxis], betas)
    corruptions.noise_in_place(noised[:, np.newaxis], sigmas, rng)
    for pool, corrupted in ((clean, False), (blurred, True), (noised, True)):
        for end in range(CLIENT_SIZE, len(pool) + 1, CLIENT_SIZE):
            yield pool[end - CLIENT_SIZE : end], corrupted


def _epochs(
    recipe: Recipe, images: Images, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Each epoch's embeddings in random order, and whether each is of a corrupted client."""
    limit = min(MAX_CLEAN_IMAGES, MAX_CLEAN_PIXELS // (recipe.height * recipe.width))
    pixels = grey(images.signed(sample(len(images), limit, rng)))
    # Both faults are linear, so they can follow the conversion to grey at a third of the cost.
    # Independent noise in three channels is noise of ‖LUMA‖ times that deviation in grey.
    gain = 1.0 if images.array.shape[1] == 1 else float(np.linalg.norm(LUMA))
    made: deque[tuple[Array, bool]] = deque(maxlen=10 * EPOCH_CLIENTS)
    for _ in range(epochs):
        clients = [(spectra.representant(x), y) for x, y in synthetic_clients(pixels, gain, rng)]
        embeddings = standardise(transform(recipe, np.stack([image for image, _ in clients])))
        made.extend(zip(embeddings, (corrupted for _, corrupted in clients), strict=True))
        chosen = [made[row] for row in rng.permutation(len(made))[:EPOCH_CLIENTS]]
        yield np.stack([x for x, _ in chosen]), np.array([y for _, y in chosen])
