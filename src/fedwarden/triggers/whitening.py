"""The part of a direction in weight space that the clean set does not explain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.group_gradients import Direction, GroupGradients
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

DAMPING = 0.01
"""Added to the Fisher information, as a share of its mean."""
_RIDGE = 1e-5


@dataclass(frozen=True)
class Whitening:
    """v ↦ S (I − Π) S v. Vectors are flat, with the probes' tensors one after another.

    S² is Adam's preconditioner, 1/√F, for the diagonal Fisher information F of the clean set's
    gradients. It stresses the weights that clean inputs seldom use, in which a backdoor must
    live. Π projects on those gradients, which a skewed mix of labels follows.
    """

    sizes: dict[str, int]
    scales: torch.Tensor
    basis: torch.Tensor
    """The scaled gradients, pooled into as many rows as may be held."""
    inverse: torch.Tensor
    """Of their Gram matrix."""

    @classmethod
    def of(cls, probes: GroupGradients) -> "Whitening":
        sizes = {name: probes.weights[name].size for name in probes.names}
        halves = len(probes.grouping.halves)
        basis = torch.zeros(min(halves // 2, probes.held), sum(sizes.values()))
        fisher = torch.zeros(basis.shape[1])
        vector = torch.empty_like(fisher)
        for number, direction in enumerate(one for batch in probes.batches() for one in batch):
            flatten(direction, sizes, vector)
            vector /= torch.linalg.vector_norm(vector).clamp(min=1e-30)
            fisher.addcmul_(vector, vector)
            basis[number * len(basis) // halves] += vector
        scales = (fisher / fisher.mean().clamp(min=1e-30) + DAMPING).rsqrt_().sqrt_()
        gram = (basis.mul_(scales) @ basis.T).double()
        return cls(sizes, scales, basis, torch.linalg.pinv(gram, rtol=_RIDGE).float())

    def apply(self, vectors: torch.Tensor) -> torch.Tensor:
        """In place, for each row. It leaves each at norm 1, or all zero."""
        scaled = vectors.nan_to_num_(0, 0, 0).mul_(self.scales)
        scaled.addmm_(scaled @ self.basis.T @ self.inverse, self.basis, alpha=-1).mul_(self.scales)
        norms = torch.linalg.vector_norm(scaled, dim=1, keepdim=True)
        return scaled.div_(norms.clamp(min=1e-30)).nan_to_num_(0, 0, 0)

    def named(self, vector: torch.Tensor) -> Direction:
        parts: Sequence[Array] = np.split(vector.numpy(), np.cumsum(list(self.sizes.values())))
        return dict(zip(self.sizes, parts, strict=False))


def flatten(tensors: Arrays, names: Iterable[str], out: torch.Tensor) -> torch.Tensor:
    np.concatenate([tensors[name].reshape(-1) for name in names], out=out.numpy())
    return out
