"""Mapping a file as a read-only array that holds no file descriptor. For POSIX systems.

Before Python 3.13, `mmap.mmap` keeps a descriptor for each mapping, and a round may map more
files than a process can have open.
"""

import ctypes
import mmap
import os
import weakref
from typing import IO

import numpy as np

from fedwarden.tensors import Array

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_FAILED = ctypes.c_void_p(-1).value


class _Pages:
    """Owns a mapping for as long as any array looks at it."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _FAILED:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),
        }


def map_file(file: IO[bytes]) -> Array:
    """The file's bytes. The file may then be closed or deleted, but never shortened."""
    file.flush()
    size = os.fstat(file.fileno()).st_size
    return np.asarray(_Pages(file.fileno(), size)) if size else np.frombuffer(b"", np.uint8)
