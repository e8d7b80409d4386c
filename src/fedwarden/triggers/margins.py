"""The margin of a class, which is all that the search and its probes differentiate."""

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch


def margins(scores: torch.Tensor, targets: Array) -> torch.Tensor:
    """log p − log(1 − p) of each sample's target. Unlike a loss, it does not saturate."""
    index = torch.as_tensor(targets, device=scores.device)[:, None]
    return scores.gather(1, index)[:, 0] - scores.scatter(1, index, -torch.inf).logsumexp(1)
