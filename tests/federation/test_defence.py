"""A poisoner in a whole federation: kept out, or only watched."""

import numpy as np

from federation.poisoners import boosted
from fedwarden.verdicts import Standing
from support.deployment import REPEATABLE, Deployment
from support.federation import InProcess, backwards, honest
from support.tensors import assert_same

WORKERS = {**dict.fromkeys("abcde", honest), "flipper": backwards, "poisoner": boosted}
ROUNDS = {"rounds": 10, "min_clients": len(WORKERS)}


def trained(federation, workers=WORKERS):
    runs = [federation.run_worker(name, train)[1] for name, train in workers.items()]
    honest_model, *_ = (run.result() for run in runs)
    return honest_model


def test_three_processes_and_redis_exclude_the_poisoner_and_starve_the_flipper(tmp_path):
    with Deployment(tmp_path, {"aggregator": ROUNDS, **REPEATABLE}) as federation:
        model = trained(federation)
        snapshot, rulings = federation.store.read("default", list(WORKERS)), federation.rulings()
    assert [name for name in WORKERS if snapshot.standing(name) != Standing.ACTIVE] == ["poisoner"]
    assert all(ruling.verdicts[name].accepted for ruling in rulings for name in "abcde")
    # Without a clean set, opposition alone costs weight and is no strike.
    assert all(ruling.verdicts["flipper"].weight < 0.005 for ruling in rulings[2:])

    honest_only = dict.fromkeys("abcde", honest)
    with InProcess(tmp_path / "honest", rounds=10, min_clients=5) as federation:
        reference = trained(federation, honest_only)["weight"]
    assert np.linalg.norm(model["weight"] - reference) < 0.15 * np.linalg.norm(reference)


def test_observe_only_records_the_verdicts_and_trains_as_if_undefended(tmp_path):
    def blatant(task):
        return {name: array - 10 for name, array in task.weights.items()}, 50

    workers = WORKERS | {"poisoner": blatant}
    with InProcess(tmp_path / "undefended", **ROUNDS) as federation:
        expected = trained(federation, workers)
    detector = {"observe_only": True}
    with InProcess(tmp_path, detector=detector, rule="median", **ROUNDS) as federation:
        assert_same(trained(federation, workers), expected)
        rulings = federation.rulings()

    assert not any(ruling.enforced for ruling in rulings)
    assert [len(ruling.verdicts) for ruling in rulings] == [len(WORKERS)] * 10
    assert Standing.EXCLUDED in {ruling.verdicts["poisoner"].standing for ruling in rulings}
