"""Catching a frozen base that was never loaded, on which honest updates would look harmful."""

import gc
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import xxhash

from fedwarden.config.factories import build_model
from fedwarden.errors import InputError
from fedwarden.tasks.carried import carried_tensors
from fedwarden.tensor_names import match_names

if TYPE_CHECKING:
    import torch

_FEWEST_VALUES = 16


class ModelSettings(Protocol):
    @property
    def model(self) -> str | None: ...
    @property
    def base_weights(self) -> Path | None: ...


def left_out(model: "torch.nn.Module", carried: Collection[str] | None) -> list[tuple[str, ...]]:
    """The names of each parameter that is not carried, or without `carried` is frozen."""
    names: dict[int, tuple[str, ...]] = {}
    state = model.state_dict(keep_vars=True)
    for name, each in model.named_parameters(remove_duplicate=False):
        if name in state and (carried is not None or not each.requires_grad):
            names[id(each)] = (*names.get(id(each), ()), name)
    sent = carried_tensors(carried or (), state)
    return [each for key, each in names.items() if key not in sent]


def differing(
    model: "torch.nn.Module", other: "torch.nn.Module", carried: Collection[str] | None
) -> list[str]:
    """The parameters `left_out` and buffers not carried that have other values in `other`."""
    ours, theirs = model.state_dict(keep_vars=True), other.state_dict()
    names = [name for name, *_ in left_out(model, carried)]
    if carried is not None:
        sent = carried_tensors(carried, ours)
        names += [name for name, each in model.named_buffers() if id(each) not in sent]
    return [
        name
        for name in names
        if name in ours
        and name in theirs
        and not ours[name].cpu().equal(theirs[name].to("cpu", ours[name].dtype))
    ]


def twin_digests(settings: ModelSettings, extra: str = "worker") -> dict[str, int]:
    """A hash of each parameter of the model as it is built under another seed.

    Call it before building the model itself, so that the two are never in memory together.
    """
    assert settings.model is not None
    digests = _digests(build_model(settings.model, settings.base_weights, extra=extra, seed=1))
    gc.collect()  # A module with hooks often refers to itself.
    return digests


def _digests(model: "torch.nn.Module") -> dict[str, int]:
    import torch

    def digest(tensor: torch.Tensor) -> int:
        flat = tensor.detach().to_dense().contiguous().view(-1)
        return xxhash.xxh3_64_intdigest(flat.view(torch.uint8).numpy(force=True).data)

    named = model.named_parameters()
    return {name: digest(each) for name, each in named if not torch.nn.parameter.is_lazy(each)}


class RandomParameters:
    """The parameters that change with the seed under which a model is built. It keeps no tensor."""

    def __init__(
        self, model: "torch.nn.Module", settings: ModelSettings, twin: Mapping[str, int]
    ) -> None:
        differ = (name for name, ours in _digests(model).items() if twin.get(name, ours) != ours)
        # peft keeps the original of a module that it trains as a whole, and never runs it.
        random = {name for name in differ if ".original_module." not in name}
        self._random = [names for names in left_out(model, ()) if names[0] in random]
        self._names, self._settings = dict.fromkeys(model.state_dict()), settings

    def require_carried(self, carried: Collection[str]) -> None:
        if problem := self.unloaded(carried):
            raise InputError(problem)

    def unloaded(self, carried: Collection[str], *, known: bool = True) -> str | None:
        """What to say if any of them is not carried. Unless `known`, that is only presumed."""
        sent = set(match_names(carried, self._names).values())
        if not (random := [names[0] for names in self._random if sent.isdisjoint(names)]):
            return None
        lacking = f", and {path} lacks them" if (path := self._settings.base_weights) else ""
        return (
            f"The frozen base of {self._settings.model} was never loaded: {len(random)} of its "
            f"tensors, such as {random[0]!r}, are still random{lacking}. "
            f"{'Rounds do not carry them:' if known else 'Unless rounds carry them,'} load them in "
            "that function, or name a file that holds them as `base_weights`. If they are random "
            "on purpose, call `torch.manual_seed(0)` in that function."
        )


def unloaded_base(
    model: "torch.nn.Module",
    settings: ModelSettings,
    carried: Collection[str] | None = None,
    twin: Mapping[str, int] | None = None,
) -> str | None:
    """What to say if parameters `left_out` are random. Without `twin_digests`, it builds one."""
    if settings.model is None or not (base := left_out(model, carried)):
        return None
    known = carried is not None or settings.base_weights is not None
    rest = set(model.state_dict()).difference(*base)
    random = RandomParameters(model, settings, twin or twin_digests(settings))
    return random.unloaded(rest, known=known)


def untrained(model: "torch.nn.Module", carried: Collection[str]) -> list[str]:
    """Where the model cannot be built again: the parameters `left_out`, if they look as built.

    That is so if most vectors are all 0 or all 1, as new norms and many new biases are, or if most
    weights fill exactly the range ±1/√fan_in from which torch draws them.
    """
    state = model.state_dict()
    tensors = {name: state[name] for name, *_ in left_out(model, carried)}
    vectors = {
        name: bool((each == 0).all() or (each == 1).all())
        for name, each in tensors.items()
        if each.ndim == 1
    }
    weights = {
        name: 1 - 10 / each.numel() < _largest(each) * each[0].numel() ** 0.5 < 1 + 1e-6
        for name, each in tensors.items()
        if each.ndim > 1 and each.numel() >= _FEWEST_VALUES and each.is_floating_point()
    }
    kinds = (kind for kind in (weights, vectors) if 2 * sum(kind.values()) > len(kind))
    return [name for kind in kinds for name, fresh in kind.items() if fresh]


def _largest(tensor: "torch.Tensor") -> float:
    """The largest absolute value, without a copy of the tensor."""
    return max(float(tensor.max()), -float(tensor.min()))
