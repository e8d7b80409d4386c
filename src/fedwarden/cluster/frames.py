"""Bytes in a bucket, stored so that any range of them is checked without reading the rest.

The content is cut into frames of 32 KiB. Each is followed by its XXH3-64, little-endian, seeded
with the content's seed plus the frame's number. So a frame fails if it is damaged, out of place,
or from other content: a merge reads the very bytes that the review read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import IO

import numpy as np
from xxhash import xxh3_64_intdigest

from fedwarden.cluster.bucket import Bucket
from fedwarden.tensors import Array

FRAME_BYTES = 2**15
_SUM_BYTES = 8
_STRIDE = FRAME_BYTES + _SUM_BYTES
_FRAMES_AT_ONCE = 32


def framed_size(size: int) -> int:
    return size + -(-size // FRAME_BYTES) * _SUM_BYTES


def framed(file: IO[bytes], size: int, seed: int) -> Iterator[bytes]:
    """The next `size` bytes of a file, as they are stored."""
    step = _FRAMES_AT_ONCE * FRAME_BYTES
    for start in range(0, size, step):
        some = memoryview(file.read(min(step, size - start)))
        parts: list[bytes | memoryview] = []
        for at in range(0, len(some), FRAME_BYTES):
            frame = some[at : at + FRAME_BYTES]
            parts += [frame, _sum(frame, seed, (start + at) // FRAME_BYTES)]
        yield b"".join(parts)


@dataclass(frozen=True)
class Framed:
    """The `size` bytes of content with which an object begins."""

    bucket: Bucket
    key: str
    size: int
    seed: int

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[Array]:
        """The bytes from each start to its stop, or a `ValueError`. Neighbours share a request."""
        numbers = sorted(
            {
                number
                for start, stop in ranges
                if start < stop
                for number in range(start // FRAME_BYTES, -(-stop // FRAME_BYTES))
            }
        )
        content = self._frames(numbers)
        places = {number: row * FRAME_BYTES for row, number in enumerate(numbers)}
        return [
            content[places.get(start // FRAME_BYTES, 0) + start % FRAME_BYTES :][: stop - start]
            for start, stop in ranges
        ]

    def _frames(self, numbers: list[int]) -> Array:
        """The checked content of these frames, one after another."""
        runs = [list(run) for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
        end = framed_size(self.size)
        wanted = [(run[0][1] * _STRIDE, min((run[-1][1] + 1) * _STRIDE, end)) for run in runs]
        parts = self.bucket.ranges(self.key, wanted)
        stored = parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
        if len(stored) != sum(stop - start for start, stop in wanted):
            raise ValueError("it is cut short")
        content = np.empty(len(stored) - len(numbers) * _SUM_BYTES, np.uint8)
        target = content.data
        for row, number in enumerate(numbers):
            whole = stored[row * _STRIDE : (row + 1) * _STRIDE]
            frame = whole[:-_SUM_BYTES]
            if _sum(frame, self.seed, number) != whole[-_SUM_BYTES:]:
                raise ValueError(f"the checksum at byte {number * _STRIDE} does not match")
            target[row * FRAME_BYTES : row * FRAME_BYTES + len(frame)] = frame
        return content


def _sum(frame: memoryview, seed: int, number: int) -> bytes:
    return xxh3_64_intdigest(frame, (seed + number) % 2**64).to_bytes(_SUM_BYTES, "little")
