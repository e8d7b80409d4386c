"""A model as its difference from one that the receiver holds, in fewer bits.

Only the parameters are compressed: a rounded variance could be negative. What rounding takes, the
residual, is added to the sender's next difference, so nothing is lost for good. That is error
feedback (Seide et al., 2014).
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import ml_dtypes
import numpy as np

from fedwarden.errors import InputError
from fedwarden.layout import Layout
from fedwarden.numerics.jobs import working_dtype
from fedwarden.stored_weights import Span, StoredWeights, TensorSpec
from fedwarden.tensors import Array, Arrays

Transfer: TypeAlias = Literal["bf16", "int8"]
_GROUP = 256
"""Under int8, this many values of a tensor share one scale."""
_VALUES, _SCALES, _WHOLE = "values", "scales", "whole/"


class Codec:
    """For differences from one model. A payload is some tensors, and travels as a model does."""

    def __init__(self, transfer: str, base: Arrays, buffers: Collection[str] = ()) -> None:
        if transfer not in get_args(Transfer):
            raise InputError(f"The transfer {transfer!r:.100} is unknown: upgrade fedwarden.")
        self.base, self._scaled = base, transfer == "int8"
        self.spans: dict[str, tuple[slice, slice]] = {}
        """Of each parameter's values and scales."""
        values = scales = 0
        for name in Layout.of(base, buffers).parameters:
            size, groups = base[name].size, -(-base[name].size // _GROUP) * self._scaled
            self.spans[name] = slice(values, values + size), slice(scales, scales + groups)
            values, scales = values + size, scales + groups
        self._sizes = values, scales

    @property
    def form(self) -> dict[str, Array]:
        """A payload of zeros, which takes no memory until it is written."""
        return {
            _VALUES: np.zeros(self._sizes[0], np.int8 if self._scaled else ml_dtypes.bfloat16),
            _SCALES: np.zeros(self._sizes[1], np.float32),
            **{_WHOLE + name: one for name, one in self.base.items() if name not in self.spans},
        }

    def encode(self, model: Arrays, residuals: Arrays, *, wide: bool) -> tuple[Arrays, Arrays]:
        """The payload and the next residuals. `model` has the base's names and shapes.

        Args:
            wide: The receiver keeps a half-precision parameter in float32.
        """
        payload, left = self.form, {}
        payload |= {_WHOLE + name: one for name, one in model.items() if name not in self.spans}
        with np.errstate(all="ignore"):
            for name, (values, scales) in self.spans.items():
                origin, dtype = self.base[name], working_dtype(self.base[name])
                exact = np.subtract(model[name], origin, dtype=dtype, casting="unsafe").reshape(-1)
                if name in residuals and residuals[name].shape == origin.shape:
                    exact += residuals[name].reshape(-1)
                if self._scaled:
                    payload[_VALUES][values], payload[_SCALES][scales] = _quantised(exact)
                else:
                    payload[_VALUES][values] = exact
                moved = self.tensor(payload, name, wide=wide).astype(dtype, copy=False) - origin
                exact -= moved.reshape(-1)
                left[name] = np.nan_to_num(exact, False, 0, 0, 0).reshape(origin.shape)
        return payload, left

    def decode(self, payload: Arrays) -> dict[str, Array]:
        """In the base's dtypes. It is the same to the bit on every machine."""
        return {name: self.tensor(payload, name, wide=False) for name in self.base}

    def tensor(self, payload: Arrays, name: str, *, wide: bool) -> Array:
        if name not in self.spans:
            return payload[_WHOLE + name]
        (values, scales), origin = self.spans[name], self.base[name]
        with np.errstate(all="ignore"):
            found = payload[_VALUES][values].astype(working_dtype(origin))
            if self._scaled:
                found *= np.repeat(payload[_SCALES][scales].astype(found.dtype), _GROUP)[
                    : len(found)
                ]
            found += origin.reshape(-1)
        if not wide and found.dtype != origin.dtype:
            most = float(ml_dtypes.finfo(origin.dtype).max)  # type: ignore[no-untyped-call]
            found = found.clip(-most, most).astype(origin.dtype)
        return found.reshape(origin.shape)

    def wide_specs(self, payload: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        """The dtypes and shapes of the update that a payload stands for."""
        return {
            name: np.broadcast_to(working_dtype(one).type(0), one.shape)
            if name in self.spans
            else payload[_WHOLE + name]
            for name, one in self.base.items()
        }


class Expanded(StoredWeights):
    """The update that a payload stands for. Each tensor is decoded when it is read."""

    def __init__(self, codec: Codec, payload: Arrays) -> None:
        self._codec, self._payload = codec, payload

    @cached_property
    def specs(self) -> Mapping[str, TensorSpec]:
        return self._codec.wide_specs(self._payload)

    def read(self, spans: Sequence[Span]) -> Sequence[Array]:
        tensor = self._codec.tensor
        return [tensor(self._payload, name, wide=True).reshape(-1)[part] for name, part in spans]


def sent_whole(payload: Arrays) -> set[str]:
    return {name.removeprefix(_WHOLE) for name in payload if name.startswith(_WHOLE)}


def _quantised(values: Array) -> tuple[Array, Array]:
    """Each group's largest value becomes ±127. One that is not finite spoils its group's scale."""
    groups = np.pad(values, (0, -len(values) % _GROUP)).reshape(-1, _GROUP)
    scales = (np.abs(groups).max(axis=1) / 127).astype(np.float32)
    groups /= np.where(scales > 0, scales, 1)[:, None]
    return np.rint(groups).clip(-127, 127).reshape(-1)[: len(values)], scales
