"""The built-in trainer: every task, the round's settings, FedProx, and the site's own score."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden import InputError, LocalGuard, Update
from fedwarden.policies import Policy
from fedwarden.tensors import as_arrays
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer
from support.tasks import KINDS, case

SGD = partial(torch.optim.SGD, lr=0.1)


def copied(weights):
    return {name: array.copy() for name, array in as_arrays(weights).items()}


def trainer(kind, seed=0, optimizer=SGD, **options):
    model, x, y, loss = case(kind, seed=seed)
    return TorchTrainer(model, x, y, optimizer, loss=loss, **options)


def start(kind, **config):
    return Task(1, copied(case(kind)[0].state_dict()), 0, config)


def federate(kind, rounds, ending=None):
    """The last review and score of five sites, with a clean set."""

    def built(seed):
        model, *rest = case(kind, seed=seed)
        return nn.Sequential(model, ending or nn.Identity()) if kind != "tokens" else model, *rest

    adam = partial(torch.optim.Adam, lr=0.1)
    sites = [
        TorchTrainer(*built(seed)[:3], adam, loss=built(0)[3], batch_size=16) for seed in range(5)
    ]
    model, *clean, loss = built(5)
    policy = Policy.of("hardened", key="test")
    guard = LocalGuard(model, clean, test=built(6)[1:3], loss=loss, policy=policy)
    weights = copied(model.state_dict())
    for number in range(1, rounds + 1):
        results = [site(Task(number, weights, number)) for site in sites]
        review = guard.review(weights, [Update(str(i), *each) for i, each in enumerate(results)])
        weights = review.weights
    return review, guard.evaluate(weights).metrics


@pytest.mark.parametrize("kind", KINDS)
def test_sites_learn_each_task_under_a_guard_with_a_clean_set(kind):
    review, metrics = federate(kind, 12)
    assert review.mode == "clean_set"
    main = next((name for name in ("r2", "concordance", "accuracy") if name in metrics), None)
    assert metrics[main] > 0.8 if main else metrics["loss"] < 0.2


@pytest.mark.parametrize(("kind", "ending"), [("binary", nn.Sigmoid()), ("classes", nn.Softmax(1))])
def test_probabilities_give_the_same_evidence_and_scores_as_logits(kind, ending):
    (plain, plain_score), (ended, ended_score) = federate(kind, 2), federate(kind, 2, ending)
    assert ended_score == pytest.approx(plain_score, abs=1e-4)
    for name, verdict in plain.verdicts.items():
        for key, figures in verdict.evidence.items():
            assert ended.verdicts[name].evidence[key] == pytest.approx(figures, rel=0.01, abs=0.01)


def test_a_model_may_give_probabilities_only_once_it_is_trained():
    class Shy(nn.Linear):
        def forward(self, x):
            return super().forward(x) if self.training else super().forward(x).sigmoid()

    _, x, y, loss = case("binary")
    shy, task = TorchTrainer(Shy(4, 1), x, y, SGD, loss=loss, test=(x, y)), start("binary")
    plain = trainer("binary", test=(x, y))
    torch.testing.assert_close(shy(task), plain(task))
    assert shy.evaluate(task)[1] == pytest.approx(plain.evaluate(task)[1])


@pytest.mark.parametrize("mu", [0, 3])
def test_fedprox_follows_its_update_rule_and_the_loss_is_reported_without_its_term(mu):
    _, x, y, _ = case("values")
    task, x = start("values"), np.c_[x, np.ones(len(x))]
    w = first = np.r_[task.weights["weight"][0], task.weights["bias"]]
    losses = []
    for _ in range(4):
        losses.append(np.mean((x @ w - y) ** 2))
        w = w - 0.1 * (2 * x.T @ (x @ w - y) / len(y) + mu * (w - first))

    weights, count, metrics = trainer("values", epochs=4, batch_size=60, proximal_mu=mu).train(task)
    np.testing.assert_allclose(np.r_[weights["weight"][0], weights["bias"]], w, atol=1e-5)
    assert (count, metrics) == (60, {"loss": pytest.approx(np.mean(losses), rel=1e-5)})


def test_the_rounds_config_overrides_the_sites_settings_for_that_round_alone():
    own = {"epochs": 2, "batch_size": 17, "proximal_mu": 0.5}
    steps = {"momentum": 0.5, "weight_decay": 0.1}
    expected = trainer("values", optimizer=partial(SGD, lr=0.02, **steps), **own)(start("values"))
    site, task = trainer("values"), start("values", learning_rate=0.02, other="x", **own, **steps)
    torch.testing.assert_close(site(task), expected)
    torch.testing.assert_close(site(start("values")), trainer("values")(start("values")))


@pytest.mark.parametrize(
    "config", [{"learning_rate": "fast"}, {"epochs": 1.5}, {"batch_size": 0}, {"proximal_mu": -1}]
)
def test_a_bad_value_in_the_config_is_named(config):
    with pytest.raises(InputError, match=f"task_config.{next(iter(config))} must be"):
        trainer("values")(start("values", **config))


def test_a_site_scores_the_tasks_model_on_its_held_out_rows():
    _, x, y, _ = case("values", count=20, seed=1)
    true = {"weight": np.float32([[2, -1, 0, 0]]), "bias": np.float32([0.5])}
    site = trainer("values", test=(x, y), metrics=lambda z, y: {"bias": (z[:, 0] - y).mean()})
    count, metrics = site.evaluate(Task(1, true, 0))
    expected = {"bias": 0.5, "loss": 0.25, "mae": 0.5, "rmse": 0.5, "r2": 1 - 0.25 / y.var()}
    assert (count, metrics) == (20, pytest.approx(expected))
