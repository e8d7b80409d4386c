"""Noise and samples that nobody can predict or replay: each bit comes from the system."""

import math
import os
from collections.abc import Callable

import numpy as np
import torch

from fedwarden.tensors import Array


class Entropy:
    """Random values from `read`, which gives that many random bytes.

    Only a simulation may pass another source than the system's.
    """

    def __init__(self, read: Callable[[int], bytes] = os.urandom) -> None:
        self._read = read

    def uniform(self, count: int) -> Array:
        """The midpoints of 2⁵² equal parts of (0, 1), so never 0 or 1."""
        parts: Array = np.frombuffer(self._read(8 * count), "<u8") >> 12
        return (parts + 0.5) * 2.0**-52

    def normal(self, count: int) -> torch.Tensor:
        """Standard normal values in float64, by the inverse of their distribution function."""
        values: torch.Tensor = torch.special.ndtri(torch.from_numpy(self.uniform(count)))
        return values

    def poisson_sample(self, rows: int, rate: float) -> Array:
        """Each row independently, with the chance `rate`. The sample may be empty.

        The gaps between such rows are geometric, and drawing those takes no pass over all rows.
        """
        if rate >= 1:
            return np.arange(rows)
        places = np.array([-1.0])
        while places[-1] < rows:
            gaps = np.log(self.uniform(int(rows * rate) + 8)) // math.log1p(-rate) + 1
            places = np.concatenate([places, places[-1] + gaps.cumsum()])
        return places[(places >= 0) & (places < rows)].astype(np.int64)

    def seed(self) -> int:
        return int.from_bytes(self._read(7))
