"""Run in an environment of the lowest versions: `python uses.py FUNCTION ARGUMENT...`."""

import importlib.util
import sys
import types
from contextlib import suppress

from fedwarden import LocalGuard, RemoteGuard, Update
from support.steps import small_model, stepping

STEPS = {name: stepping(-50 if name == "z" else 1, ord(name)) for name in "abcdefgz"}


def bare(address):
    model = small_model()
    updates = [Update(name, step(model)) for name, step in STEPS.items()]
    for guard in (LocalGuard(), RemoteGuard(address)):
        with guard:
            _assert_defended(guard.review(model, updates).weights)


def flower(address):
    # The tests' grid gives itself an identity, which only later versions of Flower ask for.
    if not importlib.util.find_spec(identity := "flwr.supercore.task_identity"):
        sys.modules[identity] = types.SimpleNamespace(TaskIdentity=types.SimpleNamespace())
    from support.flower import LegacyApi, MessageApi, Node

    for api, guard in ((MessageApi(), RemoteGuard(address)), (LegacyApi(), LocalGuard())):
        model, nodes = small_model(), {name: Node(step) for name, step in STEPS.items()}
        strategy = api.wrap(api.inner("FedAvg", model), guard, nodes, model)
        _assert_defended(api.run(strategy, nodes, model)[0])


def nvflare(address):
    from nvflare.app_common.abstract.fl_model import FLModel

    from fedwarden_nvflare import GuardedAggregator
    from support.flare import play

    model = small_model()
    sent = [FLModel(params=step(model), meta={"client_name": name}) for name, step in STEPS.items()]
    _assert_defended(play(GuardedAggregator(address), model, sent)[1])


def helps(*lines):
    """In one process, so that torch loads once."""
    from fedwarden_cli.__main__ import main

    for line in lines:
        with suppress(SystemExit):
            main([*line.split()[1:], "--help"])


def tables(*paths):
    from fedwarden.data import load_dataset

    for path in paths:
        data = load_dataset(path, label="ill")
        assert data.schema.inputs[1].categories == ("Genève", "Zürich"), (path, data.schema)
        assert data.x[:2].tolist() == [[40.5, 1, 0], [41.5, 0, 1]], (path, data.x)
        assert data.y[:2].tolist() == [0, 1], (path, data.y)


def _assert_defended(weights):
    assert abs(weights["b"] - 1.1).max() < 0.02, weights


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
