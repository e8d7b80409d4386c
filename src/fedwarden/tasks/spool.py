"""Holding a round's probe directions, which together are dozens of times the model's size.

To write one to a file and map it costs far less than to compute it again.
"""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from fedwarden.errors import UnavailableError
from fedwarden.tensors import Array

Direction: TypeAlias = dict[str, Array]
"""Flat tensors by name."""
_Places: TypeAlias = dict[str, tuple[np.dtype[Any], int, int]]
"""Each tensor's dtype, size and offset in a file."""

MEMORY_BYTES = 1 << 28
_ALIGNMENT = 64


def fit_in_memory(size: int) -> int:
    """How many directions of that many bytes may be in memory at once. It is at least one."""
    return max(1, MEMORY_BYTES // max(1, size))


def spooled(directions: Iterable[Direction], folder: Path | None) -> list[Direction]:
    """Copies: in memory while they fit, and the rest in a file that vanishes with them."""
    held: list[Direction] = []
    room, rest = MEMORY_BYTES, iter(directions)
    for direction in rest:
        if (room := room - sum(values.nbytes for values in direction.values())) < 0:
            return held + _mapped(chain([direction], rest), folder)
        held.append({name: values.copy() for name, values in direction.items()})
    return held


def _mapped(directions: Iterator[Direction], folder: Path | None) -> list[Direction]:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            places = [_write(file, direction) for direction in directions]
            file.flush()
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise UnavailableError(
            f"The clean set's gradients cannot be written to {folder or tempfile.gettempdir()}: "
            f"{error.strerror}. Make room there, or set spool_dir to another folder."
        ) from error
    return [{name: np.frombuffer(pages, *at) for name, at in each.items()} for each in places]


def _write(file: IO[bytes], direction: Direction) -> _Places:
    places: _Places = {}
    for name, values in direction.items():
        places[name] = values.dtype, values.size, file.tell()
        file.write(np.ascontiguousarray(values).data)
        file.write(bytes(-values.nbytes % _ALIGNMENT))
    return places
