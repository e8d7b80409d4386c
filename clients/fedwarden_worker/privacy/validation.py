"""Whether a model and its loss allow DP-SGD, found by running them on a few rows.

Clipping bounds a row's effect only if that row changes nothing but its own gradient.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedwarden.errors import InputError
from fedwarden.tasks.precision import full_precision
from fedwarden.tensors import Array
from fedwarden_worker.privacy.gradients import (
    Gradients,
    Losses,
    Parameters,
    by_opacus,
    gradient_of,
    opacus_hooks,
)

_REFUSAL = "Differential privacy cannot be used with this model"
_ADVICE = "Replace it, as batch normalisation by GroupNorm or LayerNorm, or freeze its parameters."
_PROBES = 12
_EMBEDDINGS = torch.nn.Embedding, torch.nn.EmbeddingBag


def training_mode(model: torch.nn.Module) -> None:
    """Train, except in frozen modules with buffers, whose statistics are then constants."""
    model.train()
    for module in model.modules():
        own, buffers = list(module.parameters(recurse=False)), list(module.buffers(recurse=False))
        if own and buffers and not any(each.requires_grad for each in module.parameters()):
            module.training = False


def probe_rows(targets: Array) -> Array:
    """A few rows, from the whole range of targets, of which any four in a row differ."""
    order = np.argsort(targets.reshape(len(targets), -1).sum(axis=1), kind="stable")
    places = np.linspace(0, len(order) - 1, _PROBES).astype(int)
    return np.asarray(order[places.reshape(4, -1).T.ravel()])


def refuse_cox() -> InputError:
    return InputError(
        "Differential privacy cannot be used with the loss 'cox': it ranks the rows of a batch "
        "against each other, so one row changes the gradients of all. A loss of one row at a "
        "time can be used, such as 'bce' on whether the event came within a fixed time."
    )


def validate(model: torch.nn.Module, losses: Losses, rows: Array) -> bool:
    """Refuse what would void the guarantee. Return whether Opacus's gradients are the true ones.

    Args:
        rows: From `probe_rows`.
    """
    parameters = [each for each in model.parameters() if each.requires_grad]
    if not parameters:
        raise InputError("The model has no trainable parameter.")
    narrow = any(each.itemsize < 4 for each in model.parameters() if each.is_floating_point())
    tolerance, device = 0.1 if narrow else 1e-3, parameters[0].device.type
    with torch.random.fork_rng(devices=[]), full_precision(device), _perturbed(parameters):
        training_mode(model)
        _require_no_statistics(model, losses, rows)
        _require_independent_rows(model, losses, parameters, rows, tolerance)
        agrees = _opacus_agrees(model, losses, parameters, rows[:3], tolerance)
        _require_independent_of_size(model, losses, parameters, rows[:4], tolerance)
    return agrees


@contextmanager
def _perturbed(parameters: Parameters) -> Iterator[None]:
    """Zeros, such as a new LoRA adapter has, would hide the gradients behind them."""
    saved, generator = [each.detach().clone() for each in parameters], torch.Generator()
    try:
        for each in parameters:
            each.data += 0.02 * torch.randn(each.shape, generator=generator).to(each)
        yield
    finally:
        for each, values in zip(parameters, saved, strict=True):
            each.data.copy_(values)


@torch.no_grad()
def _require_no_statistics(model: torch.nn.Module, losses: Losses, rows: Array) -> None:
    for path, module in model.named_modules():
        if getattr(module, "max_norm", None) and isinstance(module, _EMBEDDINGS):
            raise InputError(
                f"{_REFUSAL}: {_named(path, module)} has a max_norm, so it rewrites the entries "
                "that the rows look up, without noise. Leave max_norm out."
            )
    saved = [
        (path, module, name, buffer.clone())
        for path, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    losses(rows)
    changed = [each for each in saved if not torch.equal(each[1].get_buffer(each[2]), each[3])]
    for _, module, name, values in changed:
        setattr(module, name, values)
    for path, module, name, _ in changed[:1]:
        raise InputError(
            f"{_REFUSAL}: {_named(path, module)} changes its buffer {name!r} as it trains, which "
            f"can record the rows without noise. {_ADVICE}"
        )


def _require_independent_rows(
    model: torch.nn.Module, losses: Losses, parameters: Parameters, rows: Array, tolerance: float
) -> None:
    """Half of a batch keeps its gradient when the other half is replaced. Both orders are tried."""
    kept, *others = np.split(rows, 3)
    for place in (0, 1):
        own, found, traces = slice(place * len(kept), (place + 1) * len(kept)), [], []
        for other in others:
            torch.manual_seed(0)  # Dropout then treats the kept rows alike.
            batch = np.concatenate([other, kept] if place else [kept, other])
            with _tracing(model, len(batch), own) as trace:
                found.append(gradient_of(losses(batch)[own].sum(), parameters))
            traces.append(trace)
        if not _close(found[0], found[1], tolerance):
            for (name, one), (_, two) in zip(*traces, strict=False):
                if one.shape == two.shape and not _close([one], [two], tolerance):
                    raise InputError(
                        f"{_REFUSAL}: {name} mixes the rows of a batch, so one row changes the "
                        f"gradients of the others. {_ADVICE} A layer over sequences may need "
                        "batch_first=True."
                    )
            raise _coupled("the other rows of its batch")


def _require_independent_of_size(
    model: torch.nn.Module, losses: Losses, parameters: Parameters, rows: Array, tolerance: float
) -> None:
    """A batch's gradient is the sum of those that its rows have alone."""
    model.eval()  # Dropout would differ between the batches.
    with torch.backends.cudnn.flags(enabled=False):  # It has no recurrent backward pass then.
        together = gradient_of(losses(rows).sum(), parameters)
        apart = [torch.zeros_like(each) for each in together]
        for row in rows[:, None]:
            for total, each in zip(apart, gradient_of(losses(row).sum(), parameters), strict=True):
                total += each
    if not _close(together, apart, tolerance):
        raise _coupled("the size of its batch, or on the other rows")


def _opacus_agrees(
    model: torch.nn.Module, losses: Losses, parameters: Parameters, rows: Array, tolerance: float
) -> bool:
    """Opacus misses a tensor's use outside its own layer, as with some tied weights."""
    torch.manual_seed(0)
    try:
        with opacus_hooks(model, parameters):
            found = by_opacus(losses, parameters, rows)
    except Exception:  # It fails in many ways on layers that it does not know.
        return False
    torch.manual_seed(0)
    return found is not None and all(
        _close([each[row] for each in found], gradient_of(loss, parameters, retain=True), tolerance)
        for row, loss in enumerate(losses(rows))
    )


@contextmanager
def _tracing(
    model: torch.nn.Module, size: int, own: slice
) -> Iterator[list[tuple[str, torch.Tensor]]]:
    """Each module's name and its output for these rows, in the order in which they finish."""
    trace: list[tuple[str, torch.Tensor]] = []
    names = {module: _named(path, module) for path, module in model.named_modules()}

    def note(module: torch.nn.Module, _: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, torch.Tensor) and first.shape[:1] == (size,):
            trace.append((names[module], first[own].detach().flatten(0)[:4096].clone()))

    scripted = torch.jit.ScriptModule
    handles = [each.register_forward_hook(note) for each in names if not isinstance(each, scripted)]
    try:
        yield trace
    finally:
        for handle in handles:
            handle.remove()


def _close(one: Gradients, other: Collection[torch.Tensor], tolerance: float) -> bool:
    """Tensor by tensor. One that is next to nothing is held to the scale of them all."""
    sizes = torch.stack([each.float().norm() for each in other])
    gaps = torch.stack([(a.float() - b.float()).norm() for a, b in zip(one, other, strict=True)])
    if not sizes.isfinite().all():
        raise InputError(f"{_REFUSAL}: its gradients are not finite, so they cannot be checked.")
    return bool((gaps <= tolerance * (sizes + 0.01 * sizes.norm())).all())


def _coupled(what: str) -> InputError:
    return InputError(
        "Differential privacy cannot be used with this model and loss: a row's gradient depends "
        f"on {what}, so clipping it would not bound that row's effect. Compute each row's loss "
        "from that row alone."
    )


def _named(path: str, module: torch.nn.Module) -> str:
    return f"{type(module).__name__} {path!r}" if path else type(module).__name__
