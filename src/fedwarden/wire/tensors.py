"""Tensors to a manifest and chunks, and back. `tensor.proto` describes the encoding."""

import io
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from fedwarden.errors import InputError, LimitError
from fedwarden.stored_weights import specs_of
from fedwarden.tensors import DTYPES, Array, Arrays
from fedwarden.v1.tensor_pb2 import TENSOR_ROLE_BUFFER, Chunk, Dtype, Manifest, TensorSpec

CHUNK_BYTES = 2**20
MAX_MODEL_BYTES = 16 * 2**30
MAX_TENSORS = 20_000
MAX_DIMENSIONS = 32
_BLOCK_ALIGNMENT = 64

Write = Callable[[bytes | memoryview], object]
_CODES = {dtype: Dtype.Value(f"DTYPE_{dtype.name.upper()}") for dtype in DTYPES}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def manifest_of(arrays: Arrays, buffers: Collection[str] = ()) -> Manifest:
    """Describe arrays that `as_arrays` returned."""
    manifest = Manifest()
    for name, array in specs_of(arrays).items():
        spec = manifest.tensors.add(name=name, dtype=_CODES[array.dtype], shape=array.shape)
        if name in buffers:
            spec.role = TENSOR_ROLE_BUFFER
    return manifest


def cut_payload(
    arrays: Iterable[Array], sizes: Iterator[int]
) -> Iterator[tuple[int, list[memoryview]]]:
    """Each chunk's offset, and the parts of tensors that it holds. The last may be short."""
    parts: list[memoryview] = []
    offset, room = 0, (size := next(sizes))
    for array in arrays:
        rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        while len(rest) >= room:
            yield offset, [*parts, rest[:room]]
            parts, offset, rest = [], offset + size, rest[room:]
            room = size = next(sizes)
        parts.append(rest)
        room -= len(rest)
    if room < size:
        yield offset, parts


@dataclass(frozen=True, slots=True)
class TensorLocation:
    """Where one tensor lies in a stored block."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int

    def byte_range(self, values: slice) -> tuple[int, int]:
        """Where a range of the tensor's flat values starts and stops in the block."""
        size = self.dtype.itemsize
        return self.start + values.start * size, self.start + values.stop * size


@dataclass(frozen=True)
class PayloadLayout:
    """A checked manifest. A stored block is its payload, padded so that each tensor is aligned."""

    tensors: dict[str, TensorLocation]
    buffers: frozenset[str]
    payload_bytes: int
    block_bytes: int
    """A multiple of 64, so that blocks can follow one another in a file."""
    gaps: tuple[tuple[int, int], ...]
    """The padding inside a block, as (offset in the payload, number of bytes)."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        *,
        max_model_bytes: int = MAX_MODEL_BYTES,
        max_tensors: int = MAX_TENSORS,
    ) -> Self:
        """Check a manifest from the wire. Nothing of the declared size is allocated."""
        check_limit("The number of tensors", len(manifest.tensors), "max_tensors", max_tensors)
        tensors, gaps = {}, []
        payload = stored = 0
        for spec in manifest.tensors:
            if spec.name in tensors:
                raise InputError(f"Tensor {spec.name!r:.200} is declared twice.")
            dtype, shape = _check_spec(spec)
            if gap := -stored % dtype.itemsize:
                gaps.append((payload, gap))
            tensors[spec.name] = TensorLocation(dtype, shape, stored + gap)
            size = math.prod(shape) * dtype.itemsize
            payload, stored = payload + size, stored + gap + size
        check_limit("The model's size in bytes", payload, "max_model_bytes", max_model_bytes)
        buffers = frozenset(s.name for s in manifest.tensors if s.role == TENSOR_ROLE_BUFFER)
        return cls(tensors, buffers, payload, stored + -stored % _BLOCK_ALIGNMENT, tuple(gaps))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: at.shape for name, at in self.tensors.items()}

    def view(self, stored: Array, start: int = 0) -> dict[str, Array]:
        """The tensors of the block at byte `start` of `stored`, without a copy."""
        return {
            name: np.ndarray(at.shape, at.dtype, stored.data, start + at.start)
            for name, at in self.tensors.items()
        }


class ChunkAssembler:
    """Checks one payload's chunks and passes them to `write`, padded to a block of `layout`."""

    def __init__(self, layout: PayloadLayout, write: Write) -> None:
        self._layout, self._write = layout, write
        self._gaps = deque(layout.gaps)
        self._received = 0

    @property
    def complete(self) -> bool:
        return self._received == self._layout.payload_bytes

    def add(self, chunk: Chunk) -> None:
        self.accept(chunk)()

    def accept(self, chunk: Chunk) -> Callable[[], None]:
        """Check a chunk, and return the function that writes it. Call these in order."""
        rest = memoryview(chunk.data)
        if not rest:
            raise InputError("A chunk must hold at least one byte.")
        if chunk.offset != self._received:
            raise InputError(
                f"A chunk has offset {chunk.offset}, but {self._received} bytes came before it: "
                "chunks were lost, repeated or reordered."
            )
        if self._received + len(rest) > self._layout.payload_bytes:
            raise InputError(
                f"The chunks hold more than the {self._layout.payload_bytes} bytes "
                "that the manifest declares."
            )
        parts: list[bytes | memoryview] = []
        while self._gaps and (before := self._gaps[0][0] - self._received) < len(rest):
            parts += rest[:before], bytes(self._gaps.popleft()[1])
            self._received += before
            rest = rest[before:]
        self._received += len(rest)
        return partial(self._write_all, [*parts, rest])

    def _write_all(self, parts: Iterable[bytes | memoryview]) -> None:
        for part in parts:
            self._write(part)

    def finish(self) -> None:
        """Complete the block, or refuse a payload that was cut short."""
        layout = self._layout
        if not self.complete:
            raise InputError(
                f"The chunks ended after {self._received} of the {layout.payload_bytes} bytes "
                "that the manifest declares."
            )
        padded = sum(gap for _, gap in layout.gaps) - sum(gap for _, gap in self._gaps)
        self._write(bytes(layout.block_bytes - layout.payload_bytes - padded))


class MemoryAssembler(ChunkAssembler):
    """Puts one model together in memory."""

    def __init__(self, layout: PayloadLayout) -> None:
        self._memory = io.BytesIO()
        super().__init__(layout, self._memory.write)

    def arrays(self) -> dict[str, Array]:
        """The whole model, as writable arrays."""
        self.finish()
        return self._layout.view(np.frombuffer(self._memory.getbuffer(), np.uint8))


def assemble(layout: PayloadLayout, chunks: Iterable[Chunk]) -> dict[str, Array]:
    """The model of all these chunks."""
    assembler = MemoryAssembler(layout)
    for chunk in chunks:
        assembler.add(chunk)
    return assembler.arrays()


def assemble_next(layout: PayloadLayout, chunks: Iterator[Chunk]) -> dict[str, Array]:
    """The same of a stream that goes on, from which it takes no more than it needs."""
    assembler = MemoryAssembler(layout)
    while not assembler.complete and (chunk := next(chunks, None)):
        assembler.add(chunk)
    return assembler.arrays()


def check_limit(what: str, value: int, setting: str, limit: int) -> None:
    """Refuse a value that is past a limit, naming the setting."""
    if value > limit:
        raise LimitError(f"{what} is {value}, above the limit {setting} = {limit}.")


def _check_spec(spec: TensorSpec) -> tuple[np.dtype[Any], tuple[int, ...]]:
    if spec.dtype not in _DTYPES:
        raise InputError(f"Tensor {spec.name!r:.200} has the unknown dtype {spec.dtype}.")
    dtype = _DTYPES[spec.dtype]
    if len(spec.shape) > MAX_DIMENSIONS:
        raise LimitError(f"Tensor {spec.name!r:.200} has more than {MAX_DIMENSIONS} dimensions.")
    shape = tuple(spec.shape)
    # An empty tensor has no bytes to count, but NumPy still multiplies its other dimensions.
    if 0 in shape and math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise InputError(f"Tensor {spec.name!r:.200} has the impossible shape {shape}.")
    return dtype, shape
