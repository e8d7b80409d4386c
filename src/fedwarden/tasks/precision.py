"""Running a model in full float32 precision, so that a verdict does not depend on the device.

By default cuDNN rounds a convolution's inputs to TF32's 10 bits, and a training script often asks
for the same in matrix products, or for autocast. A review compares small differences of
gradients, which that rounding disturbs.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fedwarden.errors import needs_extra

with needs_extra("detector"):
    import torch

_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@contextmanager
def full_precision(device: str) -> Iterator[None]:
    """Torch's switches belong to the process, so the last thread to leave puts them back."""
    global _users
    with _lock:
        if not _users:
            _restore.enter_context(_no_reduced_precision())
        _users += 1
    try:
        with casting(device, None):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def casting(device: str, dtype: torch.dtype | None) -> torch.autocast:
    """Autocast to this dtype, or none at all."""
    return torch.autocast(torch.device(device).type, dtype, enabled=dtype is not None)


@contextmanager
def _no_reduced_precision() -> Iterator[None]:
    """Torch has two sets of switches, and raises in any code that finds them at odds."""
    backends: Any = torch.backends
    operators = []
    if hasattr(backends, "fp32_precision"):  # The second set came with torch 2.9.
        operators += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        operators += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    precisions = [operator.fp32_precision for operator in operators]
    tf32 = _unless_overridden(lambda: backends.cudnn.allow_tf32, default=True)
    matmul = _unless_overridden(torch.get_float32_matmul_precision, default="highest")

    def switch(tf32: bool, matmul: str, precisions: list[str]) -> None:
        backends.cudnn.allow_tf32 = tf32
        torch.set_float32_matmul_precision(matmul)
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = "none"  # If it can, it goes on following the global switch.
            if operator.fp32_precision != precision:
                operator.fp32_precision = precision

    switch(False, "highest", ["ieee"] * len(operators))
    try:
        yield
    finally:
        switch(tf32, matmul, precisions)


def _unless_overridden(read: Callable[[], Any], default: Any) -> Any:
    """A switch of the first set, which torch refuses to read once the second says otherwise."""
    try:
        return read()
    except RuntimeError:
        return default
