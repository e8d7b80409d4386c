"""Each attack against its defining constraint, on the updates of real rounds."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm

from fedwarden.waffle.corruptions import blur
from fedwarden_lab.attacks import ATTACKS, make_attack
from fedwarden_lab.attacks.lie import largest_z
from fedwarden_lab.datasets import Examples, prepare
from support.lab import sides, small, small_data, watch


def first_round(name, settings=None, **options):
    spec = small(rounds=1, attack={"name": name, **options}, **settings or {})
    return [each.astype(float) for each in sides(watch(spec)[1][0])]


def trained_honestly(settings=None):
    """What the attackers would have sent in round 1."""
    return -first_round("sign-flip", settings)[1]


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, np.broadcast_to(expected, ours.shape), rtol=1e-4, atol=1e-6)


def farthest(point, known):
    return cdist([point], known).max() / pdist(known).max()


def total(point, known):
    sums = cdist(known, known, "sqeuclidean").sum(axis=1)
    return cdist([point], known, "sqeuclidean").sum() / sums.max()


@pytest.mark.parametrize("knowledge", ["full", "partial"])
@pytest.mark.parametrize("direction", ["std", "unit", "sign"])
@pytest.mark.parametrize(("name", "used"), [("min-max", farthest), ("min-sum", total)])
def test_min_max_and_min_sum_go_exactly_as_far_as_their_bound(name, used, direction, knowledge):
    honest, forged = first_round(name, knowledge=knowledge, direction=direction)
    known = honest if knowledge == "full" else trained_honestly()
    mean = known.mean(axis=0)
    p = -{"std": known.std(axis=0), "unit": mean, "sign": np.sign(mean)}[direction]
    step = forged[0] - mean
    assert (forged == forged[0]).all()
    assert step @ p / np.linalg.norm(step) / np.linalg.norm(p) == pytest.approx(1, abs=1e-3)
    assert used(forged[0], known) == pytest.approx(1, abs=1e-4)
    assert used(mean + 1.01 * step, known) > 1


@pytest.mark.parametrize("knowledge", ["full", "partial"])
def test_lie_ipm_and_boost_are_their_formulas_in_the_known_updates(knowledge):
    honest, forged = first_round("lie", knowledge=knowledge, z=1.5)
    known = honest if knowledge == "full" else trained_honestly()
    mean = known.mean(axis=0)
    assert_close(forged, mean - 1.5 * known.std(axis=0, ddof=1))
    assert_close(first_round("ipm", knowledge=knowledge)[1], -2 * mean)
    assert_close(first_round("boost", knowledge=knowledge)[1], -100 * mean)


@pytest.mark.parametrize(
    ("n", "f", "z"),
    [(16, 2, 0), (16, 4, norm.ppf(7 / 12)), (50, 24, norm.ppf(24 / 26)), (2, 1, 0), (3, 3, 0)],
)
def test_lies_own_z_follows_the_paper(n, f, z):
    assert largest_z(n, f) == pytest.approx(z)


def test_lie_without_z_takes_it_from_the_round():
    honest, forged = first_round("lie", {"attackers": 0.375})
    assert_close(forged, honest.mean(axis=0) - norm.ppf(3 / 5) * honest.std(axis=0, ddof=1))


def test_a_lone_attacker_with_partial_knowledge_still_has_a_spread():
    _, mean = first_round("lie", {"attackers": 0.125}, knowledge="partial", z=0)
    _, forged = first_round("lie", {"attackers": 0.125}, knowledge="partial", z=1)
    assert len(forged) == 1
    assert (forged <= mean).all()
    assert (forged < mean).mean() > 0.5


def test_sign_flip_sends_the_negative_of_honest_training():
    seen = watch(small(rounds=1))[1][0]
    attackers = watch(small(rounds=1, attack="sign-flip"))[1][0].attackers
    assert_close(trained_honestly(), seen.round.updates[np.isin(seen.round.clients, [*attackers])])


def test_label_flip_trains_on_the_mirrored_labels():
    spec = small(rounds=1, attack="label-flip", local_steps=40, split="iid")
    seen = watch(spec)[1][0]
    model = seen.round.weights + sides(seen)[1][0]
    clean, network = seen.server.clean, seen.server.network
    assert network.score(model, Examples(clean.x, 9 - clean.y)) > 0.5
    assert network.score(model, clean) < 0.1


def test_gaussian_is_independent_noise_of_deviation_a_tenth():
    _, forged = first_round("gaussian")
    assert forged.mean(axis=1) == pytest.approx(0, abs=0.002)
    assert forged.std(axis=1) == pytest.approx(0.1, rel=0.02)
    assert abs(np.corrcoef(forged)[0, 1]) < 0.02


def test_mimic_copies_the_same_honest_client_in_every_round():
    victims = set()
    for seen in watch(small(attack="mimic", rounds=3))[1]:
        forged = sides(seen)[1]
        assert (forged == forged[0]).all()
        same = (seen.round.updates == forged[0]).all(axis=1)
        victims |= set(np.compress(same, seen.round.clients)) - seen.attackers
    assert len(victims) == 1


@pytest.mark.parametrize("knowledge", ["full", "partial"])
def test_fang_lies_just_beyond_the_extreme_that_opposes_the_mean(knowledge):
    honest, forged = first_round("fang", knowledge=knowledge)
    known = honest if knowledge == "full" else trained_honestly()
    sign = np.sign(known.mean(axis=0))
    clear = np.abs(known.mean(axis=0)) > 1e-8
    extreme = (sign * known).min(axis=0)[clear]
    beyond = extreme - (sign * forged)[:, clear]
    assert (beyond >= -1e-8).all()
    assert (beyond <= np.where(extreme > 0, extreme / 2, -extreme) + 1e-8).all()
    assert (beyond > 0).mean() > 0.8


def test_poisonedfl_keeps_its_signs_and_follows_the_last_step():
    rounds = watch(small(attack="poisonedfl", rounds=3))[1]
    second, third = (sides(seen)[1][0] for seen in rounds[1:])
    assert (second * third >= 0).all()
    assert np.sign(third).mean() == pytest.approx(0, abs=0.02)
    assert_close(np.abs(third), 8 * np.abs(rounds[2].round.weights - rounds[1].round.weights))


def corrupt(name, rank=0, **options):
    shard = prepare(small_data())[0][:50]
    attack = make_attack(small(attack={"name": name, **options}).attack)
    before = shard.x.copy()
    corrupted = attack.corrupt(shard, rank, np.random.default_rng(0))
    assert (shard.x == before).all()
    assert (corrupted.y == shard.y).all()
    return before, corrupted.x


def test_blur_and_noise_corrupt_the_stated_share_of_the_images():
    before, after = corrupt("blur", beta=11)
    assert_close(after, blur(before, 11))
    before, after = corrupt("noise", sigma=0.5, share=0.2)
    changed = (before != after).any(axis=(1, 2, 3))
    assert changed.sum() == 10
    # σ is on the scale from −1 to 1, which is twice as wide as the pixels'.
    assert (after - before)[changed].std() == pytest.approx(0.25, rel=0.05)


def test_blur_noise_alternates_between_the_two_faults():
    (before, blurred), (_, noisy) = corrupt("blur-noise", 0), corrupt("blur-noise", 1)
    assert np.diff(blurred).std() < np.diff(before).std() < np.diff(noisy).std()


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_survives_rounds_without_honest_clients(name):
    spec = small(attack=name, attackers=0.75, per_round=2, rounds=4)
    outcome, rounds = watch(spec)
    assert any(set(seen.round.clients) <= seen.attackers for seen in rounds) or name == "none"
    assert np.isfinite(rounds[0].round.updates).all()
    assert 0 <= outcome.accuracy <= 1
