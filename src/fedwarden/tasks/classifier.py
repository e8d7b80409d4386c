"""The default task in short: a model with one class a sample."""

from typing import TYPE_CHECKING

import numpy as np

from fedwarden.tasks.evaluator import Evaluator
from fedwarden.tasks.objectives.classes import CrossEntropy
from fedwarden.tasks.outputs import Head, Outputs, main_tensor
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples as Samples
from fedwarden.tensors import Array, Arrays
from fedwarden.verdicts import Evaluation

if TYPE_CHECKING:
    import torch


class Classifier(Runner):
    """A runner that takes any labelled samples. To use the same ones often, keep an `Evaluator`."""

    def logits(self, weights: Arrays, samples: Samples, *, batch_statistics: bool = False) -> Array:
        """The N x C scores of the model with these weights."""
        return self._exam(samples).scores(weights, batch_statistics=batch_statistics)

    def evaluate(self, weights: Arrays, samples: Samples) -> Evaluation:
        return self._exam(samples).evaluate(weights)

    def count_classes(self, samples: Samples, what: str) -> int:
        """Try the model on the samples, and return its number of classes."""
        return self._exam(samples, what).objective.classes

    def _exam(self, samples: Samples, what: str = "data") -> Evaluator:
        return Evaluator.of(self, samples, CrossEntropy(), what)


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Each sample's loss. It is NaN where the logits are not finite."""
    with np.errstate(invalid="ignore"):
        shifted = logits - logits.max(axis=1, keepdims=True)
    totals = np.log(np.exp(shifted).sum(axis=1))
    return np.asarray(totals - shifted[np.arange(len(labels)), labels])


def class_scores(output: Outputs) -> "torch.Tensor":
    """N x C logits from a tensor, a tuple or a transformers output. One logit is two classes."""
    head = Head(None if main_tensor(output).ndim == 1 else -1)
    return CrossEntropy(head=head).scores(output).float()
