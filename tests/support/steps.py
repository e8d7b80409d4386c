"""A small model, clients' steps and a policy with known verdicts, for the adapters' tests."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fedwarden.policies import Finding, Plan, Policy


def small_model():
    return {"w": np.linspace(-1, 1, 60, dtype="f4").reshape(6, 10), "b": np.ones(6, "f4")}


def stepping(size, seed=0, **tensors):
    """Moves every float by about `size` / 10, the same way on each call, then sets `tensors`."""

    def step(model):
        generator = np.random.default_rng(seed)
        moved = {
            name: np.asarray(array + size * generator.uniform(0.08, 0.12, array.shape), array.dtype)
            for name, array in model.items()
            if array.dtype.kind not in "biu"
        }
        return {k: v for k, v in (model | moved | tensors).items() if v is not None}

    return step


@dataclass(frozen=True)
class Scripted(Policy):
    """Rejects "a", clips "b", and gives "c" three times the weight of each other client."""

    name = "scripted"

    def decide(self, round_, state, measured):
        script = {"a": Finding(0), "b": Finding(1, scale=0.25, buffer_scale=0.5), "c": Finding(3)}
        return Plan({name: script.get(name, Finding(1)) for name in round_.client_ids}, state)


@contextmanager
def dead_address():
    """A port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
