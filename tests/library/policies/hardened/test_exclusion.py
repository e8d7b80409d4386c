"""The sequential test, probation, and rounds that are unfit to judge."""

import numpy as np
import pytest

from fedwarden import Standing, admin
from fedwarden.policies.hardened.exclusion import HONEST_STRIKE_RATE, ExclusionTest, wealth_after
from fedwarden.stores.records import ClientRecord
from support.hardened import axes, codes, hardened, rejected
from support.regression import Regression


def garbage(steps):
    return 50 * steps["a"]


def strikes_to_exclude(rate, clean_rounds):
    guard = hardened(false_exclusion_rate=rate)
    for _ in range(clean_rounds):
        guard.review(*axes(1, 1, 1, 1))
    strikes = 0
    while guard.eligible(["c3"]):
        guard.review(*axes(1, 1, 1, 100))
        strikes += 1
    return strikes


@pytest.mark.parametrize("risk", [0.1, 0.005])
def test_clients_struck_as_often_as_is_assumed_are_excluded_within_the_risk(risk):
    rng, clients = np.random.default_rng(0), 20_000
    wealth, excluded = np.zeros(clients), np.zeros(clients, bool)
    for number in range(1, 1001):
        struck = rng.random(clients) < HONEST_STRIKE_RATE
        wealth = np.where(struck, *(wealth_after(wealth, number, each) for each in (True, False)))
        excluded |= wealth >= 1 / risk
    assert risk / 20 < excluded.mean() <= risk


@pytest.mark.parametrize(
    ("rate", "clean_rounds", "strikes"), [(0.01, 0, 3), (0.01, 100, 6), (1e-6, 0, 7), (0.2, 0, 2)]
)
def test_the_strikes_that_exclude_follow_from_the_rate(rate, clean_rounds, strikes):
    assert strikes_to_exclude(rate, clean_rounds) == strikes


def test_an_excluded_client_is_tried_at_zero_weight_and_earns_its_way_back():
    federation = Regression(hardened())
    bad = federation.play(3, a=garbage)
    assert [one.verdicts["a"].standing for one in bad] == ["active", "active", "excluded"]
    assert not any("a" in one.verdicts for one in federation.play(4))
    trials = [one.verdicts["a"] for one in federation.play(8)]
    assert [one.weight > 0 for one in trials] == [False] * 6 + [True] * 2
    assert codes(trials[0]) == ["probation"]


def test_a_pardon_takes_the_tests_evidence_away():
    federation = Regression(hardened())
    federation.play(3, a=garbage)
    admin.pardon(federation.guard.store, "default", "a", operator="operator", reason="mended")
    (review,) = federation.play(1, a=garbage)
    assert review.verdicts["a"].standing is Standing.ACTIVE


def test_each_failed_trial_doubles_the_time_out_up_to_a_limit():
    test = ExclusionTest(0.005, 0.9, first_wait=4, longest_wait=16)
    record, trials = ClientRecord(), []
    for number in range(1, 70):
        standing = record.standing(number)
        if standing.eligible:
            record = test.step(record, False, number)
        trials += [number] * (standing is Standing.PROBATION)
    assert trials == [8, 14, 26, 43, 60]


def test_too_few_updates_are_a_warning_and_cost_no_reputation():
    guard = hardened()
    for _ in range(6):
        review = guard.review(*axes(1, 100))
    assert [warning.code for warning in review.warnings] == ["few_updates"]
    assert (review.verdicts["c1"].accepted, review.verdicts["c1"].reputation) == (False, 0.5)


@pytest.mark.parametrize(
    ("faulty", "warned", "left"),
    [(7, True, 7), (4, True, 7), (3, False, 4)],
)
def test_a_fault_that_most_clients_share_is_a_warning_and_excludes_nobody(faulty, warned, left):
    guard = hardened()
    base, updates = axes(*[np.nan] * faulty, *[1] * (7 - faulty))
    reviews = [guard.review(base, updates) for _ in range(3)]
    assert len(rejected(reviews)) == faulty
    assert ("most_malformed" in [warning.code for warning in reviews[-1].warnings]) == warned
    assert len(guard.eligible(update.client_id for update in updates)) == left
