from dataclasses import replace

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, Update
from fedwarden.errors import InputError
from fedwarden.verdicts import Standing
from fedwarden_lab import splits
from fedwarden_lab.datasets import Examples
from fedwarden_lab.models import mlp
from fedwarden_lab.network import Network
from fedwarden_lab.outcome import evaluate
from fedwarden_lab.simulator import select
from fedwarden_lab.tasks import Classification
from fedwarden_lab.training import Job, Recipe, Trainer, cycled, reshuffled, rotate
from support.lab import sides, small, small_data, watch

LABELS = np.repeat(np.arange(10), 300)


@pytest.mark.parametrize("alpha", [0.01, 0.5, 1000])
def test_a_dirichlet_split_deals_every_sample_once_and_starves_nobody(alpha):
    shards = splits.dirichlet(LABELS, 32, alpha, np.random.default_rng(0))
    assert sorted(np.concatenate(shards)) == list(range(len(LABELS)))
    assert min(map(len, shards)) >= 10


def test_a_smaller_alpha_gives_more_skewed_clients():
    def commonest_share(alpha):
        shards = splits.dirichlet(LABELS, 16, alpha, np.random.default_rng(0))
        return np.mean([np.bincount(LABELS[shard]).max() / len(shard) for shard in shards])

    assert commonest_share(0.1) > 0.5 > commonest_share(0.5) > 0.2 > commonest_share(1000)


def test_no_client_holds_an_image_of_the_clean_auxiliary_or_test_set():
    federation = small(auxiliary_per_class=3).deal(small_data())
    held = [*federation.shards, federation.auxiliary, federation.test]
    images = [image.tobytes() for samples in held for image in samples.x]
    assert len(set(images)) == len(images) == 1500 + 400
    assert np.bincount(federation.clean.y).tolist() == [5] * 10
    assert (federation.auxiliary.x[:50] == federation.clean.x).all()


def test_chosen_classes_are_renumbered_in_order():
    federation, test = small(classes=[7, 2]).deal(small_data()), small_data().test
    assert federation.task.classes == 2
    assert federation.test.y.tolist() == [int(y == 2) for y in test.y if y in (7, 2)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classes": [0, 10]}, "the data has 0 to 9"),
        ({"clean_per_class": 1000}, "too few to hold out 1000"),
        ({"clients": 10**9}, "cannot give 1000000000 clients"),
    ],
)
def test_settings_that_the_data_cannot_meet_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        watch(small(**changes))


def test_a_local_epoch_sees_every_sample_once_and_never_a_batch_of_one():
    batches = Recipe("sgd", 0.1, 32, epochs=1).batches(65, np.random.default_rng(0))
    assert list(map(len, batches)) == [32, 33]
    assert sorted(np.concatenate(batches)) == list(range(65))


@pytest.mark.parametrize("sampler", [cycled, reshuffled])
def test_no_sample_is_seen_again_before_every_other_one(sampler):
    rng = np.random.default_rng(0)
    for size, batch, steps in rng.integers(1, 40, (50, 3)).tolist():
        batches = Recipe("sgd", 0.1, batch, steps, sampler=sampler).batches(size, rng)
        assert list(map(len, batches)) == [batch] * steps
        assert np.ptp(np.bincount(np.concatenate(batches), minlength=size)) <= 1


def test_a_right_angle_rotation_is_exact():
    images = torch.rand(2, 3, 8, 8)
    turned = rotate(images, np.array([90.0, 0.0]))
    assert torch.equal(turned[0], images[0].rot90(1, (1, 2)))
    assert torch.equal(turned[1], images[1])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"local_epochs": 1},
        {"model": "lenet"},
        {"model": "lenet", "local_epochs": 1, "rotation": 90, "learning_rate": 0.005},
        {"optimizer": "adam", "learning_rate": 0.001, "local_epochs": 1},
    ],
    ids=str,
)
def test_training_clients_together_equals_training_each_alone(changes):
    spec = small(**changes)
    federation = spec.deal(small_data())
    stacked = federation.make_trainer("cpu")
    weights = stacked.network.weights()

    def updates(trainer):
        shards = enumerate(federation.shards[:4])
        return trainer.train(weights, [Job(shard, spec.rng("batches", k)) for k, shard in shards])

    together, alone = updates(stacked), updates(Trainer(stacked.network, stacked.recipe))
    assert type(stacked) is not Trainer
    assert (np.linalg.norm(together - alone, axis=1) < 0.01 * np.linalg.norm(alone, axis=1)).all()


def test_scores_match_a_worked_example():
    network = Network(torch.nn.Linear(2, 2, bias=False), Classification(2))
    test = Examples(np.float32([[1, 0], [1, 0], [0, 1], [1, 0]]), np.array([0, 0, 1, 1]))
    sites = {"test_sites": np.array([0, 1, 2, 2]), "uncovered": (1, 2)}
    federation, weights = replace(small().deal(small_data()), test=test), np.float32([1, 0, 0, 1])
    loss = (3 * np.log(1 + np.exp(-1)) + np.log(1 + np.e)) / 4
    expected = {"accuracy": 0.75, "worst_class_accuracy": 0.5, "loss": pytest.approx(loss)}
    assert evaluate(network, weights, federation) == expected
    scores = evaluate(network, weights, replace(federation, **sites))
    groups = [scores[f"{group}accuracy"] for group in ("", "covered_", "uncovered_", "site_")]
    assert groups == pytest.approx([2 / 3, 1, 0.75, 2.5 / 3])


def test_a_seed_fixes_the_run():
    spec = small(attack="fang", defence="fltrust")
    assert watch(spec)[0] == watch(spec)[0] != watch(spec.replace(seed=101))[0]


def test_attack_and_defence_do_not_change_who_trains_on_what():
    first, second = (
        watch(small(per_round=6, attack=attack, defence=defence))[1]
        for attack, defence in [("gaussian", "median"), ("min-max", "fltrust")]
    )
    assert [seen.round.clients for seen in first] == [seen.round.clients for seen in second]
    assert (sides(first[0])[0] == sides(second[0])[0]).all()


def test_the_reference_fills_its_rounds_with_honest_clients():
    attacked = small(per_round=4, rounds=5, attack="boost")
    outcome, rounds = watch(attacked.reference())
    attackers = watch(attacked)[1][0].attackers
    assert all(len(set(seen.round.clients) - attackers) == 4 for seen in rounds)
    assert (outcome.attack_updates, outcome.caught, outcome.honest_excluded) == (0, None, 0)


def test_probationers_train_in_addition_to_a_full_round():
    standings = dict.fromkeys(range(8), Standing.ACTIVE)
    chosen = select(range(8), standings | {0: Standing.EXCLUDED, 1: Standing.PROBATION}, 5)
    assert chosen == [2, 3, 4, 5, 6, 1]


def test_no_defence_is_the_mean_by_number_of_examples():
    seen = watch(small(rounds=1))[1][0]
    step = np.average(seen.round.updates, axis=0, weights=seen.round.counts)
    np.testing.assert_allclose(seen.decision.weights, seen.round.weights + step, atol=1e-7)


def test_a_policy_gives_the_verdicts_of_a_guard_outside_the_lab():
    _, rounds = watch(small(defence="triguard", attack="sign-flip", rounds=3))
    clean, split = rounds[0].server.clean, rounds[0].server.network.layout.split
    guard = LocalGuard(mlp(), (clean.x, clean.y), policy="triguard")
    for seen in rounds:
        sent = zip(seen.round.clients, seen.round.updates, seen.round.counts, strict=True)
        updates = [Update(str(k), split(seen.round.weights + u), int(n)) for k, u, n in sent]
        verdicts = guard.review(split(seen.round.weights), updates).verdicts
        assert {int(k) for k in verdicts if not verdicts[k].accepted} == set(seen.decision.flagged)
    assert any(seen.decision.flagged for seen in rounds)


def test_the_figures_count_what_happened_in_the_rounds():
    defence = {"name": "triguard", "warmup_rounds": 4}
    outcome, rounds = watch(small(defence=defence, attack="sign-flip", split="iid", rounds=6))
    # The attackers are caught in each round of the warm-up, and then train no more.
    sent = sum(len(seen.attacking) for seen in rounds)
    assert 0 < sent == outcome.attack_updates < 12
    assert (outcome.caught, outcome.attackers, outcome.attackers_excluded) == (1, 2, 2)
    assert (outcome.honest_updates, outcome.honest_flagged, outcome.honest_excluded) == (36, 0, 0)


def test_a_warm_start_is_honest_fedavg_that_the_defence_never_sees():
    cold, warm = (
        watch(small(attack="boost", defence="hardened", warm_rounds=n))[1] for n in (0, 8)
    )
    network, clean = warm[0].server.network, warm[0].server.clean
    assert (
        network.score(warm[0].round.weights, clean)
        > 0.5
        > network.score(cold[0].round.weights, clean)
    )
    assert warm[0].decision.review.round == cold[0].decision.review.round


def test_a_late_client_is_honest_and_joins_in_its_round():
    first, second = watch(small(attack="ipm", late_round=2))[1]
    (late,) = set(second.round.clients) - set(first.round.clients)
    assert late not in first.attackers


def test_a_noisy_site_adds_noise_of_the_stated_size_to_its_own_update_alone():
    plain, noisy = (watch(small(rounds=1, noisy_site=n))[1][0].round.updates for n in (0, 4))
    ratios = np.linalg.norm(noisy - plain, axis=1) / np.linalg.norm(plain, axis=1)
    assert sorted(ratios) == pytest.approx([0] * 7 + [4], rel=0.1)


def test_dp_sgd_adds_the_noise_of_its_multiplier():
    (seen,) = watch(small(rounds=1, local_steps=1, privacy_noise=8))[1]
    assert seen.round.updates.std() == pytest.approx(0.05 * 8 / 32, rel=0.02)


def test_a_run_that_diverges_is_a_result():
    outcome, _ = watch(small(attack="boost", rounds=30))
    assert outcome.worst_class_accuracy == 0
    assert not outcome.loss < 1e6


def test_clients_that_the_screen_refuses_never_train():
    spec = small(attack="blur-noise", screen="pooled", auxiliary_per_class=25, split="iid")
    outcome, _ = watch(spec)
    assert (outcome.attack_updates, outcome.attackers_excluded, outcome.honest_excluded) == (
        0,
        2,
        0,
    )
