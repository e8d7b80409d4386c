"""Whether several clients teach one backdoor, which each of them shows too faintly alone.

Honest clients push toward different classes, and learn different patterns. Colluders cannot, or
their work would not add up. A client's *witnesses* are the other active ones, rejected or not,
that are neither vouched for nor copies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.spectra import Spectra
from fedwarden.policies.hardened.backdoor import limits
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import recall, recall_each
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

_PATTERNS = 16
"""The witnesses' clearest patterns, with which all others are compared."""


@dataclass(frozen=True)
class Collusion:
    """Each array but `watch` has one entry an update."""

    watch: Array
    """For each class, a cumulative sum of the push that several clients share (Page's test)."""
    now: Array
    """From 0 to 1: how clearly its sender takes part."""
    values: Array
    """The same, or more for one that has long done so."""
    marked: Array
    """Whether a pattern shows that more than a push does."""
    target: Array
    """The watched class toward which it pushes most."""
    memory: dict[str, Array]
    """What to remember of each client."""

    @classmethod
    def of(
        cls,
        excess: Array,
        twins: Array,
        judged: Array,
        peers: Peers,
        clients: Sequence[Memory],
    ) -> "Collusion":
        """From `TargetClass.excess` and `shared_patterns`.

        Clients that are not `judged`, being on probation or vouched for, start afresh.
        """
        witnesses, classes = judged & peers.single, excess.shape[1]
        watch = _watch(excess[witnesses], recall(peers.memory, "watch", classes))
        by_class = watch.clip(0, 1) * np.interp(excess, limits.WATCHED_PUSH, (0, 1))
        pushing = by_class.max(axis=1)
        now, (usual, most) = judged * np.maximum(pushing, twins), limits.CONCERT_RECORD
        record = judged * (recall_each(clients, "concert", 1)[:, 0] + now - usual).clip(0, most)
        values = np.maximum(now, np.interp(record, limits.LASTING_CONCERT, (0, 1)))
        return cls(
            watch, now, values, twins > pushing, by_class.argmax(axis=1), {"concert": record}
        )


def _watch(excess: Array, earlier: Array) -> Array:
    """A round with too few witnesses counts as a quiet one."""
    enough, (usual, alarming) = max(2, round(limits.SEVERAL * len(excess))), limits.SHARED_PUSH
    shared = np.sort(excess, axis=0)[-enough] if len(excess) > enough else 0
    step = np.maximum((shared - usual) / alarming, -limits.WATCH_DECLINE)
    return np.asarray(np.clip(earlier + step, 0, limits.MAX_WATCH))


def shared_patterns(spectra: Spectra, signatures: Array, witnesses: Array) -> Array:
    """From 0 to 1: whether an update's pattern and a witness's are clear, and nearly the same."""
    clear = np.interp(signatures, limits.TWIN_IMPRINT, (0, 1))
    rows, found = np.flatnonzero(clear), np.zeros(len(clear))
    others = rows[witnesses[rows]]
    others = others[np.argsort(-signatures[others], kind="stable")[:_PATTERNS]]
    if len(others):
        alike = np.interp(spectra.cosines(rows, others), limits.TWIN_COSINE, (0, 1))
        found[rows] = np.max(np.minimum(alike, clear[others]) * (rows[:, None] != others), axis=1)
    return np.asarray(np.minimum(clear, found))
