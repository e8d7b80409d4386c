"""What the detector knows of the examples: their architectures, and ten images of each class."""

from importlib.resources import files

import numpy as np
import torch


def linear():
    """The Flower app's model. Its tensors are named `weight` and `bias`."""
    return torch.nn.Linear(784, 10)


class Matrix(torch.nn.Module):
    """The FLARE job's model. FLARE's NumPy recipe names its one tensor `numpy_key`."""

    def __init__(self):
        super().__init__()
        self.numpy_key = torch.nn.Parameter(torch.zeros(10, 784))

    def forward(self, x):
        return x @ self.numpy_key.T


def clean_set():
    """Images from the end of the training file, which no client holds."""
    with np.load(files("fedwarden_lab") / "demo/data/train.npz") as data:
        x, y = data["x"], data["y"]
    rows = np.concatenate([np.flatnonzero(y == label)[-10:] for label in range(10)])
    return x[rows].reshape(-1, 784) / np.float32(255), y[rows]
