"""Tensors to and from the `.npy` bytes in which both of Flower's APIs carry them.

NumPy parses or formats a header for every tensor, which for a small one is nearly all of the work.
A model has few different headers, so each is handled once here.
"""

import io
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.lib import format as npy

from fedwarden import InputError
from fedwarden.tensors import Array, as_array

STYPE = "numpy.ndarray"
"""Flower's name for this format."""
_HEADERS = 1024
_VERSIONS = {
    b"\x01\x00": (2, npy.read_array_header_1_0),
    b"\x02\x00": (4, npy.read_array_header_2_0),
    b"\x03\x00": (4, npy.read_array_header_2_0),  # It differs only in the names of fields.
}
"""How many bytes give the header's length, and its reader."""


def read_arrays(blobs: Iterable[tuple[str, bytes]]) -> dict[str, Array]:
    """Decode named tensors, each into memory of its own."""
    arrays = {}
    for name, blob in blobs:
        try:
            arrays[name] = _decode(blob)
        except Exception as error:  # A damaged header can raise nearly anything.
            raise InputError(f"Tensor {name!r:.200} cannot be read: {error!r:.200}.") from error
    return arrays


def encode(array: Array) -> bytes:
    """The bytes that `np.save` writes for the array in C order."""
    return b"".join((_header(array.dtype, array.shape), np.ascontiguousarray(array).data))


def _decode(blob: bytes) -> Array:
    version = blob[len(npy.MAGIC_PREFIX) : npy.MAGIC_LEN]
    if not blob.startswith(npy.MAGIC_PREFIX) or version not in _VERSIONS:
        raise ValueError("it is not in the .npy format")
    start = npy.MAGIC_LEN + _VERSIONS[version][0]
    start += int.from_bytes(blob[npy.MAGIC_LEN : start], "little")
    dtype, shape, order = _parsed(version, blob[npy.MAGIC_LEN : start])
    values = np.frombuffer(blob, dtype, math.prod(shape), start)
    return as_array(values.reshape(shape, order=order).copy())


@lru_cache(_HEADERS)
def _parsed(
    version: bytes, header: bytes
) -> tuple[np.dtype[Any], tuple[int, ...], Literal["C", "F"]]:
    shape, fortran_order, dtype = _VERSIONS[version][1](io.BytesIO(header))
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return dtype, shape, "F" if fortran_order else "C"


@lru_cache(_HEADERS)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()
