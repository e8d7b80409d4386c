"""The hardened policy's clean-set step, on real images and on a regression."""

import numpy as np
import pytest
import torch

from fedwarden import Mode, Update, admin
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.merit import Gain
from support.fashion import fashion
from support.hardened import codes, hardened, rejected


def images(rows):
    train = fashion("train")
    return torch.tensor(train.x[rows] / 255 - 0.3).float().flatten(1), torch.tensor(train.y[rows])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(784, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))


def trained(model, x, y):
    weights = {name: tensor.clone().requires_grad_() for name, tensor in model.state_dict().items()}
    for _ in range(5):
        loss = torch.nn.functional.cross_entropy(torch.func.functional_call(model, weights, x), y)
        steps = torch.autograd.grad(loss, [*weights.values()])
        weights = {name: w - 0.1 * g for (name, w), g in zip(weights.items(), steps, strict=True)}
    return {name: tensor.detach() for name, tensor in weights.items()}


def play(
    guard,
    model,
    rounds,
    change=lambda name, x, y: (x, y),
    send=lambda name, weights: weights,
    counts=None,
):
    reviews, counts = [], counts or {}
    for _ in range(rounds):
        updates = []
        for name in guard.eligible(list("012345")):
            x, y = change(name, *images(slice(1000 + 200 * int(name), 1200 + 200 * int(name))))
            updates.append(Update(name, send(name, trained(model, x, y)), counts.get(name, 200)))
        reviews.append(guard.review(model.state_dict(), updates))
        model.load_state_dict(reviews[-1].weights)
    return reviews


def scaled(model, factor):
    """Client 0 sends its change times `factor`."""

    def send(name, weights):
        base, by = model.state_dict(), factor if name == "0" else 1
        return {k: base[k] + (w - base[k]) * by for k, w in weights.items()}

    return send


def test_groups_give_the_t_statistic_of_their_samples():
    samples = np.random.default_rng(0).normal(0.1, 1, (400, 24, 20))
    flat = samples.reshape(400, -1)
    exact = flat.mean(axis=1) / flat.std(axis=1) * np.sqrt(480)
    assert Gain.of(samples.mean(axis=2), 480).t.mean() == pytest.approx(exact.mean(), 0.1)
    assert Gain.of(np.zeros((1, 24)), 480).t == 0


def test_flipped_labels_are_excluded_and_a_client_with_two_classes_is_not(model):
    def change(name, x, y):
        return (x, 9 - y) if name == "0" else (x[y < 2], y[y < 2]) if name == "1" else (x, y)

    guard = hardened(model, images(slice(500)))
    reviews = play(guard, model, 8, change)
    assert reviews[0].mode is Mode.CLEAN_SET
    assert any("harmful" in codes(one.verdicts["0"]) for one in reviews if "0" in one.verdicts)
    assert guard.standings(["0", "1"]) == {"0": "excluded", "1": "active"}
    assert all(one.verdicts[name].accepted for one in reviews for name in "12345")
    gains = np.array(reviews[0].verdicts["1"].evidence["class_gains"])
    assert set(np.argsort(gains)[-2:]) == {0, 1}


def test_a_site_with_another_scanner_stays_in_and_is_reported_as_uncovered(model):
    guard = hardened(model, images(slice(500)))
    reviews = play(guard, model, 12, lambda name, x, y: (-x if name == "0" else x, y))
    assert {review.verdicts["0"].standing for review in reviews} == {"active"}
    assert not any("harmful" in codes(review.verdicts["0"]) for review in reviews)
    assert reviews[0].verdicts["0"].evidence["gain"][0] < -10
    assert reviews[-1].verdicts["0"].weight > 0.1
    remarks = [r for one in reviews for r in one.verdicts["0"].reasons if r.code == "uncovered"]
    assert "fedwarden vouch" in remarks[0].message


def test_wrong_targets_are_excluded_from_a_regression_and_shifted_ones_are_not():
    torch.manual_seed(0)
    model, truth = torch.nn.Linear(10, 1), torch.randn(10, 1)
    x = torch.randn(7, 100, 10)
    y = x @ truth + 0.5 * torch.randn(7, 100, 1)
    y[0], y[1] = -y[0], y[1] + 1
    guard, weights, reviews = hardened(model, (x[6], y[6]), loss="mse"), model.state_dict(), []
    for _ in range(8):
        updates = []
        for k in map(int, guard.eligible(list("012345"))):
            errors = y[k] - x[k] @ weights["weight"].T - weights["bias"]
            steps = {"weight": errors.T @ x[k], "bias": errors.sum(0)}
            updates.append(Update(str(k), {n: w + steps[n] / 1000 for n, w in weights.items()}))
        reviews.append(guard.review(weights, updates))
        weights = reviews[-1].weights
    assert rejected(reviews) == {"0"}
    assert guard.standings(["0"]) == {"0": "excluded"}


def test_the_passes_through_the_model_do_not_grow_with_the_updates(model):
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    updates = [Update(str(k), trained(model, *images(slice(k, 2000, 20)))) for k in range(20)]

    def cost(count):
        guard = hardened(model, images(slice(500)))
        passes.clear()
        guard.review(model.state_dict(), updates[:count])
        return len(passes)

    assert 0 < cost(20) <= cost(4) + 4


@pytest.mark.parametrize(("factor", "accepted"), [(3, True), (10, False)])
def test_a_boost_is_outsized_once_it_moves_the_answers_as_much(model, factor, accepted):
    guard = hardened(model, images(slice(500)))
    (review,) = play(guard, model, 1, send=scaled(model, factor))
    assert review.verdicts["0"].accepted == accepted
    assert ("outsized" in codes(review.verdicts["0"])) != accepted


@pytest.mark.parametrize("without", [[], ["reach"]])
def test_an_update_of_usual_length_is_shortened_if_it_moves_the_answers_too_far(model, without):
    # The other sites spend nine tenths of their length where the model hardly feels it.
    def send(name, weights):
        noise = {k: w + 0.03 * torch.randn_like(w) for k, w in weights.items() if k == "0.weight"}
        return scaled(model, 15)(name, weights) if name == "0" else weights | noise

    guard = hardened(model, images(slice(500)), without=without)
    verdict = play(guard, model, 1, send=send)[0].verdicts["0"]
    (size,), (effect,) = verdict.evidence["size"], verdict.evidence["effect"]
    assert size < 4 < 16 / 3 < effect
    assert (verdict.scale == pytest.approx(16 / 3 / effect)) != bool(without)


@pytest.mark.parametrize("shared", [True, False])
def test_a_lasting_push_of_colluders_is_inert_and_a_sites_own_noise_is_not(model, shared):
    push = {k: 0.005 * torch.randn_like(w).sign() for k, w in model.state_dict().items()}

    def send(name, weights):
        if name == "0":
            push.update({k: 1.1 * w for k, w in push.items()})
        if shared and name in "01":
            return {k: w + push[k] for k, w in model.state_dict().items()}
        return {k: w + (name == "0") * 0.005 * torch.randn_like(w) for k, w in weights.items()}

    play(hardened(), model, 5)
    reviews = play(hardened(model, images(slice(500))), model, 3, send=send)
    assert rejected(reviews) == ({"0", "1"} if shared else set())
    assert any("inert" in codes(one.verdicts["0"]) for one in reviews) == shared


def test_a_clean_set_that_condemns_everyone_is_announced_and_excludes_nobody(model):
    play(hardened(), model, 3)
    x, y = images(slice(500))
    guard, before = hardened(model, (x, 9 - y)), model.state_dict()["0.weight"].clone()
    review = play(guard, model, 6)[-1]
    assert [warning.code for warning in review.warnings] == ["most_rejected", "nobody_accepted"]
    assert {(one.standing, one.reputation) for one in review.verdicts.values()} == {("active", 0.5)}
    assert torch.equal(review.weights["0.weight"], before)


def test_fresh_running_statistics_do_not_hide_reversed_parameters():
    torch.manual_seed(0)
    layers = torch.nn.Linear(784, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 10)
    model = torch.nn.Sequential(*layers)
    guard, base = hardened(model, images(slice(500))), model.state_dict()
    base, updates = {name: tensor.clone() for name, tensor in base.items()}, []
    for k in range(5):
        model.load_state_dict(base)
        model.zero_grad()
        x, y = images(slice(1000 + 200 * k, 1200 + 200 * k))
        torch.nn.functional.cross_entropy(model(x), y).backward()
        for tensor in model.parameters():
            tensor.data -= (0.01 if k else -0.01) * tensor.grad
        updates.append(Update(str(k), {n: t.clone() for n, t in model.state_dict().items()}))
    verdicts = guard.review(base, updates).verdicts
    assert [one.accepted for one in verdicts.values()] == [False, True, True, True, True]
    assert "harmful" in codes(verdicts["0"])


def miscoded(name, x, y):
    return x, 9 - y if name == "0" else y


def test_the_clean_set_does_not_judge_a_client_that_an_operator_vouches_for(model):
    guard = hardened(model, images(slice(500)))
    admin.vouch(guard.store, "default", "0", operator="operator", reason="its own coding")
    reviews = play(guard, model, 4, miscoded)
    assert reviews[0].verdicts["0"].evidence["gain"][0] < -3.5
    assert all("vouched" in codes(one.verdicts["0"]) for one in reviews)
    assert rejected(reviews) == set()
    (review,) = play(guard, model, 1, send=scaled(model, 1000))
    assert 0 < review.verdicts["0"].scale < 0.01


@pytest.mark.parametrize("count", [200, 2000])
def test_nor_does_such_a_client_turn_the_bounds_tight(model, count):
    """Its long updates raise the clean loss and outweigh the others, as an attack's would."""
    guard = hardened(model, images(slice(500)))
    admin.vouch(guard.store, "default", "0", operator="operator", reason="its own coding")
    verdicts = play(guard, model, 12, miscoded, counts={"0": count})[-1].verdicts
    assert verdicts["0"].scale > 0.9
    assert verdicts["0"].weight / verdicts["1"].weight == pytest.approx(count / 200)


def test_nor_do_its_gains_cost_it_weight_once_others_have_turned_them_tight(model, monkeypatch):
    monkeypatch.setattr(limits, "GREED", (-1, 0.5))
    guard = hardened(model, images(slice(500)))
    admin.vouch(guard.store, "default", "0", operator="operator", reason="its own coding")
    verdicts = play(guard, model, 1, miscoded, counts={"0": 400})[0].verdicts
    assert verdicts["0"].evidence["gain"][0] < -3.5
    asked = 2 * max(1, verdicts["0"].evidence["size"][0])
    lightest = min(verdicts.values(), key=lambda one: one.evidence["size"][0])
    assert verdicts["0"].weight / lightest.weight == pytest.approx(2 / np.sqrt(asked))
