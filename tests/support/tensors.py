"""Generating and comparing models."""

import math

import numpy as np
from hypothesis import strategies as st

from fedwarden.tensors import DTYPES, as_arrays


@st.composite
def models(draw, min_tensors=0):
    """Small models of any dtypes and bytes, with scalars and empty tensors among them."""
    model = {}
    for name in draw(st.lists(st.text(max_size=5), unique=True, min_size=min_tensors, max_size=6)):
        dtype = draw(st.sampled_from(sorted(DTYPES, key=str)))
        shape = draw(st.lists(st.integers(0, 4), max_size=3))
        size = math.prod(shape) * dtype.itemsize
        data = draw(st.binary(min_size=size, max_size=size))
        model[name] = np.frombuffer(data, dtype).reshape(shape)
    return model


def assert_same(actual, expected):
    """The same names in the same order, and the same dtypes, shapes and bytes."""
    actual, expected = as_arrays(actual), as_arrays(expected)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert actual[name].tobytes() == array.tobytes(), name


@st.composite
def disturbed(draw, messages):
    """The messages, cut short or with one lost, repeated or out of its place."""
    places = st.integers(0, len(messages) - 1)
    at, to = draw(places), draw(places)
    without = messages[:at] + messages[at + 1 :]
    moved = [*without[:to], messages[at], *without[to:]]
    repeated = [*messages[:to], messages[at], *messages[to:]]
    return draw(st.sampled_from([messages[:at], without, repeated, *[moved] * (at != to)]))
