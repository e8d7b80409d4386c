"""Whether an update has learnt one pattern that clean images lack.

A dense layer's update is a sum of (error) x (input). Outside the clean inputs' main directions,
honest samples differ from each other and add up like noise. A trigger is the same on each, and adds
up to one large singular value, even where a client learns it in its first few steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.deltas import Deltas, bands
from fedwarden.numerics.geometry import main_directions, ratio, unit
from fedwarden.policies.base import Round
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.notes import recall_each
from fedwarden.policies.hardened.peers import Peers
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.dense import DenseLayer

_UNITS = 64
"""A secret sample of the layer's outputs, so that the work does not grow with its width."""
_AT_ONCE = 16
_PATTERNS = 3
"""The singular values that are not counted as noise, or a second trigger would hide the first."""


@dataclass(frozen=True)
class Imprint:
    """Each array has one entry an update."""

    now: Array
    """How far its leading pattern stands out, over how far a typical update's does."""
    lately: Array
    notes: dict[str, Array]
    """What to remember."""
    _reader: "_Reader"

    @classmethod
    def of(
        cls,
        round_: Round,
        layer: "DenseLayer",
        rng: np.random.Generator,
        peers: Peers,
        memories: Sequence[Memory],
    ) -> "Imprint":
        deltas, counts = round_.deltas, round_.counts
        units = np.sort(rng.permutation(deltas.base[layer.bias].size)[:_UNITS])
        reader = _Reader(deltas, layer, units, main_directions(layer.inputs))
        parts = (_prominence(*reader.read(rows)) for rows in _batches(np.arange(len(deltas))))
        whole, *shapes = np.hstack(list(parts))
        size, *shapes = (
            ratio(one, -peers.median(-one))
            for one in (whole * deltas.norms([layer.weight]), *shapes)
        )
        now = np.min([size / limits.IMPRINT_SIZE, *shapes], axis=0)
        now /= max(1, limits.FEW_CLASSES / layer.clean.classes) ** limits.IMPRINT_EASING
        now *= (counts / (limits.FEW_EXAMPLES * peers.median(counts))).clip(0, 1) ** (1 / 3)
        earlier = recall_each(memories, "imprint", 2)
        rounds = limits.PUSH_FADING * earlier[:, 0] + 1
        lately = earlier[:, 1] + (now - earlier[:, 1]) / rounds
        return cls(now, lately, {"imprint": np.column_stack([rounds, lately])}, reader)

    def cosines(self, rows: Array, others: Array) -> Array:
        """Between the patterns of those updates and of a few others, whatever their signs."""
        known = _directions(*self._reader.read(others)).T
        found = (_directions(*self._reader.read(some)) @ known for some in _batches(rows))
        return np.asarray(np.abs(np.vstack(list(found))))

    def pattern(self, row: int, target: int | None) -> tuple[int, Array]:
        """The class that the update's pattern calls up, unless it is known, and the pattern."""
        layer, (residues, biases) = self._reader.layer, self._reader.read(np.array([row]))
        (direction,) = _directions(residues, biases)
        response = layer.response(self._reader.units, unit(residues[0] @ direction))
        if target is None:
            # Either sign fits the update. The right one raises one class, and lowers the rest.
            skew = np.sum((response if len(response) > 2 else direction) ** 3)
            target = int(np.argmax(skew * response))
        return target, layer.pixels(np.sign(response[target]) * direction)


@dataclass(frozen=True)
class _Reader:
    deltas: Deltas
    layer: "DenseLayer"
    units: Array
    main: Array

    def read(self, rows: Array) -> tuple[Array, Array]:
        """What clean images do not explain of some updates' weights at norm 1, and their biases."""
        some, width = self.deltas.take(rows.tolist()), self.main.shape[1]
        places = (width * self.units[:, None] + np.arange(width)).ravel()
        weights, biases = (
            some.sample({name: at}) - some.base[name].reshape(-1)[at].astype(float)
            for name, at in ((self.layer.weight, places), (self.layer.bias, self.units))
        )
        lengths = np.linalg.norm(weights, axis=1)
        residue = ratio(weights, lengths[:, None]).astype(np.float32).reshape(-1, width)
        residue -= residue @ self.main.T @ self.main
        return np.nan_to_num(residue).reshape(len(some), -1, width), biases


def _batches(rows: Array) -> list[Array]:
    return [rows[band] for band in bands(len(rows), _AT_ONCE)]


def _directions(residues: Array, biases: Array) -> Array:
    """Each update's leading pattern, at norm 1 and of either sign."""
    centred = _centred(residues, biases)
    outputs = np.linalg.eigh(centred @ centred.swapaxes(1, 2))[1][:, :, -1]
    patterns = np.einsum("nu,nud->nd", outputs, centred)
    return ratio(patterns, np.linalg.norm(patterns, axis=1, keepdims=True))


def _centred(residues: Array, biases: Array) -> Array:
    """Less what all of a site's images share, as a scanner's mark: that acts as the bias does."""
    offsets = ratio(biases, np.linalg.norm(biases, axis=1, keepdims=True)).astype(np.float32)
    return np.asarray(residues - offsets[:, :, None] * (offsets[:, None] @ residues))


def _prominence(residues: Array, biases: Array) -> Array:
    """3 x n: the first singular value, the same once centred, and that over the noise."""
    whole, centred = (
        np.linalg.eigvalsh(one @ one.swapaxes(1, 2)).clip(0)
        for one in (residues, _centred(residues, biases))
    )
    noise = centred[:, :-_PATTERNS].sum(axis=1)
    return np.sqrt([whole[:, -1], centred[:, -1], ratio(centred[:, -1], noise)])
