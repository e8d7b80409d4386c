"""Small federations on the demo's images, for the lab's tests."""

from functools import cache

import numpy as np

from fedwarden_lab.datasets import Data
from fedwarden_lab.simulator import simulate
from fedwarden_lab.spec import RunSpec
from support.fashion import fashion

SMALL = {
    "clients": 8,
    "per_round": 8,
    "attackers": 0.25,
    "rounds": 2,
    "local_steps": 2,
    "clean_per_class": 5,
    "last_rounds": 1,
}


@cache
def small_data():
    train, test = fashion("train"), fashion("test")
    rows = np.random.default_rng(0).permutation(len(test))[:400]
    return Data(
        type(train)(train.x[:1500], train.y[:1500], train.classes),
        type(test)(test.x[rows], test.y[rows], test.classes),
    )


def small(**changes):
    return RunSpec(**{"seed": 100} | SMALL | changes)


def watch(spec, data=None):
    """A run's outcome, and what happened in each of its rounds."""
    rounds = []
    return simulate(spec, data or small_data(), observe=rounds.append), rounds


def sides(seen):
    """The honest and the attackers' updates of an observed round."""
    hostile = np.isin(seen.round.clients, list(seen.attackers))
    return seen.round.updates[~hostile], seen.round.updates[hostile]
