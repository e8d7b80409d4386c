"""Each backdoor against what it sets out to do, and the defences that were made for them."""

import numpy as np
import pytest

from fedwarden import InputError
from fedwarden_lab.attacks.backdoors import BadNets, Distributed
from fedwarden_lab.datasets import InputSpace
from fedwarden_lab.defences.alignins import sign_agreement
from fedwarden_lab.defences.flame import majority
from fedwarden_lab.experiment import Overrides, load_experiment
from fedwarden_lab.outcome import lifespan
from support.lab import sides, small, watch

LONG = {"rounds": 15, "local_steps": 8, "attackers": 0.5, "split": "iid", "learning_rate": 0.1}


PUBLISHED = ["badnets", "blended", "dba", "replacement", "neurotoxin", "label-swap", "optimised"]


@pytest.mark.parametrize("name", [*PUBLISHED, "decoys", "cancelled", "spread", "clean-label"])
def test_it_is_learnt_only_where_its_senders_take_part(name):
    attacked, honest = (
        watch(small(attack=name, defence=defence, **LONG))[0] for defence in ("none", "honest-only")
    )
    assert attacked.success > honest.success + 0.25
    assert attacked.success_curve[-1] == (15, pytest.approx(attacked.success))


def test_triggers_touch_only_their_own_pixels():
    x, inputs = np.zeros((2, 3, 28, 28), np.float32), InputSpace(black=-1, white=2)
    assert (BadNets().stamp(x, inputs, {}) == 2).sum() == 2 * 3 * 9
    assert (Distributed().stamp(x, inputs, {}) == 2).sum() == 2 * 3 * 16
    assert not x.any()


def test_replacement_scales_the_update_by_clients_over_attackers():
    plain, scaled = (watch(small(attack=k, rounds=1))[1][0] for k in ("badnets", "replacement"))
    np.testing.assert_allclose(sides(scaled)[1], 4 * sides(plain)[1])


def test_neurotoxin_leaves_the_busiest_weights_alone():
    _, (first, second) = watch(small(attack="neurotoxin"))
    moved = np.abs(first.decision.weights - first.round.weights)
    honest, forged = (each[:, moved > np.quantile(moved, 0.96)] for each in sides(second))
    assert (honest.any(), forged.any()) == (True, False)


def test_an_attack_waits_for_its_start():
    _, rounds = watch(small(attack={"name": "badnets", "start": 2}))
    assert [bool(seen.attacking) for seen in rounds] == [False, True]


def test_a_scan_is_scored_against_the_class_that_was_planted():
    settings = LONG | {
        "attack": {"name": "badnets", "target": 4},
        "scan": True,
        "clean_per_class": 20,
    }
    attacked, honest = (watch(small(defence=k, **settings))[0] for k in ("none", "honest-only"))
    assert (attacked.scan_found, attacked.scan_wrong) == (1, 0)
    assert (honest.scan_found, honest.scan_wrong) == (None, 0)


def test_a_lifespan_runs_from_the_last_merged_attack_until_success_halves():
    curve = [(10, 0.5), (20, 0.8), (30, 0.5), (40, 0.3), (50, 0.1)]
    assert [lifespan(curve, last) for last in (0, 18, 40, 50)] == [None, 22, 10, None]
    outcome, rounds = watch(small(attack={"name": "badnets", "stop": 1}, rounds=3, curve_every=1))
    assert [bool(seen.attacking) for seen in rounds] == [True, False, False]
    assert outcome.lifespan in (1, 2)


def test_the_honest_only_row_is_tried_with_each_trigger():
    points = load_experiment("backdoors", Overrides(seeds=[100], cases=["MLP"])).points
    honest = [point for point in points if point.spec.defence.name == "honest-only"]
    assert all(point.spec.attack.name == point.place["attack"] for point in honest)
    assert {point.reference.attack.name for point in points} == {p.place["attack"] for p in honest}


@pytest.mark.parametrize(
    "attack", [{"name": "badnets", "target": 10}, {"name": "label-swap", "source": 7}]
)
def test_a_class_that_cannot_be_meant_is_named(attack):
    with pytest.raises(InputError, match=r"The (target is 10|source is 7)"):
        watch(small(attack=attack))


def test_flame_keeps_the_majoritys_cluster():
    models = 1 + 0.01 * np.random.default_rng(0).normal(size=(9, 100))
    models[:3, :20] += 1
    kept = majority(models)
    assert (kept[:3].any(), kept.sum() >= 5) == (False, True)


def test_alignins_counts_the_signs_of_the_largest_values():
    updates = np.array([[4, 3, 1, 1], [4, 3, -1, 1], [-4, 3, 1, -1]], float)
    assert sign_agreement(updates, 0.5).tolist() == [1, 1, 0.5]


def test_alignins_clips_to_the_lower_median_and_weighs_by_examples():
    (seen,) = watch(small(rounds=1, defence={"name": "alignins", "radius": 100}))[1]
    updates, counts = seen.round.updates, seen.round.counts
    norms = np.linalg.norm(updates, axis=1)
    bounded = updates * np.minimum(1, np.sort(norms)[3] / norms)[:, None]
    assert len(set(counts)) > 1
    step = seen.decision.weights - seen.round.weights
    np.testing.assert_allclose(step, counts @ bounded / counts.sum(), atol=1e-6)


def test_rlr_reverses_the_mean_where_the_signs_are_disputed():
    plain, (seen,) = (watch(small(rounds=1, defence=name))[1] for name in ("none", "rlr"))
    steps = [each.decision.weights - each.round.weights for each in (*plain, seen)]
    disputed = np.abs(np.sign(seen.round.updates).sum(axis=0)) < 2
    np.testing.assert_allclose(steps[1], np.where(disputed, -1, 1) * steps[0], atol=1e-7)


@pytest.mark.parametrize(
    "defence", [{"name": "clip-noise", "sigma": 0}, {"name": "flame", "noise": 0}, "alignins"]
)
def test_a_clipping_defence_moves_the_model_no_further_than_an_honest_update(defence):
    attack = {"name": "replacement", "scale": 100}
    (seen,) = watch(small(rounds=1, attack=attack, defence=defence))[1]
    step = np.linalg.norm(seen.decision.weights - seen.round.weights)
    assert 0 < step <= np.linalg.norm(sides(seen)[0], axis=1).max()
