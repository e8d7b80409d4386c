"""Steps in float32 for a model that runs in half precision.

The method is that of Micikevicius et al. (2018), "Mixed Precision Training".
"""

from collections.abc import Sequence

import torch

_FIRST_LOSS_SCALE = 2.0**16


class MasterWeights:
    """What the optimizer changes: each trained parameter, or a float32 copy of a narrower one.

    Args:
        model: Its other tensors keep their dtype, and are not copied.
        starts: Each trained parameter, with its values in the global model.
    """

    def __init__(
        self, model: torch.nn.Module, starts: Sequence[tuple[torch.nn.Parameter, torch.Tensor]]
    ) -> None:
        self._model = model
        self._pairs = [
            (own, own if own.itemsize >= 4 else _widened(start, own.device))
            for own, start in starts
        ]
        self.parameters = [master for _, master in self._pairs]
        # Small gradients underflow in float16, so the loss is scaled up as far as they allow.
        narrow = any(each.dtype == torch.float16 for each in model.parameters())
        self._scale = _FIRST_LOSS_SCALE if narrow else 1.0

    def backward(self, loss: torch.Tensor) -> None:
        """Give the masters the loss's gradients. They are dense, as most optimizers need."""
        while True:
            self._model.zero_grad()
            torch.autograd.backward(loss * self._scale, retain_graph=self._scale > 1)
            for own, master in self._pairs:
                master.grad = None if own.grad is None else own.grad.to_dense().to(master.dtype)
            if self._scale == 1:
                return
            gradients = [each.grad for each in self.parameters if each.grad is not None]
            if all(each.div_(self._scale).isfinite().all() for each in gradients):
                return
            self._scale /= 4

    def set_gradients(self, gradients: Sequence[torch.Tensor]) -> None:
        """In place of `backward`, one for each trained parameter."""
        for master, gradient in zip(self.parameters, gradients, strict=True):
            master.grad = torch.empty_like(master).copy_(gradient)

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        if isinstance(optimizer, torch.optim.SparseAdam):  # It takes no dense gradients.
            for each in self.parameters:
                each.grad = None if each.grad is None else each.grad.to_sparse(1)
        optimizer.step()
        for own, master in self._pairs:
            if master is not own:
                own.copy_(master)


def _widened(values: torch.Tensor, device: torch.device) -> torch.nn.Parameter:
    return torch.nn.Parameter(values.to(device, torch.float32, copy=True))
