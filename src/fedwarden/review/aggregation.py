"""From a ruling to the next global model."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from fedwarden.errors import InputError
from fedwarden.layout import Layout
from fedwarden.numerics.deltas import Deltas
from fedwarden.rules import Cohort, FedAvg, Reducer, Rule
from fedwarden.tensors import Array, Arrays, Weights, as_arrays, cast_to, like
from fedwarden.updates import Update, conform, first_of_each
from fedwarden.verdicts import Ruling, Verdict


def aggregate(
    global_weights: Weights,
    updates: Iterable[Update],
    ruling: Ruling,
    *,
    rule: Rule | str = "fedavg",
    previous_weights: Weights | None = None,
) -> dict[str, Any]:
    """Merge the accepted, clipped updates by `rule`, into tensors like those of `global_weights`.

    With `fedavg` that is w + Σ weight · scale · (wᵢ − w). The tensors of `Layout.voted` take the
    lower median of each element. With nobody accepted, the result is a copy of the global model.
    A ruling that is not enforced gives the plain average of the well-formed updates.

    `previous_weights` is the last round's global model, for rules that start from the last step.
    """
    rule = Rule.of(rule) if ruling.enforced else FedAvg()
    base = as_arrays(global_weights)
    sent = first_of_each(updates)
    verdicts = list(ruling.merged.values())
    merged: dict[str, Array] = {}
    if verdicts:
        members = [_tensors(sent.get(one.client_id), one.client_id, base) for one in verdicts]
        deltas = Deltas(base, members, Layout.of(base, ruling.buffers))
        merged = _merge(deltas, verdicts, rule, previous_weights)
    return {
        name: like(merged[name] if name in merged else base[name].copy(), value)
        if name in base
        else deepcopy(value)
        for name, value in global_weights.items()
    }


def _tensors(update: Update | None, client_id: str, base: Arrays) -> Arrays:
    update = update and conform(update, base)
    if update is None or update.fault:
        problem = update.fault if update else "it is missing"
        raise InputError(f"The update of {client_id!r} is not the one that was judged: {problem}")
    return update.weights


def _merge(
    deltas: Deltas, verdicts: Sequence[Verdict], rule: Rule, previous: Weights | None
) -> dict[str, Array]:
    base, layout = deltas.base, deltas.layout
    merged = {
        name: _lower_median([member[name] for member in deltas.members], base[name])
        for name in layout.voted
    }
    scales = [verdict.scale for verdict in verdicts]
    buffer_scales = [verdict.buffer_scale for verdict in verdicts]
    if rule.remembers:
        last = (
            base if previous is None else _tensors(Update("previous", previous), "previous", base)
        )
        # An observer that was infinite took no step to its first value.
        last = {**last, **{name: base[name] for name in Layout.of(last).unscored}}
        deltas = Deltas(base, [*deltas.members, last], layout)
        scales, buffer_scales = [*scales, 1], [*buffer_scales, 1]
    weights = np.array([verdict.weight for verdict in verdicts])
    reduce = rule.reducer(Cohort(weights, lambda: deltas.gram * np.outer(scales, scales)))
    merged |= deltas.step(layout.parameters, _clipped(reduce, scales))
    merged |= deltas.step(layout.buffers, _clipped(reduce, buffer_scales))
    for name in layout.variances:
        merged[name][merged[name] < 0] = 0
    return merged


def _clipped(reduce: Reducer, scales: Sequence[float]) -> Reducer:
    shrunk = [(row, scale) for row, scale in enumerate(scales) if scale != 1]

    def clip_then_reduce(block: Array) -> Array:
        for row, scale in shrunk:
            block[row] *= scale
        return reduce(block)

    return clip_then_reduce


def _lower_median(tensors: Sequence[Array], template: Array) -> Array:
    rows = [tensor.reshape(-1) for tensor in tensors]
    result = np.empty(template.size, template.dtype)
    width = 1 << 14
    for start in range(0, template.size, width):
        block = np.stack([cast_to(row[start : start + width], template.dtype) for row in rows])
        result[start : start + width] = np.sort(block, axis=0)[(len(rows) - 1) // 2]
    return result.reshape(template.shape)
