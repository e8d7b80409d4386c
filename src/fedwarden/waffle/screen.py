"""A fitted screen: the recipe that clients follow, and the model that scores what they send."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.data.labels import as_labels
from fedwarden.errors import FormatError, InputError, check_format, needs_extra
from fedwarden.files import write_atomically
from fedwarden.recipe import Recipe
from fedwarden.tensors import Array, as_array
from fedwarden.verdicts import Reason, Screening
from fedwarden.waffle.classifier import CLIENT_SIZE, CorruptionClassifier
from fedwarden.waffle.embedding import embed
from fedwarden.waffle.outlier_detector import OutlierDetector
from fedwarden.waffle.pixels import Images, PixelRange

SCREEN_VERSION = 1
_METADATA_KEY = "fedwarden.screen"
_LARGEST_VALUE = 1e15


@dataclass(frozen=True, eq=False)
class Screen:
    """Judges a client's images by their embedding. Get one from `fit` or `load`."""

    recipe: Recipe
    threshold: float
    """A client that scores above this is refused."""
    _model: OutlierDetector | CorruptionClassifier = field(repr=False)

    def __post_init__(self) -> None:
        if not 0 < self.threshold < self._model.MAX_SCORE:
            raise InputError(
                f"The threshold of a {self.recipe.method!r} screen must lie between 0 and "
                f"{self._model.MAX_SCORE:g}; got {self.threshold}."
            )

    @classmethod
    def fit(
        cls,
        clean_images: ArrayLike,
        labels: ArrayLike | None = None,
        method: str = "pooled",
        *,
        false_alarm: float = 0.005,
        epochs: int = 100,
        pixel_range: PixelRange | None = None,
        seed: int = 0,
    ) -> "Screen":
        """Fit a screen on images that are known to be clean.

        "pooled" reports about `false_alarm` of clean clients as unfamiliar, and refuses only those
        that also match a fault. `labels` teach it that clients differ in their classes; without
        them it expects the clean set's mix everywhere.
        "wst" and "ft" are the paper's methods, which train for `epochs` and need no labels.
        """
        images = Images.of(clean_images, pixel_range)
        recipe = Recipe(method, *images.size)
        classes = np.zeros(len(images), np.int64) if labels is None else as_labels(labels)[0]
        if len(classes) != len(images):
            raise InputError(f"There are {len(images)} clean images but {len(classes)} labels.")
        if len(images) < (least := _model_class(recipe).MIN_CLEAN_IMAGES):
            raise InputError(
                f"A {method!r} screen needs at least {least} clean images; got {len(images)}."
            )
        if not 0.001 <= false_alarm <= 0.5:
            raise InputError(f"The false-alarm rate must be from 0.001 to 0.5; got {false_alarm}.")
        if epochs < 1:
            raise InputError(f"Training needs at least 1 epoch; got {epochs}.")
        if seed < 0:
            raise InputError(f"The seed must be a whole number from 0 up; got {seed}.")
        rng = np.random.default_rng(seed)
        if method == "pooled":
            detector = OutlierDetector.fit(recipe, images, classes, false_alarm, rng)
            return cls(recipe, OutlierDetector.THRESHOLD, detector)
        # A representant changes with the number of its images, and the network knows one number.
        recipe = replace(recipe, max_images=CLIENT_SIZE)
        return cls(
            recipe,
            CorruptionClassifier.THRESHOLD,
            CorruptionClassifier.fit(recipe, images, epochs, rng),
        )

    def with_threshold(self, threshold: float) -> "Screen":
        """The same screen, more lenient with a higher threshold and stricter with a lower."""
        return replace(self, threshold=float(threshold))

    def embed(self, images: ArrayLike, *, pixel_range: PixelRange | None = None) -> Array:
        """Compute a client's embedding, as `fedwarden.waffle.embed` does from the recipe alone."""
        return embed(self.recipe, images, pixel_range=pixel_range)

    def judge(self, embedding: ArrayLike) -> Screening:
        """Accept or refuse a client. A malformed embedding is refused, never an exception."""
        try:
            values = self._checked(embedding)
        except InputError as error:
            reason = Reason("malformed_embedding", f"Its embedding cannot be judged: {error}.")
            return Screening(False, (reason,), self._model.MAX_SCORE, self.threshold)
        score, reasons = self._model.judge(values, self.threshold)
        accepted = score <= self.threshold
        return Screening(accepted, reasons, score, self.threshold, tuple(values.tolist()))

    def _checked(self, embedding: ArrayLike) -> Array:
        array, recipe = as_array(embedding), self.recipe
        if array.shape != (recipe.embedding_size,):
            raise InputError(
                f"its shape is {array.shape}, and this {recipe.method!r} screen takes "
                f"{recipe.embedding_size} numbers"
            )
        values = array.astype(np.float64)
        if (bad := np.flatnonzero(~(np.abs(values) <= _LARGEST_VALUE))).size:
            raise InputError(f"its value at index {bad[0]} is {values[bad[0]]}")
        if recipe.method == "pooled" and not recipe.min_images <= values[0] <= recipe.max_images:
            raise InputError(
                f"it describes {values[0]:g} images, and the recipe asks for "
                f"{recipe.min_images} to {recipe.max_images}"
            )
        return values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. It holds statistics of the clean images, and none of them."""
        with needs_extra("waffle"):
            from safetensors.numpy import save

        arrays = {name: np.ascontiguousarray(value) for name, value in self._model.arrays.items()}
        header = {
            "version": SCREEN_VERSION,
            "recipe": asdict(self.recipe),
            "threshold": self.threshold,
        }
        content = save(arrays, {_METADATA_KEY: json.dumps(header)})
        try:
            write_atomically(Path(path), content, parents=True)
        except OSError as error:
            raise InputError(f"Cannot write the screen to {path}: {error.strerror}.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Screen":
        """Read a file that `save` wrote."""
        with needs_extra("waffle"):
            from safetensors import SafetensorError, safe_open

        try:
            with safe_open(Path(path), framework="numpy") as file:
                if _METADATA_KEY not in (file.metadata() or {}):
                    raise ValueError("it holds other tensors, such as a model's")
                header = json.loads(file.metadata()[_METADATA_KEY])
                check_format(header["version"], SCREEN_VERSION, f"The screen {path}")
                recipe = Recipe(**header["recipe"])
                shapes = _model_class(recipe).shapes(recipe)
                arrays = {name: file.get_tensor(name) for name in shapes}
            for name, array in arrays.items():
                if array.shape != shapes[name] or not np.isfinite(array).all():
                    raise ValueError(f"its tensor {name!r} is not {shapes[name]} finite numbers")
            return cls(recipe, header["threshold"], _model_class(recipe)(arrays))
        except OSError as error:
            raise InputError(f"The screen {path} cannot be read: {error}.") from error
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{path} is not a screen, or it is damaged: {error}.") from error


def _model_class(recipe: Recipe) -> type[OutlierDetector] | type[CorruptionClassifier]:
    return OutlierDetector if recipe.method == "pooled" else CorruptionClassifier
