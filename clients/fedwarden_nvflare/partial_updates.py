"""Sites that send only some of the tensors, which FLARE averages each over its own senders."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedwarden import Ruling, Update, aggregate
from fedwarden.guards.adapter import restricted, reweighted
from fedwarden.layout import Layout
from fedwarden.review.aggregation import checked_correction
from fedwarden.rules import Rule
from fedwarden.tensors import Arrays


def merge_by_senders(
    base: Arrays,
    updates: Sequence[Update],
    sent: Mapping[str, Collection[str]],
    ruling: Ruling,
    rule: Rule,
    previous: Arrays | None,
) -> dict[str, Any]:
    """Merge each tensor over the accepted sites whose `sent` names it, and add the correction.

    A tensor that nobody sent and that has no correction is left out.
    """
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    sites = tuple(ruling.merged)
    correction = checked_correction(ruling, base, Layout.of(base, ruling.buffers))
    for name in base:
        if senders := tuple(site for site in sites if name in sent[site]):
            groups[senders].append(name)
        elif name in correction:
            groups[sites].append(name)  # Each update holds the global model's values there.
    merged: dict[str, Any] = {}
    for senders, names in groups.items():
        merged |= aggregate(
            _part(base, names),
            [
                replace(u, weights=_part(u.weights, names))
                for u in updates
                if u.client_id in senders
            ],
            reweighted(restricted(ruling, names), dict.fromkeys(senders, 1)),
            rule=rule,
            previous_weights=previous and _part(previous, names),
        )
    return merged


def _part(weights: Arrays, names: list[str]) -> Arrays:
    return {name: weights[name] for name in names}
