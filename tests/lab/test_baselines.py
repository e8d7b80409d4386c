"""The defences that only the lab has, on worked examples. The rules are in tests/library."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fedwarden.errors import InputError
from fedwarden_lab.defences import DEFENCES, Round, ServerState, make_defence
from fedwarden_lab.defences.defl import DeFL, layer_norms, outliers
from fedwarden_lab.defences.fedgreed import greedy
from fedwarden_lab.defences.fldetector import FLDetector, hessian_products, suspects, two_means
from fedwarden_lab.defences.fltrust import FLTrust
from fedwarden_lab.network import FlatLayout
from fedwarden_lab.training import wbc_perturbation
from support.lab import small, small_data, watch

# Two layers: "a" with a weight and a bias, and "b". The last value is a buffer.
COLUMNS = {"a.weight": slice(0, 1), "a.bias": slice(1, 2), "b.weight": slice(2, 3)}
LAYOUT = FlatLayout({}, COLUMNS | {"b.running_mean": slice(3, 4)}, parameters=3)


def started(defence, clients, layout=LAYOUT, own=None):
    """A defence on a server with no model, whose own update is `own`."""
    trainer = SimpleNamespace(
        network=SimpleNamespace(layout=layout), train=lambda *_: np.float32([own])
    )
    defence.start(ServerState(clients, trainer, "clean", np.random.default_rng(0)))
    return defence


def round_of(updates, number=1, weights=None, clients=None):
    updates = np.float32(updates)
    weights = np.zeros_like(updates[0]) if weights is None else weights
    clients = tuple(range(len(updates)) if clients is None else clients)
    return Round(number, weights, clients, updates, np.ones(len(updates), int))


def test_fltrust_weights_by_cosine_and_rescales_to_the_servers_length():
    defence = started(FLTrust(), 4, own=[2, 0, 0, 0])
    # The cosines are 1, 0.6, −1 and undefined; rescaled, the first two are (2, 0) and (1.2, 1.6).
    decision = defence.review(round_of([[9, 0, 0, 8], [3, 4, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 0]]))
    assert decision.weights == pytest.approx(np.array([2 + 0.6 * 1.2, 0.6 * 1.6, 0, 8]) / 1.6)
    assert decision.flagged == (2, 3)


def test_fltrust_keeps_the_model_when_it_trusts_nobody():
    decision = started(FLTrust(), 1, own=[1, 0, 0, 0]).review(round_of([[-1, 1, 1, 1]]))
    assert decision.weights.tolist() == [0, 0, 0, 0]


def test_defl_sums_a_layers_weight_and_bias_and_leaves_buffers_out():
    assert layer_norms(np.float32([[3, 4, 2, 100]]), LAYOUT).tolist() == [[25, 4]]


def test_defl_needs_half_of_the_layers_to_vote():
    norms = np.array([[1, 1, 1], [2, 2, 2], [3, 3, 3], [50, 4, 4], [50, 50, 5]], float)
    assert outliers(norms, 2.5).tolist() == [False, False, False, False, True]


def test_defl_zeroes_an_outlier_only_while_the_total_norm_rises():
    defence = started(DeFL(), 4)
    updates = np.float32([1, 1.1, 1.2, 9])[:, None] * np.ones(4)
    critical = defence.review(round_of(updates))
    assert (critical.flagged, critical.weights[0]) == ((3,), pytest.approx(1.1))
    # After two rounds the counters are Beta(3, 1) for the others and Beta(1, 3) for the outlier.
    calm = defence.review(round_of(updates, 2))
    assert calm.weights[0] == pytest.approx((0.75 * 3.3 + 0.25 * 9) / 2.5)


def test_fedgreed_stops_at_the_first_model_that_does_not_help():
    # By loss the order is 1, −2, 3, −3.5. The means are 1, −0.5, 0.67: the third is worse.
    kept = greedy(np.float32([[3], [1], [-3.5], [-2]]), lambda update: abs(update[0]))
    assert kept.tolist() == [False, True, False, True]


@pytest.mark.parametrize("seed", range(3))
def test_the_compact_hessian_equals_the_bfgs_recursion(seed):
    rng = np.random.default_rng(seed)
    root, steps, vectors = (rng.normal(size=(rows, 12)) for rows in (30, 4, 3))
    changes = steps @ root.T @ root / 30
    hessian = np.eye(12) * (changes[-1] @ steps[-1]) / (steps[-1] @ steps[-1])
    for s, y in zip(steps, changes, strict=True):
        product = hessian @ s
        hessian += np.outer(y, y) / (y @ s) - np.outer(product, product) / (s @ product)
    ours = hessian_products(*map(np.float32, (steps, changes, vectors)))
    np.testing.assert_allclose(ours, vectors @ hessian, atol=1e-4)


def test_two_means_finds_the_best_cut():
    assert two_means(np.array([10.0, 1, 12, 2, 3])) == pytest.approx((10, 4))


def test_the_gap_statistic_finds_a_cluster_or_no_attack():
    rng = np.random.default_rng(0)
    assert sum(suspects(rng.normal(size=32), rng).any() for _ in range(40)) <= 2
    scores = rng.normal(size=32) + 15 * (np.arange(32) < 4)
    assert np.flatnonzero(suspects(scores, rng)).tolist() == [0, 1, 2, 3]
    assert not suspects(np.ones(32), rng).any()


def test_fldetector_flags_unpredictable_clients_though_only_some_take_part():
    rng, layout = np.random.default_rng(0), FlatLayout({}, {"w": slice(0, 40)}, 40)
    defence, optima = started(FLDetector(window=5), 12, layout), rng.normal(size=(12, 40))
    weights = np.full(40, 5, np.float32)
    for number in range(1, 21):
        clients = rng.permutation(12)[:8]
        updates = 0.05 * (optima[clients] - weights)
        updates[clients < 2] += rng.normal(0, 0.3, ((clients < 2).sum(), 40))
        decision = defence.review(round_of(updates, number, weights, clients.tolist()))
        weights = decision.weights
        if number <= 5 or number > 12:
            assert set(decision.flagged) == (set(clients) & {0, 1} if number > 5 else set())


def test_fl_wbc_adds_noise_only_where_the_gradient_changed_by_less():
    change, noise = torch.tensor([0.1, -3, 0, 2]), torch.tensor([-1.0, 1, 0.5, -1])
    assert wbc_perturbation(change, noise).tolist() == [-1, 0, 0.5, 0]


def test_fl_wbc_perturbs_by_laplace_noise_times_the_learning_rate():
    plain, noisy = (watch(small(defence=name, rounds=1))[1][0] for name in ("none", "fl-wbc"))
    added = noisy.round.updates - plain.round.updates
    # Of two steps, the second is perturbed. A little is lost where the gradient did change.
    assert np.abs(added).mean() == pytest.approx(0.05 * 0.1, rel=0.1)


def test_bounded_rules_expect_the_mean_number_of_attackers_unless_told():
    spec = small(clients=32, per_round=16, defence="multi-krum")
    expected = spec.deal(small_data()).expected_attackers
    assert make_defence(spec, expected).rule.attackers == 4
    told = spec.replace(defence={"name": "krum", "attackers": 1})
    assert make_defence(told, expected).rule.attackers == 1


@pytest.mark.parametrize("name", ["fltrust", "fedgreed"])
def test_a_defence_that_needs_the_clean_set_says_so(name):
    with pytest.raises(InputError, match="needs the clean set"):
        watch(small(defence=name, use_clean_set=False))


def test_secure_aggregation_refuses_the_small_models_and_trains_a_large_one():
    attack = {"name": "gaussian", "sigma": float("inf")}
    with pytest.raises(InputError, match="too small for secure aggregation"):
        watch(small(defence="hardened-secure"))
    settings = {"model": "alexnet", "rounds": 1, "local_steps": 1, "use_clean_set": False}
    outcome, (seen,) = watch(small(defence="hardened-secure", attack=attack, **settings))
    assert outcome.caught == 1
    assert (seen.decision.weights != seen.round.weights).any()
    assert np.isfinite(seen.decision.weights).all()


@pytest.mark.parametrize("name", [name for name in DEFENCES if name != "hardened-secure"])
def test_every_defence_rejects_updates_that_are_not_finite_and_still_learns(name):
    attack = {"name": "gaussian", "sigma": float("inf")}
    outcome, rounds = watch(
        small(defence=name, attack=attack, split="iid", rounds=3, local_steps=8)
    )
    assert outcome.caught == 1
    assert np.isfinite(rounds[-1].decision.weights).all()
    assert outcome.accuracy > 0.35
