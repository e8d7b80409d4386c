"""Keeping a model's buffers as they are, where rounds do not carry them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch


@contextmanager
def buffers_restored(
    model: torch.nn.Module, carried: Collection[int] = ()
) -> Iterator[dict[torch.nn.Module, list[str]]]:
    """Undo what the block does to the stored buffers, but for those whose ids are `carried`.

    Afterwards the mapping has, for each module, the names of its own that had changed.
    """
    stored = set(map(id, model.state_dict(keep_vars=True).values())).difference(carried)
    saved = [
        (module, name, buffer, buffer.detach().clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
        if id(buffer) in stored
    ]
    changed: dict[torch.nn.Module, list[str]] = {}
    try:
        yield changed
    finally:
        for module, name, _, values in saved:
            if not torch.equal(module.get_buffer(name), values):
                changed.setdefault(module, []).append(name)
        for module, name, buffer, values in saved:
            buffer.data = values
            setattr(module, name, buffer)
