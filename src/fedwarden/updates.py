"""A client's update, and the checks of its form that need no arithmetic."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from fedwarden.errors import InputError, LimitError
from fedwarden.stored_weights import StoredWeights
from fedwarden.tensor_names import match_names, prefix
from fedwarden.tensors import Array, Arrays, Weights, as_arrays
from fedwarden.verdicts import Reason

MAX_ID_BYTES = 1024
MAX_UPDATES = 10_000
MAX_EXAMPLES = 2**63 - 1
_UNSIZED = (
    " If it takes its size from the data, as a quantisation observer does, run one batch through"
    " the initial model."
)


@dataclass(frozen=True)
class Update:
    """The whole weights that one client trained from the global model, not a difference."""

    client_id: str
    weights: Weights = field(repr=False)
    num_examples: int = 1
    fault: Reason | None = field(default=None, kw_only=True)
    """Why the caller could not read this update. It is rejected for that reason."""


class FractionalCount(float):
    """A framework's weight for a client, which unlike a number of examples need not be whole."""


def check_id(name: str, kind: str = "client id") -> None:
    """Refuse an id that cannot be stored. Ids come from the caller, so this is its error."""
    if not isinstance(name, str) or not name:
        raise InputError(f"A {kind} must be non-empty text; got {name!r}.")
    try:
        size = len(name.encode())
    except UnicodeEncodeError as error:
        raise InputError(f"The {kind} {name!r} is not valid Unicode.") from error
    if size > MAX_ID_BYTES:
        raise LimitError(f"A {kind} may have {MAX_ID_BYTES} bytes; one has {size}.")


def conform(update: Update, base: Arrays) -> Update:
    """Return the update as NumPy arrays named and ordered as in `base`, or with only a fault.

    Weights that are `StoredWeights` stay so, and are not read.
    """
    check_id(update.client_id)
    fault = update.fault or count_fault(update.num_examples)
    if fault is None and isinstance(update.weights, StoredWeights):
        fault = shape_fault({name: spec.shape for name, spec in update.weights.specs.items()}, base)
        if fault is None and update.weights.keys() == base.keys():
            return Update(update.client_id, update.weights, _plain(update.num_examples))
    if fault is None:
        try:
            arrays = as_arrays(update.weights)
        except InputError as error:
            fault = Reason("unreadable", str(error))
        else:
            fault = shape_fault({name: array.shape for name, array in arrays.items()}, base)
    if fault is not None:
        return Update(update.client_id, {}, 0, fault=fault)
    sent_as = {ours: theirs for theirs, ours in match_names(arrays, base).items()}
    ordered = {name: arrays[sent_as[name]] for name in base}
    return Update(update.client_id, ordered, _plain(update.num_examples))


def _plain(count: int) -> int:
    return count if isinstance(count, FractionalCount) else int(count)


def first_of_each(updates: Iterable[Update]) -> dict[str, Update]:
    """The updates by client id. Where a client sent several, its first one counts."""
    first: dict[str, Update] = {}
    for update in updates:
        first.setdefault(update.client_id, update)
    return first


def count_fault(count: object) -> Reason | None:
    """What is wrong with a self-reported number of examples, if anything."""
    if getattr(count, "shape", None) == ():  # Such as a sum that NumPy or torch took.
        count = cast(Array, count).item()
    if isinstance(count, FractionalCount) and 0 < count <= MAX_EXAMPLES:
        return None
    whole = isinstance(count, numbers.Integral) or (isinstance(count, float) and count.is_integer())
    if whole and 0 <= int(count) <= MAX_EXAMPLES:  # type: ignore[call-overload]
        return None
    # Python refuses to write out an integer of thousands of digits.
    shown = "vast" if isinstance(count, int) and abs(count) > 10**30 else f"{count!r:.40}"
    return Reason(
        "bad_count", f"num_examples is {shown}; it must be a whole number from 0 to 2^63 - 1."
    )


def shape_fault(shapes: dict[str, tuple[int, ...]], base: Arrays) -> Reason | None:
    """The first difference in names or shapes from the global model, if there is one.

    Names may differ by what wrappers such as `DataParallel` add.
    """
    if shapes == {name: expected.shape for name, expected in base.items()}:
        return None
    shapes = {ours: shapes[theirs] for theirs, ours in match_names(shapes, base).items()}
    for owner, start in ("Its", prefix(shapes, base)), ("The model's", prefix(base, shapes)):
        if start:
            message = f"{owner} tensors' names all have the added prefix {start!r:.200}."
            return Reason("missing_tensor", message)
    # An empty tensor that has grown explains any other change of shape, so it is named first.
    for name, expected in sorted(base.items(), key=lambda item: 0 not in item[1].shape):
        if name not in shapes:
            return Reason(
                "missing_tensor", f"Tensor {name!r} of shape {expected.shape} is missing."
            )
        if shapes[name] != expected.shape:
            message = f"Tensor {name!r} has shape {shapes[name]}, not the model's {expected.shape}."
            return Reason("wrong_shape", message + _UNSIZED * (0 in expected.shape))
    for name, shape in shapes.items():
        if name not in base:
            return Reason(
                "extra_tensor", f"Tensor {name!r:.200} of shape {shape} is not in the global model."
            )
    return None
