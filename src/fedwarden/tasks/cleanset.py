"""The server's few clean samples, and what a model makes of them."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tasks.evaluator import Evaluator
from fedwarden.tasks.objectives import Loss, Objective
from fedwarden.tasks.objectives.cross_entropy import CrossEntropy
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array, Arrays

if TYPE_CHECKING:
    from fedwarden.triggers.spaces import Space

MIN_PER_CLASS = 2
MIN_SAMPLES = 4


class CleanSet:
    """The clean few-shot set D′, bound to the model's architecture and its task.

    `classes` is 0 unless each sample has one class, and the class figures need it not to be.
    """

    def __init__(
        self,
        runner: Runner,
        samples: Samples,
        loss: Objective | Loss | str = "cross-entropy",
        names: Sequence[str] = (),
        feature_names: Sequence[str] = (),
        spool_dir: Path | None = None,
    ) -> None:
        self._evaluator = Evaluator.of(runner, samples.shuffled(), loss, "clean set")
        self.runner, self.samples = runner, self._evaluator.samples
        self.objective = self._evaluator.objective
        self.labels, self.classes = self.samples.targets, self.objective.classes
        self._inspected, self._names = False, tuple(names)
        self.feature_names = tuple(feature_names)
        """Of the input's columns, or of the vocabulary's tokens, to describe a trigger."""
        self.spool_dir = spool_dir
        """For gradients that do not fit in memory. None is the system's temporary folder."""
        labels = self.labels if self.classes else np.zeros(0, int)
        self._sizes = np.bincount(labels, minlength=self.classes)
        scarce = np.flatnonzero(self._sizes < MIN_PER_CLASS).tolist()
        if not self.classes or (scarce and isinstance(self.objective, CustomLoss)):
            self.classes = 0
            self._require_evidence()
        elif scarce:
            listed = ", ".join(f"{self._sizes[c]} of class {c}" for c in scarce[:10])
            raise InputError(
                f"The clean set needs at least {MIN_PER_CLASS} samples of each of the model's "
                f"{self.classes} classes, and has {listed}{', ...' * (len(scarce) > 10)}. "
                "Where classes are rare by nature, as next words are, give the loss as a function."
            )

    @property
    def class_names(self) -> list[str]:
        """For sentences. The user's names are given too, if there is one for each class."""
        names = self._names if len(self._names) == self.classes else [""] * self.classes
        return [
            f"class {number}" + f" ({name!r})" * (name not in ("", str(number)))
            for number, name in enumerate(names)
        ]

    @cached_property
    def trigger_space(self) -> "Space | InputError":
        """The triggers that its inputs allow, or why none can be searched for."""
        from fedwarden.triggers.search import searchable_space

        try:
            return searchable_space(self)
        except InputError as error:
            return error

    def inspect_base(self, weights: Arrays) -> None:
        """In the first round, warn if what the global model leaves out looks never loaded."""
        first, self._inspected = not self._inspected, True
        if first and (names := self.runner.untrained(weights)):
            warnings.warn(
                f"The model's frozen base seems never to have been loaded: rounds do not carry "
                f"{names[0]!r} and other tensors, which look newly initialised. Unless the sites "
                "hold the same values, the clean set will find their honest updates harmful.",
                stacklevel=2,
            )

    def logits(self, weights: Arrays, *, batch_statistics: bool = False) -> Array:
        return self._evaluator.scores(weights, batch_statistics=batch_statistics)

    def class_means(self, values: Array) -> Array:
        """The mean of a per-sample figure within each class."""
        return np.asarray(np.bincount(self.labels, values, self.classes) / self._sizes)

    def class_losses(self, weights: Arrays) -> Array:
        """F(w, D′_c) for each class c."""
        if isinstance(self.objective, CrossEntropy):  # In double precision, for the t-test.
            return self.class_means(_cross_entropy(self.logits(weights), self.labels))
        return self.class_means(self._evaluator.losses(weights))

    def _require_evidence(self) -> None:
        if len(self.samples) < MIN_SAMPLES:
            raise InputError(
                f"The clean set needs at least {MIN_SAMPLES} samples, and has {len(self.samples)}."
            )
        if self.objective.name == "cox" and (events := self.labels[:, 1].sum()) < MIN_PER_CLASS:
            raise InputError(
                f"The clean set needs at least {MIN_PER_CLASS} events, and has {events:.0f}: "
                "censored times alone say nothing of risk."
            )


def _cross_entropy(logits: Array, labels: Array) -> Array:
    """Each sample's loss. It is NaN where the logits are not finite."""
    with np.errstate(invalid="ignore"):
        shifted = logits - logits.max(axis=1, keepdims=True)
    totals = np.log(np.exp(shifted).sum(axis=1))
    return np.asarray(totals - shifted[np.arange(len(labels)), labels])
