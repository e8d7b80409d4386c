"""The hardened policy's clean-set step, on real images and on a regression."""

import numpy as np
import pytest
import torch

from fedwarden import Mode, Update, admin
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


def test_flipped_labels_are_excluded_and_a_client_with_two_classes_is_not(model):
    def change(name, x, y):
        return (x, 9 - y) if name == "0" else (x[y < 2], y[y < 2]) if name == "1" else (x, y)

    guard = hardened(model, images(slice(500)))
    reviews = play(guard, model, 20, change)
    assert reviews[0].mode is Mode.CLEAN_SET
    assert any("harmful" in codes(one.verdicts["0"]) for one in reviews if "0" in one.verdicts)
    assert guard.standings(["0", "1"]) == {"0": "excluded", "1": "active"}
    assert all(one.verdicts[name].accepted for one in reviews for name in "12345")
    gains = np.array(reviews[0].verdicts["1"].evidence["class_gains"])
    assert set(np.argsort(gains)[-2:]) == {0, 1}


def test_a_site_with_another_scanner_stays_in(model):
    guard = hardened(model, images(slice(500)))
    reviews = play(guard, model, 12, lambda name, x, y: (-x if name == "0" else x, y))
    assert {review.verdicts["0"].standing for review in reviews} == {"active"}
    assert not any("harmful" in codes(review.verdicts["0"]) for review in reviews)
    assert reviews[0].verdicts["0"].evidence["gain"][0] < -10
    assert reviews[-1].verdicts["0"].weight > 0.1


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


@pytest.mark.parametrize(("factor", "most"), [(3, 3.1), (10, 0.8), (30, 0)])
def test_a_boost_beyond_the_bound_moves_the_model_less_the_larger_it_is(model, factor, most):
    guard = hardened(model, images(slice(500)))
    verdicts = play(guard, model, 1, send=scaled(model, factor))[0].verdicts
    boosted = verdicts["0"]
    assert factor * boosted.scale * boosted.weight / verdicts["1"].weight <= most
    assert (boosted.accepted, "outsized" in codes(boosted)) == (most > 0, most == 0)


def clean_loss(model):
    x, y = images(slice(500))
    return torch.nn.functional.cross_entropy(model(x), y).item()


@pytest.mark.parametrize("shared", [True, False])
def test_colluders_lasting_push_gets_one_weight_and_a_sites_own_noise_costs_none(model, shared):
    push = {k: 0.005 * torch.randn_like(w).sign() for k, w in model.state_dict().items()}

    def send(name, weights):
        if name == "0":
            push.update({k: 1.1 * w for k, w in push.items()})
        if shared and name in "01":
            return {k: w + push[k] for k, w in model.state_dict().items()}
        return {k: w + (name == "0") * 0.005 * torch.randn_like(w) for k, w in weights.items()}

    play(hardened(), model, 5)
    before = clean_loss(model)
    reviews = play(hardened(model, images(slice(500))), model, 3, send=send)
    assert clean_loss(model) < before
    if shared:
        assert all(one.verdicts["0"].weight + one.verdicts["1"].weight < 0.21 for one in reviews)
    else:
        assert rejected(reviews) == set()


def test_a_clean_set_that_condemns_everyone_costs_nobody_weight_or_standing(model):
    play(hardened(), model, 3)
    x, y = images(slice(500))
    for review in play(hardened(model, (x, 9 - y)), model, 6):
        verdicts = review.verdicts.values()
        assert [one.weight for one in verdicts] == pytest.approx([1 / 6] * 6, 0.05)
        assert all(one.standing == "active" and one.reputation > 0.5 for one in verdicts)


def test_harm_that_costs_no_weight_is_repaired_so_that_the_clean_loss_does_not_rise(model):
    def loss_after(*without):
        model.load_state_dict(start)
        guard = hardened(
            model, images(slice(500)), without=["opposed", "harmful", "backdoor", *without]
        )
        (review,) = play(guard, model, 1, lambda name, x, y: (x, 9 - y if name in "012" else y))
        assert rejected([review]) == set()
        return clean_loss(model)

    play(hardened(), model, 10)
    start, before = {k: w.clone() for k, w in model.state_dict().items()}, clean_loss(model)
    assert loss_after() < before < loss_after("repair")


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
def test_nor_do_its_long_harmful_updates_lose_weight_or_scale(model, count):
    guard = hardened(model, images(slice(500)))
    admin.vouch(guard.store, "default", "0", operator="operator", reason="its own coding")
    verdicts = play(guard, model, 12, miscoded, counts={"0": count})[-1].verdicts
    assert verdicts["0"].scale > 0.9
    assert verdicts["0"].weight / verdicts["1"].weight == pytest.approx(count / 200)
