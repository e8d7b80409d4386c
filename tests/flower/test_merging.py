"""The model that comes of a round, under both of Flower's APIs."""

from types import SimpleNamespace

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from support.flower import LegacyApi, Node
from support.flower_runs import assert_close, federate, honest
from support.steps import Scripted, small_model, stepping


def updates_of(nodes, model):
    return [Update(name, node.step(model), node.count) for name, node in nodes.items()]


def test_fedavg_gives_the_reviews_model_with_its_verdicts_weights_and_clipping(api):
    model, nodes = small_model() | {"bn.running_mean": np.zeros(3, "f4")}, honest("abcd")
    result, (metrics,) = federate(api, LocalGuard(policy=Scripted()), nodes, model)

    steps = {name: node.step(model) for name, node in nodes.items()}
    for name, w in model.items():
        b, c, d = (steps[client][name] - w for client in "bcd")
        scale = 0.5 if name == "bn.running_mean" else 0.25
        np.testing.assert_allclose(result[name], w + (scale * b + 3 * c + d) / 5, atol=1e-6)
    figures = {
        "reviewed": 1,
        "accepted": 3,
        "rejected": 1,
        "clipped": 1,
        "repaired": 0,
        "merged": 3,
        "excluded": 0,
    }
    assert metrics == {f"fedwarden-{key}": value for key, value in figures.items()}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("FedAdam", {}),
        ("FedAvgM", {"server_momentum": 0.9}),
        ("FedProx", {"proximal_mu": 0.5}),
        ("FedMedian", {}),
    ],
)
def test_the_inner_strategy_works_as_it_would_alone_on_the_accepted_updates(api, kind, options):
    model, alone = small_model(), honest()
    expected, _ = api.run(api.inner(kind, model, **options), alone, model, rounds=3)

    nodes = honest() | {"z": Node(stepping(np.nan))}
    result, _ = federate(api, LocalGuard(policy="none"), nodes, rounds=3, kind=kind, inner=options)
    assert_close(result, expected)
    assert nodes["a"].configs == alone["a"].configs


@pytest.mark.parametrize("kind", ["FedAvg", "FedMedian"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_counters_masks_and_half_precision_keep_their_form(api, kind):
    model = small_model() | {
        "half": np.full(4, 900, "f2"),
        "count": np.array(0),
        "keep": np.array([True, False]),
        "mask": np.array([0, -np.inf], "f4"),
    }
    counters = {"a": 10, "b": 11, "c": 5000}
    nodes = {name: Node(stepping(1, count=np.array(n)), 10**5) for name, n in counters.items()}
    result, _ = federate(api, LocalGuard(), nodes, model, kind=kind)

    assert_close(result, LocalGuard().review(model, updates_of(nodes, model)).weights)
    assert [array.dtype for array in result.values()] == [a.dtype for a in model.values()]
    assert result["count"] == 11


def test_a_server_optimiser_cannot_make_a_variance_negative(api):
    model = {"w": np.ones(4, "f4"), "bn.running_var": np.full(2, 0.01, "f4")}
    step = stepping(1, **{"bn.running_var": np.full(2, 0.001, "f4")})
    nodes = {name: Node(step) for name in "abc"}
    assert api.run(api.inner("FedAdam", model), nodes, model)[0]["bn.running_var"].max() < 0
    result, _ = federate(api, LocalGuard(), nodes, model, kind="FedAdam")
    assert result["bn.running_var"].tolist() == [0, 0]


def test_momentum_starts_in_the_first_round_that_has_an_update(api):
    scales, options = iter([np.nan, 1]), {"kind": "FedAvgM", "inner": {"server_momentum": 0.9}}
    nodes = {"a": Node(lambda model: stepping(next(scales))(model))}
    nodes["b"] = Node(stepping(np.nan))
    result, _ = federate(api, LocalGuard(policy="none"), nodes, rounds=2, **options)
    assert_close(result, stepping(1)(small_model()))


def test_a_strategy_that_has_no_momentum_to_start_is_told_the_true_round():
    api, told = LegacyApi(), []

    class Saving(api.strategies.FedAvgM):
        def aggregate_fit(self, server_round, results, failures):
            told.append(server_round)
            return super().aggregate_fit(server_round, results, failures)

    api.strategies = SimpleNamespace(Saving=Saving)
    federate(api, LocalGuard(policy="none"), honest("ab"), rounds=2, kind="Saving")
    assert told == [1, 2]


def test_fractional_counts_weigh_as_they_do_in_flower(api):
    model = small_model()
    nodes = {"a": Node(stepping(1), count=0.1), "b": Node(stepping(2), count=0.9)}
    expected, _ = api.run(api.inner("FedAvg", model), nodes, model)
    assert_close(federate(api, LocalGuard(policy="none"), nodes)[0], expected)


@pytest.mark.parametrize("kind", ["FedAvg", "FedAdam"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_observer_is_set_and_training_goes_on(api, kind):
    model = small_model() | {"min_val": np.array(np.inf, "f4"), "count": np.array(0)}
    sent = {"min_val": np.float32(-1), "count": np.float32(3.9999998)}
    nodes = {name: Node(stepping(1, ord(name), **sent)) for name in "abc"}
    result, metrics = federate(api, LocalGuard(policy="none"), nodes, model, kind=kind, rounds=3)
    assert (result["min_val"], result["count"]) == (pytest.approx(-1), 4)
    assert [each["fedwarden-merged"] for each in metrics] == [3] * 3


def test_observing_gives_the_plain_average_and_still_reports(api):
    model, nodes = small_model(), honest("abcd")
    result, (metrics,) = federate(api, LocalGuard(policy=Scripted(), observe_only=True), nodes)
    assert_close(result, api.run(api.inner("FedAvg", model), nodes, model)[0])
    assert (metrics["fedwarden-rejected"], metrics["fedwarden-merged"]) == (1, 4)
