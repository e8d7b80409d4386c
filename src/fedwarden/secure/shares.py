"""The two shares of an update: the masked vector, and the mask. The update is their difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.jobs import blocks
from fedwarden.secure.packing import MASKED
from fedwarden.stored_weights import StoredWeights
from fedwarden.tensors import Array, Arrays

with needs_extra("serving"):
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

SEED_BYTES = 32
_READ_VALUES = 1 << 20
_ZEROS = memoryview(bytes(8 * _READ_VALUES))


class Share(Protocol):
    """A vector of integers modulo 2⁶⁴."""

    def read(self, span: slice) -> Array:
        """A range of its values. Only a mask's are the caller's to change."""

    def at(self, places: Array) -> Array:
        """Its values at places in rising order."""


@dataclass(frozen=True)
class Mask:
    """The key stream of AES-256 in counter mode from the counter 0, as little-endian integers."""

    seed: bytes

    def read(self, span: slice) -> Array:
        block, skipped = divmod(int(span.start), 2)
        stream = Cipher(algorithms.AES(self.seed), modes.CTR(block.to_bytes(16))).encryptor()
        count = span.stop - span.start + skipped
        values = np.empty(count + 2, "<u8")  # `update_into` wants room for one more block.
        for part in blocks(0, count, _READ_VALUES):
            zeros = _ZEROS[: 8 * (part.stop - part.start)]
            stream.update_into(zeros, values[part.start :].view(np.uint8).data)
        return values[skipped:count]

    def at(self, places: Array) -> Array:
        """Counter mode encrypts each block's number, so any block can be had alone."""
        counters = np.zeros((len(places), 2), ">u8")
        counters[:, 1] = places // 2
        stream = Cipher(algorithms.AES(self.seed), modes.ECB()).encryptor()
        values = np.frombuffer(stream.update(counters.tobytes()), "<u8")
        return np.asarray(values[2 * np.arange(len(places)) + places % 2])


@dataclass(frozen=True)
class Upload:
    """What a site sent, in memory, in a mapped file or in a bucket."""

    tensors: Arrays

    def read(self, span: slice) -> Array:
        if isinstance(self.tensors, StoredWeights):
            return self.tensors.read([(MASKED, span)])[0]
        return self.tensors[MASKED][span]

    def at(self, places: Array) -> Array:
        parts = np.split(places, np.flatnonzero(np.diff(places // _READ_VALUES)) + 1)
        found = [self.read(slice(p[0], p[-1] + 1))[p - p[0]] for p in parts if len(p)]
        return np.concatenate([np.zeros(0, np.uint64), *found])


def in_ring(integers: Array) -> Array:
    return integers.astype(np.int64).view(np.uint64)


def in_turns(shares: Sequence[Share], products: int) -> Iterator[Sequence[Share]]:
    """As many at a time as take a few seconds, so that the other server's stream never stalls."""
    return (shares[some] for some in blocks(0, len(shares), max(1, 2**32 // max(products, 2**26))))
