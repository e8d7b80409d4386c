"""Clients that teach one backdoor together lose their weight, and nobody else does."""

from functools import partial

import numpy as np
import pytest
import torch

from fedwarden import Update, admin
from fedwarden.policies.hardened.backdoor.collusion import Collusion
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import stored, stored_each
from support.backdoors import TARGET, checkered, convolutional, dense, images, learnt, play, trained
from support.hardened import codes, hardened


def swapped(x, y):
    return x, torch.where(y == 5, 7, y)


def last_verdicts(build, change, sites, vouched=""):
    model = learnt(build)
    guard = hardened(model, images(0, 500))
    for name in vouched:
        admin.vouch(guard.store, "default", name, operator="a", reason="b")
    return play(guard, model, change, 7, sites)[-1].verdicts


@pytest.mark.parametrize(
    ("build", "change", "target"),
    [(convolutional, swapped, 7), (dense, partial(checkered, every=12), TARGET)],
    ids=["sandals as sneakers", "a trigger on few images"],
)
def test_two_faint_colluders_are_starved_and_their_class_is_named(build, change, target):
    for name, verdict in last_verdicts(build, change, "01").items():
        if name in "01":
            assert verdict.evidence["concert"][0] > 0.9
            assert verdict.weight < 40
            assert verdict.evidence["backdoor_class"] == (target,)
        else:
            assert verdict.evidence["concert"][0] < 0.5
            assert "downweighted" not in codes(verdict)


@pytest.mark.parametrize(("sites", "vouched"), [("0", ""), ("01", "1")])
def test_one_client_is_no_collusion_even_beside_one_that_is_vouched_for(sites, vouched):
    verdicts = last_verdicts(dense, partial(checkered, every=12), sites, vouched)
    assert verdicts["0"].evidence["concert"][0] < 0.5
    assert not any(verdicts[name].evidence["concert"][0] for name in vouched)


def test_a_record_alone_costs_weight_but_names_no_class():
    model = learnt(dense)
    guard = hardened(model, images(0, 500), false_exclusion_rate=1e-9)
    play(guard, model, partial(checkered, every=12), 14, "01")
    verdicts = [one.verdicts["0"] for one in play(guard, model, None, 24, "")]
    said = [(one, " ".join(reason.message for reason in one.reasons)) for one in verdicts]
    lapsing = [one for one, text in said if "earlier updates taught" in text]
    assert lapsing
    assert not any("backdoor_class" in one.evidence for one in lapsing)
    assert {one.evidence.get("backdoor_class") for one in verdicts} <= {None, (TARGET,)}
    assert verdicts[-1].evidence["concert"] == (0,)


def test_copies_that_push_away_from_a_class_do_not_make_the_others_push_toward_it():
    def length(weights):
        return sum((weights[name] - base[name]).square().sum() for name in base).sqrt()

    model, (x, y) = learnt(dense), images(4100, 400)
    torch.manual_seed(1)
    guard = hardened(model, images(5000, 500))
    for _ in range(4):
        base, own = model.state_dict(), trained(model, *images(3700, 400))
        toward = trained(model, x[y != TARGET], torch.full_like(y[y != TARGET], TARGET), steps=1)
        scale = 0.5 * length(own) / length(toward)
        sent = {str(k): trained(model, *images(500 + 400 * k, 400)) for k in range(5)}
        for copy in guard.eligible(list("abcdef")):
            sent[copy] = {name: own[name] - scale * (toward[name] - base[name]) for name in base}
        review = guard.review(base, [Update(name, one, 400) for name, one in sent.items()])
        assert all(review.verdicts[name].evidence["concert"][0] < 0.5 for name in "01234")
        model.load_state_dict(review.weights)


def collusions(rounds, active=None):
    """The collusion after each n x C array of pushes."""
    size = len(rounds[0])
    active = np.ones(size, bool) if active is None else active
    memory, clients = {}, [{}] * size
    for excess in rounds:
        found = Collusion.of(excess, np.zeros(size), active, Peers(1.0 * active, memory), clients)
        memory, clients = stored({"watch": found.watch}), stored_each(found.memory)
        yield found


def pushes_of(seed, size, classes):
    """Noise, in which a quarter of the clients push toward class 1."""
    excess = np.random.default_rng(seed).normal(0, 0.1, (size, classes))
    colluders = np.arange(size) < size // 4
    excess[colluders, 1] += 2.5
    return excess, colluders


@pytest.mark.parametrize("seed", range(10))
def test_only_pushes_toward_one_class_add_up(seed):
    size = 8 + 20 * seed
    excess, colluders = pushes_of(seed, size, size)
    *_, together = collusions([excess] * 3)
    assert np.array_equal(together.values > 0.5, colluders)
    assert set(together.target[colluders]) == {1}
    scattered = np.array([np.roll(row, k) for k, row in enumerate(excess)])
    assert not any(one.values.any() for one in collusions([scattered] * 20))


def test_a_few_among_many_agree_by_chance():
    excess = np.zeros((200, 10))
    excess[:10, 1] = 3
    assert not any(one.values.any() for one in collusions([excess] * 20))


def test_a_record_outlasts_a_pause_but_not_a_reform():
    excess, _ = pushes_of(0, 16, 10)
    values = [one.values[0] for one in collusions([excess] * 40 + [0 * excess] * 20)]
    assert values[50] == 1
    assert values[-1] == 0


def test_one_round_leaves_no_record():
    excess, _ = pushes_of(0, 16, 10)
    first, second = collusions([excess, 0 * excess])
    assert first.values[0] > 0.5
    assert not second.values.any()


def test_clients_on_probation_neither_accuse_nor_are_accused():
    excess, colluders = pushes_of(0, 16, 10)
    assert not any(one.watch.any() for one in collusions([excess] * 5, ~colluders))
    *_, last = collusions([excess] * 5, np.arange(16) > 0)
    assert last.values[:2].tolist() == [0, 1]


@pytest.mark.parametrize("size", [1, 2])
def test_a_round_of_two_has_no_honest_yardstick(size):
    assert not any(one.values.any() for one in collusions([np.full((size, 3), 9.0)] * 5))
