"""The policy on a table of numbers, with no update and no model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedwarden.measure.copies import Copies
from fedwarden.measure.gains import Gains
from fedwarden.measure.layers import LayerComparison
from fedwarden.measure.meter import Geometry, Norms
from fedwarden.policies import Hardened, Round, State
from fedwarden.policies.hardened.measurements import Measurements
from fedwarden.policies.hardened.signals.harm import critical_t, t_statistics
from fedwarden.stores.records import ClientRecord
from support.hardened import codes

NAMES = tuple("abcde")
ROUND = Round(1, NAMES, np.full(5, 10.0), np.ones(5, bool), ())
FRESH = State({}, dict.fromkeys(NAMES, ClientRecord()))


def table(gain=1.0, cosine=0.5, novelty=0.0):
    """Five updates of norm 2 and one probe direction of norm 1. The figures are those of "a"."""
    cosines = np.full((5, 5), 0.5)
    cosines[0] = cosines[:, 0] = cosine
    layers = LayerComparison(cosines, np.array([novelty, 0, 0, 0, 0]))
    geometry = Geometry(
        2 * np.eye(5, 256),
        np.zeros(256),
        Copies.none(5),
        np.ones(5),
        np.zeros(5),
        np.arange(5),
        layers,
    )
    products = np.outer([gain, *[0.1] * 4], 1 + 0.01 * (-1) ** np.arange(24))
    gains = Gains(products, np.ones((24, 24)), np.full(24, 10), np.zeros(12, int))
    return Measurements(b"key", Norms(np.full(5, 2.0), {}), Norms(np.zeros(5), {}), geometry, gains)


def plans(measured, rounds):
    state = FRESH
    for number in range(1, rounds + 1):
        plan = Hardened().decide(replace(ROUND, number=number), state, measured)
        state = plan.state
        yield plan


def test_a_plan_follows_from_the_table_alone():
    plan = Hardened().decide(ROUND, FRESH, table())
    assert plan == Hardened().decide(ROUND, FRESH, table())
    assert {(one.weight, one.scale, one.reasons) for one in plan.findings.values()} == {(10, 1, ())}
    assert (any(plan.coefficients), plan.warnings, plan.state.memory["key"]) == (False, (), b"key")


def test_harm_alone_is_repaired_and_never_costs_weight_or_standing():
    for plan in plans(table(gain=-1), 30):
        found = plan.findings["a"]
        assert (found.weight, found.scale, codes(found)) == (10, 1, ["repaired"])
        assert found.repaired == pytest.approx(1 / 2, 1e-4)
        assert sum(plan.coefficients) == pytest.approx(1 / 5, 1e-4)
    assert plan.state.clients["a"].counters == plan.state.clients["b"].counters


def test_opposition_alone_costs_weight_and_is_never_a_strike():
    *_, plan = plans(table(cosine=-0.6), 30)
    assert plan.findings["a"].weight == pytest.approx(0.1)
    assert codes(plan.findings["a"]) == ["downweighted"]
    assert plan.state.clients["a"].counters == plan.state.clients["b"].counters


def test_harm_with_opposition_is_struck_and_excluded():
    *_, plan = plans(table(gain=-1, cosine=-0.6), 3)
    assert (plan.findings["a"].weight, codes(plan.findings["a"])) == (0, ["harmful"])
    assert [one.excluded_from for one in plan.state.clients.values()] == [4, *[None] * 4]


def test_both_on_other_inputs_cost_nothing_and_only_the_rounds_net_harm_is_repaired():
    for plan in plans(table(gain=-1, cosine=-0.6, novelty=1), 30):
        assert (plan.findings["a"].weight, plan.findings["a"].scale) == (10, 1)
        assert sum(plan.coefficients) == pytest.approx((1 - 4 * 0.1) / 5, 1e-4)
    assert plan.state.clients["a"].excluded_from is None


def test_a_clean_set_of_another_source_repairs_nothing_that_the_rounds_gains_pay_for():
    plan = Hardened().decide(ROUND, FRESH, replace(table(gain=-0.3), uncovered=1.0))
    assert not any(plan.coefficients)


def test_a_suspect_fails_a_trial_by_harm_that_is_not_significant():
    measured, trial = table(cosine=-0.3), replace(ROUND, active=np.arange(5) > 0)
    measured.gains.products[0] = (-1.0) ** np.arange(24) - 0.01
    assert Hardened().decide(ROUND, FRESH, measured).findings["a"].weight > 9
    assert codes(Hardened().decide(trial, FRESH, measured).findings["a"]) == ["harmful"]


def test_strata_give_the_t_statistic_of_their_samples():
    def t_of(products):
        return t_statistics(Gains(products, np.eye(24), np.full(24, 20), np.zeros(12, int)))

    samples = np.random.default_rng(0).normal(0.1, 1, (400, 24, 20))
    flat = samples.reshape(400, -1)
    exact = flat.mean(axis=1) / flat.std(axis=1) * np.sqrt(480)
    assert t_of(samples.mean(axis=2)).mean() == pytest.approx(exact.mean(), 0.1)
    with np.errstate(invalid="ignore"):
        assert t_of(np.zeros((1, 24))) == 0


@pytest.mark.parametrize("degrees", [8, 12, 16])
def test_the_critical_value_is_students(degrees):
    assert critical_t(0.005, degrees) == pytest.approx(stats.t.isf(0.005, degrees), 0.01)
