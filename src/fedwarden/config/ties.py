"""Parameters that are tied through `.data`, which a copy or a change of device would part."""

import torch


def aliases(model: torch.nn.Module) -> list[tuple[torch.nn.Module, str, torch.nn.Parameter]]:
    """Each parameter that views its memory as an earlier one does: module, name, and that one."""
    first: dict[object, torch.nn.Parameter] = {}
    found = []
    for module in model.modules():
        for name, each in module.named_parameters(recurse=False):
            if type(each) is torch.nn.Parameter and not each.is_sparse and each.data_ptr():
                view = each.device, each.data_ptr(), each.dtype, each.shape, each.stride()
                if (kept := first.setdefault(view, each)) is not each:
                    found.append((module, name, kept))
    return found


def tie(model: torch.nn.Module) -> None:
    """Make one parameter of such, in place."""
    for module, name, kept in aliases(model):
        kept.requires_grad |= module.get_parameter(name).requires_grad
        setattr(module, name, kept)
