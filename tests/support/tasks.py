"""A small model with learnable data for each kind of task."""

import numpy as np
import torch
from torch import nn

from fedwarden.tasks.evaluator import Evaluator
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples


class Bigram(nn.Module):
    """Takes and returns mappings, as a transformers model does."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 7)

    def forward(self, input_ids, attention_mask=None):
        return {"hidden": input_ids.float(), "logits": self.table(input_ids)}


def case(kind, count=60, seed=0):
    """The model, the inputs, the targets and the loss."""
    torch.manual_seed(0)
    rng = np.random.default_rng(seed)
    x, images = rng.standard_normal((count, 4), "f4"), rng.standard_normal((count, 1, 8, 9), "f4")
    tokens = (rng.integers(7, size=(count, 1)) + np.arange(5)) % 7
    survival = np.stack([np.ceil(rng.exponential(20 * np.exp(-2 * x[:, 0]))), x[:, 3] > -0.7], 1)
    regions = np.digitize(images[:, 0], (-0.5, 0.5))
    return {
        "classes": (nn.Linear(4, 3), x, x[:, :3].argmax(1), "cross-entropy"),
        "binary": (nn.Linear(4, 1), x, x[:, 0] > 0, "bce"),
        "labels": (nn.Linear(4, 3), x, x[:, :3] > 0, "bce"),
        "values": (nn.Linear(4, 1), x, 2.0 * x[:, 0] - x[:, 1], "mse"),
        "survival": (nn.Linear(4, 1), x, survival, "cox"),
        "tokens": (Bigram(), {"input_ids": tokens}, tokens, "cross-entropy"),
        "pixels": (nn.Conv2d(1, 3, 1), images, regions, "cross-entropy"),
        "mask": (nn.Conv2d(1, 1, 1), images, images[:, 0] > 0, "dice"),
        "mask by bce": (nn.Conv2d(1, 1, 1), images, images > 0, "bce"),
        "regions": (nn.Conv2d(1, 3, 1), images, regions, "dice"),
        "own": (nn.Linear(4, 2), x, x[:, :2].astype("f8"), absolute_error),
    }[kind]


KINDS = (
    *("classes", "binary", "labels", "values", "survival", "tokens"),
    *("pixels", "mask", "mask by bce", "regions", "own"),
)


def absolute_error(outputs, targets):
    return (outputs - targets).abs().mean(1)


def evaluator(model, x, y, loss):
    return Evaluator.of(Runner(model), Samples.of((x, y), "test set"), loss, "test set")
