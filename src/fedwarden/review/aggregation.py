"""From a ruling to the next global model."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from fedwarden.errors import InputError
from fedwarden.layout import Layout
from fedwarden.numerics.average import Average
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.engine import fastest
from fedwarden.numerics.executors import Executor
from fedwarden.numerics.jobs import working_dtype
from fedwarden.numerics.merging import clipped
from fedwarden.numerics.rounding import round_like
from fedwarden.rules import AcceptedUpdates, FedAvg, Rule
from fedwarden.tensors import Array, Arrays, Weights, as_arrays, like
from fedwarden.updates import Update, conform, first_of_each
from fedwarden.verdicts import Ruling, Verdict


def aggregate(
    global_weights: Weights,
    updates: Iterable[Update],
    ruling: Ruling,
    *,
    rule: Rule | str = "fedavg",
    previous_weights: Weights | None = None,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Merge the accepted, clipped updates by `rule`, into tensors like those of `global_weights`.

    With `fedavg` that is w + Σ weight · scale · (wᵢ − w). The ruling's `correction` is added to
    the result of every rule. Integer tensors and counters take the lower median of each element.
    With nobody accepted, the result is a copy of the global model. A ruling that is not enforced
    gives the plain average of the well-formed updates. A tensor in half precision is rounded
    stochastically, and alike whenever the call is repeated.

    A ruling that repaired updates but lacks its correction, as one from the history does, is an
    `InputError`.

    `previous_weights` is the last round's global model, for rules that start from the last step.
    `executor` runs the arithmetic, by default on this process's cores.
    """
    base, sent = as_arrays(global_weights), first_of_each(updates)
    members = {name: _tensors(sent.get(name), name, base) for name in ruling.merged}
    return merge(global_weights, members, ruling, rule, previous_weights, executor)


def merge(
    global_weights: Weights,
    members: Mapping[str, Arrays],
    ruling: Ruling,
    rule: Rule | str,
    previous_weights: Weights | None,
    executor: Executor | None,
    average: Average | None = None,
) -> dict[str, Any]:
    """`aggregate`, of each client's conformed weights. `average` is that of the same objects."""
    rule = Rule.of(rule) if ruling.enforced else FedAvg()
    base, verdicts = as_arrays(global_weights), list(ruling.merged.values())
    merged: dict[str, Array] = {}
    if verdicts:
        rows = [members[one.client_id] for one in verdicts]
        if average is None or not average.members:
            everyone = isinstance(rule, FedAvg) and len(verdicts) == len(ruling.verdicts)
            plain = np.array([one.plain_weight for one in verdicts])
            average = Average(rows, plain if everyone else None)
        layout = average.layout or Layout.of(base, ruling.buffers)
        correction = checked_correction(ruling, base, layout)
        executor = executor or fastest(base, len(ruling.verdicts))
        deltas = Deltas(base, rows, layout, executor=executor, average=average)
        merged = _merge(deltas, verdicts, rule, previous_weights, correction)
        merged = _finished(merged, base, layout, ruling.round)
    return {
        name: like(merged[name] if name in merged else base[name].copy(), value)
        if name in base
        else deepcopy(value)
        for name, value in global_weights.items()
    }


def after_step(base: Arrays, ruling: Ruling) -> dict[str, Array]:
    """The next model under secure aggregation, where the ruling's correction is the whole step."""
    layout = Layout.of(base, ruling.buffers)
    step = checked_correction(ruling, base, layout)
    merged = {name: np.asarray(base[name] + values) for name, values in step.items()}
    return {**base, **_finished(merged, base, layout, ruling.round)}


def checked_correction(ruling: Ruling, base: Arrays, layout: Layout) -> Arrays:
    """What a merge by this ruling must add to `base`, which may be nothing."""
    if not ruling.enforced:
        return {}
    if ruling.correction is None:
        if ruling.coefficients:
            raise InputError(
                f"The review of round {ruling.round} repaired updates, but this ruling lacks the "
                "correction, which the history does not keep. To get it, call `judge` again with "
                f"the same model, the same updates and request_id={ruling.request_id!r}."
            )
        return {}
    correction, averaged = as_arrays(ruling.correction), set(layout.floats)
    for name, values in correction.items():
        if name not in averaged:
            problem = "is not an averaged float tensor of the global model"
        elif values.shape != base[name].shape:
            problem = f"has shape {values.shape}, and the global model's has {base[name].shape}"
        elif values.dtype != (dtype := working_dtype(base[name])):
            problem = f"has dtype {values.dtype}, not {dtype}"
        elif not np.isfinite(values).all():
            problem = "holds NaN or an infinity"
        else:
            continue
        raise InputError(f"Tensor {name!r:.200} of the ruling's correction {problem}.")
    return correction


def _tensors(update: Update | None, client_id: str, base: Arrays) -> Arrays:
    update = update and conform(update, base)
    if update is None or update.fault:
        problem = update.fault if update else "it is missing"
        raise InputError(f"The update of {client_id!r} is not the one that was judged: {problem}")
    return update.weights


def _merge(
    deltas: Deltas,
    verdicts: Sequence[Verdict],
    rule: Rule,
    previous: Weights | None,
    correction: Arrays,
) -> dict[str, Array]:
    base, layout = deltas.base, deltas.layout
    merged = deltas.lower_medians(layout.not_averaged)
    scales = [verdict.scale for verdict in verdicts]
    buffer_scales = [verdict.buffer_scale for verdict in verdicts]
    if rule.uses_previous_step:
        last = (
            base if previous is None else _tensors(Update("previous", previous), "previous", base)
        )
        # An observer that was infinite took no step to its first value.
        last = {**last, **{name: base[name] for name in Layout.of(last).unscored}}
        deltas = replace(deltas, members=[*deltas.members, last])
        scales, buffer_scales = [*scales, 1], [*buffer_scales, 1]
    weights = np.array([verdict.weight for verdict in verdicts])
    reduce = rule.reducer(AcceptedUpdates(weights, lambda: deltas.gram * np.outer(scales, scales)))
    merged |= deltas.step(layout.parameters, clipped(reduce, scales), correction, final=True)
    merged |= deltas.step(layout.buffers, clipped(reduce, buffer_scales), correction, final=True)
    return merged


def _finished(merged: Arrays, base: Arrays, layout: Layout, number: int) -> dict[str, Array]:
    """With no negative variance, and in the model's own dtypes."""
    for name in merged.keys() & layout.variances:
        merged[name][merged[name] < 0] = 0
    return {name: round_like(one, base[name], number) for name, one in merged.items()}
