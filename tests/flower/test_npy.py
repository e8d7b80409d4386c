"""The adapter's own reader and writer of `.npy` bytes, beside NumPy's."""

import io

import numpy as np
import pytest

from fedwarden import InputError
from fedwarden_flower.npy import encode, read_arrays

GRID = np.arange(24, dtype="f4").reshape(2, 3, 4)
ARRAYS = pytest.mark.parametrize(
    "array",
    [GRID, GRID.T, GRID[:, ::2], GRID.astype(">f8"), GRID > 3, np.array(7), np.ones((0, 3), "f2")],
)


def saved(array, **options):
    np.lib.format.write_array(file := io.BytesIO(), array, **options)
    return file.getvalue()


@ARRAYS
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_what_numpy_wrote_is_read_into_memory_of_its_own(array, version):
    read = read_arrays([("w", saved(array, version=version))])["w"]
    np.testing.assert_array_equal(read, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert read.flags.owndata


@ARRAYS
def test_it_writes_the_bytes_that_numpy_would(array):
    assert encode(array) == saved(array.copy())


@pytest.mark.parametrize(
    "blob",
    [
        b"",
        saved(GRID)[:9],
        saved(GRID)[:40],
        saved(GRID)[:-1],
        saved(GRID).replace(b"NUMPY\x01", b"NUMPY\x09"),
        saved(GRID).replace(b"(2, 3, 4)", b"(-1,3, 4)"),
        saved(np.array([{}]), allow_pickle=True),
        saved(np.array(["text"])),
    ],
)
def test_damaged_bytes_and_other_types_are_refused(blob):
    with pytest.raises(InputError, match="'w' cannot be read"):
        read_arrays([("w", blob)])
