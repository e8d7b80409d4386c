"""A few rounds of a wrapped Flower strategy, on either API."""

import numpy as np

from fedwarden import admin
from support.flower import Node
from support.steps import small_model, stepping


def honest(names="abcdefgh"):
    return {name: Node(stepping(1, ord(name)), count=ord(name)) for name in names}


def federate(api, guard, nodes, model=None, *, rounds=1, kind="FedAvg", inner=None, **options):
    model = model or small_model()
    strategy = api.wrap(api.inner(kind, model, **inner or {}), guard, nodes, model, **options)
    return api.run(strategy, nodes, model, rounds)


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].shape == array.shape
        np.testing.assert_allclose(
            actual[name], array, rtol=1e-3 if array.itemsize == 2 else 0, atol=1e-5
        )


def ban(guard, *names):
    for name in names:
        admin.ban(guard.store, "default", name, operator="test", reason="A test.")
