"""The part of a direction in weight space that the clean set does not explain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.group_gradients import GroupGradients
from fedwarden.tasks.spool import Direction
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

DAMPING = 0.01
"""Added to the Fisher information and to the Gram matrix's diagonal, as a share of its mean."""
_ROUNDING = 1e-2
"""What is left of a unit vector below this is rounding error, and has no direction."""
_TINY = 1e-30
_single_precision = partial(torch.autocast, "cpu", enabled=False)


@dataclass(frozen=True)
class Whitening:
    """v ↦ S (I − Π) S v. Vectors are flat, with the probes' tensors one after another.

    S² is Adam's preconditioner, 1/√F, for the diagonal Fisher information F of the clean set's
    gradients. It stresses the weights that clean inputs seldom use, in which a backdoor must
    live. Π projects on those gradients, which a skewed mix of labels follows. It is damped, since
    in a small model they span every direction.
    """

    sizes: dict[str, int]
    scales: torch.Tensor
    basis: torch.Tensor
    """The scaled gradients, pooled into as many rows as may be held."""
    inverse: torch.Tensor
    """Of their Gram matrix."""

    @classmethod
    def of(cls, probes: GroupGradients) -> "Whitening":
        names = probes.clean.runner.parameters_among({k: probes.weights[k] for k in probes.names})
        sizes = {name: probes.weights[name].size for name in names}
        halves, size = len(probes.grouping.halves), sum(sizes.values())
        basis, (fisher, vector) = zeros(min(halves // 2, probes.held), size), zeros(2, size)
        for number, direction in enumerate(probes.directions):
            _normalise(flatten(direction, sizes, vector))
            fisher.addcmul_(vector, vector)
            basis[number * len(basis) // halves] += vector
        scales = (fisher / fisher.mean().clamp(min=_TINY) + DAMPING).rsqrt_().sqrt_()
        with _single_precision():
            gram = (basis.mul_(scales) @ basis.T).double()
        gram.diagonal().add_(DAMPING * gram.diagonal().mean() + _TINY)
        return cls(sizes, scales, basis, torch.linalg.inv(gram).float())

    def apply(self, vectors: torch.Tensor, controls: torch.Tensor | None = None) -> torch.Tensor:
        """In place, for each row. It leaves each at norm 1, or all zero.

        With `controls`, Π also projects on the control in the same row.
        """
        with _single_precision():
            _normalise(self._residuals(vectors))
            if controls is not None:
                for vector, control in zip(
                    vectors, _normalise(self._residuals(controls)), strict=True
                ):
                    vector.sub_(control, alpha=float(vector @ control))
                    if torch.linalg.vector_norm(vector) < _ROUNDING:
                        vector.zero_()
        return _normalise(vectors.mul_(self.scales))

    def _residuals(self, vectors: torch.Tensor) -> torch.Tensor:
        scaled = _normalise(vectors).mul_(self.scales)
        return scaled.addmm_(scaled @ self.basis.T @ self.inverse, self.basis, alpha=-1)

    def named(self, vector: torch.Tensor) -> Direction:
        parts: Sequence[Array] = np.split(vector.numpy(), np.cumsum(list(self.sizes.values())))
        return dict(zip(self.sizes, parts, strict=False))


def flatten(tensors: Arrays, names: Iterable[str], out: torch.Tensor) -> torch.Tensor:
    np.concatenate([tensors[name].reshape(-1) for name in names], out=out.numpy())
    return out.nan_to_num_(0, 0, 0)


def zeros(*shape: int) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


def _normalise(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.div_(torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp(min=_TINY))
