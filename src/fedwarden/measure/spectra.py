"""The leading pattern in each update's dense layer, outside the clean inputs' main directions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.deltas import Deltas, bands
from fedwarden.numerics.geometry import main_directions, ratio, unit
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.dense import DenseLayer
    from fedwarden.tasks.group_gradients import GroupGradients

_UNITS = 64
"""A secret sample of the layer's outputs, so that the work does not grow with its width."""
_AT_ONCE = 16
_PATTERNS = 3
"""The singular values that are not counted as noise, or a second trigger would hide the first."""


@dataclass(frozen=True)
class Spectra:
    """Measures one dense layer of a round's updates."""

    _deltas: Deltas
    _layer: "DenseLayer"
    _units: Array
    _main: Array

    @classmethod
    def of(
        cls, probes: "GroupGradients", deltas: Deltas, rng: np.random.Generator
    ) -> "Spectra | None":
        from fedwarden.tasks.dense import DenseLayer

        parameters = deltas.layout.parameters
        layer = DenseLayer.of(probes.clean, deltas.base, parameters, probes.batch_statistics)
        if layer is None:
            return None
        units = np.sort(rng.permutation(deltas.base[layer.bias].size)[:_UNITS])
        return cls(deltas, layer, units, main_directions(layer.inputs))

    def prominence(self) -> Array:
        """3 x n: the pattern's norm, its share of the update once centred, and that over noise."""
        batches = _batches(np.arange(len(self._deltas)))
        figures = np.hstack([_prominence(*self._read(rows)) for rows in batches])
        figures[0] *= self._deltas.norms([self._layer.weight])
        return figures

    def cosines(self, rows: Array, others: Array) -> Array:
        """Between the patterns of those updates and of a few others, whatever their signs."""
        known = _directions(*self._read(others)).T
        found = (_directions(*self._read(some)) @ known for some in _batches(rows))
        return np.asarray(np.abs(np.vstack(list(found))))

    def pattern(self, row: int, target: int | None) -> tuple[int, Array]:
        """The class that the update's pattern calls up, unless it is known, and the pattern."""
        layer, (residues, biases) = self._layer, self._read(np.array([row]))
        (direction,) = _directions(residues, biases)
        response = layer.response(self._units, unit(residues[0] @ direction))
        if target is None:
            # Either sign fits the update. The right one raises one class, and lowers the rest.
            skew = np.sum((response if len(response) > 2 else direction) ** 3)
            target = int(np.argmax(skew * response))
        return target, layer.pixels(np.sign(response[target]) * direction)

    def _read(self, rows: Array) -> tuple[Array, Array]:
        """What clean images do not explain of some updates' weights at norm 1, and their biases."""
        some, width = self._deltas.take(rows.tolist()), self._main.shape[1]
        places = (width * self._units[:, None] + np.arange(width)).ravel()
        weights, biases = (
            some.sample({name: at}) - some.base[name].reshape(-1)[at].astype(float)
            for name, at in ((self._layer.weight, places), (self._layer.bias, self._units))
        )
        lengths = np.linalg.norm(weights, axis=1)
        residue = ratio(weights, lengths[:, None]).astype(np.float32).reshape(-1, width)
        residue -= residue @ self._main.T @ self._main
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
