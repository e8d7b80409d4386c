"""The alarm for a coalition that steers the model."""

import numpy as np
import pytest

from fedwarden import admin
from support.hardened import hardened, rejected
from support.regression import SIZE, Regression


def steered(heavy, guard=None):
    """After ten rounds, those clients push one way for twenty, with ten times the usual count."""
    rng = np.random.default_rng(1)
    way = rng.normal(size=SIZE)

    def push(steps):
        return np.median([one.std() for one in steps.values()]) * rng.normal(way, 0.4)

    federation = Regression(guard or hardened(), counts=dict.fromkeys(heavy, 1000))
    assert not any(alarms(federation.play(10)))
    attacks = dict.fromkeys(heavy, push)
    return federation, federation.play(20, **attacks), attacks


def alarms(reviews):
    return ["takeover" in [warning.code for warning in one.warnings] for one in reviews]


def test_it_sounds_for_a_coalition_which_then_counts_for_less_than_the_median_client():
    _, reviews, _ = steered("ab")
    assert all(alarms(reviews[5:]))
    for verdicts in (review.verdicts for review in reviews[5:]):
        assert max(verdicts["a"].weight, verdicts["b"].weight) < verdicts["c"].weight / 2
        assert "takeover alarm" in verdicts["a"].reasons[-1].message
    assert rejected(reviews) <= {"a", "b"}


def test_it_ends_once_they_stop():
    federation, *_ = steered("ab")
    federation.counts = dict.fromkeys(federation.counts, 100)
    reviews = federation.play(30)
    assert (alarms(reviews)[0], any(alarms(reviews[20:]))) == (True, False)
    assert reviews[-1].verdicts["a"].weight == pytest.approx(1 / 8, 0.1)


def test_a_client_that_is_vouched_for_during_it_has_its_usual_bounds():
    federation, _, attacks = steered("ab")
    admin.vouch(federation.guard.store, "default", "a", operator="a", reason="b")
    (review,) = federation.play(1, **attacks)
    assert alarms([review]) == [True]
    assert (review.verdicts["a"].scale, review.verdicts["a"].reasons) == (1, ())
    assert review.verdicts["a"].weight > 0.6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counts", [{"a": 1000}, {"a": 1000, "b": 500, "c": 200}])
def test_it_does_not_sound_for_large_honest_sites(counts, seed):
    guard = hardened(without=["opposed"])
    assert not any(alarms(Regression(guard, "abcde", seed, counts).play(40)))


def test_it_can_be_switched_off():
    assert not any(alarms(steered("ab", hardened(without=["takeover"]))[1]))
