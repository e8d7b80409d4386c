"""Flower's wrappers for central differential privacy, inside ours."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.supercore.privacy_accounting import NeighboringRelation, PrivacyConfig, SamplingMethod

from fedwarden import InputError, LocalGuard
from support.flower import LegacyApi, MessageApi, Node
from support.repairs import Repairing
from support.steps import stepping

NAMES = "abcdefgh"
ARGUMENTS = {
    "ServerSideFixed": {"clipping_norm": 1.0},
    "ClientSideFixed": {"clipping_norm": 1.0},
    "ServerSideAdaptive": {"initial_clipping_norm": 1.0, "clipped_count_stddev": 2},
    "ClientSideAdaptive": {"initial_clipping_norm": 1.0, "clipped_count_stddev": 2},
}


def private(api, model, kind="ServerSideFixed", inner=None, **options):
    wrapper = getattr(api.strategies, f"DifferentialPrivacy{kind}Clipping")
    options |= {"noise_multiplier": 1.0, "num_sampled_clients": 8, **ARGUMENTS[kind]}
    return wrapper(inner or api.inner("FedAvg", model), **options)


def run(api, strategy, nodes, model, rounds=1):
    guarded = api.wrap(strategy, LocalGuard(policy="none"), nodes, model)
    return api.run(guarded, nodes, model, rounds)[0]


def nodes_that_send(**tensors):
    bit = {"norm_bit": 1}
    return {name: Node(stepping(1, **tensors), metrics=bit) for name in NAMES}


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_no_integer_or_counter_of_a_node_reaches_the_model(api, kind):
    unnoised = {
        "ids": np.arange(3),
        "seen": np.zeros(2, bool),
        "num_batches_tracked": np.array(0.0),
    }
    model = {"w": np.zeros(500, "f4")} | unnoised
    secrets = {
        "ids": np.full(3, 77),
        "seen": np.ones(2, bool),
        "num_batches_tracked": np.array(77.0),
    }
    result = run(api, private(api, model, kind), nodes_that_send(**secrets), model)
    assert result["w"].mean() > 0.01
    for name, array in unnoised.items():
        np.testing.assert_array_equal(result[name], array, strict=True)


@pytest.mark.parametrize("kind", ARGUMENTS)
@pytest.mark.parametrize(
    ("counts", "largest"),
    [([1] * 8, 1 / 8), ([7] + [1] * 7, 1 / 2), ([0] * 4 + [1] * 4, 1 / 4)],
    ids=["equal", "one large", "half rejected"],
)
def test_the_noise_hides_the_node_with_the_largest_weight(api, kind, counts, largest):
    model = {"w": np.zeros(20_000, "f4")}
    nodes = nodes_that_send(w=np.full(20_000, 0.1, "f4"))
    for node, count in zip(nodes.values(), counts, strict=True):
        node.count = count
    strategy = private(api, model, kind)
    noise = run(api, strategy, nodes, model)["w"].std()
    sensitivity = strategy.clipping_norm * largest
    assert noise == pytest.approx(strategy.noise_multiplier * sensitivity, rel=0.04)


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_a_node_that_returns_the_model_unchanged_does_not_end_the_run(api, kind):
    model = {"empty": np.zeros(0, "f4"), "w": np.full(500, 3, "f4")}
    nodes = nodes_that_send() | {"a": Node(dict, metrics={"norm_bit": 0})}
    assert run(api, private(api, model, kind), nodes, model)["w"].mean() > 3.01


def test_a_model_that_flower_could_not_clip_is_refused_before_any_node_trains(api):
    model, nodes = {"w": np.zeros(3, "f4"), "mask": np.float32([0, -np.inf])}, nodes_that_send()
    with pytest.raises(InputError, match="'mask' holds an infinity"):
        run(api, private(api, model), nodes, model)
    assert not nodes["a"].configs


def test_an_accountant_is_refused_at_start_up():
    api, relation = MessageApi(), NeighboringRelation.ADD_OR_REMOVE_ONE
    config = PrivacyConfig(1e-5, 8, relation, SamplingMethod.NO_AMPLIFICATION)
    strategy = private(api, {}, accountant=SimpleNamespace(config=config))
    with pytest.raises(InputError, match="epsilon would be untrue"):
        api.wrap(strategy, LocalGuard(), {}, {})


@pytest.mark.parametrize("kind", ["DPFedAvgFixed", "DPFedAvgAdaptive"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_wrapper_that_resets_the_weights_is_refused_at_start_up(kind, nested):
    api, model = LegacyApi(), {"w": np.zeros(3, "f4")}
    strategy = getattr(api.strategies, kind)(api.inner("FedAvg", model), 100, 1.0)
    with pytest.raises(InputError, match=f"{kind} does not fit a review: it resets"):
        api.wrap(
            private(api, model, inner=strategy) if nested else strategy, LocalGuard(), {}, model
        )


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_central_noise_under_a_policy_that_compares_updates_is_refused_unless_allowed(api, kind):
    model, nodes = {"w": np.zeros(500, "f4")}, nodes_that_send()

    def play(guard, **options):
        strategy = api.wrap(private(api, model, kind), guard, nodes, model, **options)
        return api.run(strategy, nodes, model)[0]

    for guard in (LocalGuard(), Repairing(policy="none")):
        with pytest.raises(InputError, match="would not give its epsilon"):
            play(guard)
    assert play(LocalGuard(observe_only=True))["w"].mean() > 0.01
    assert play(LocalGuard(), allow_unaccounted_dp=True)["w"].std() > 0.05


def test_momentum_inside_the_wrapper_survives_a_lost_first_round():
    api, model, sizes = LegacyApi(), {"w": np.zeros(500, "f4")}, iter([np.nan] * 8 + [1] * 8)
    nodes = {name: Node(lambda sent: stepping(next(sizes))(sent)) for name in NAMES}
    strategy = private(api, model, inner=api.inner("FedAvgM", model, server_momentum=0.9))
    assert run(api, strategy, nodes, model, rounds=2)["w"].mean() > 0.01


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_a_privacy_wrapper_around_ours_is_refused_before_any_node_trains(api, kind):
    model, nodes = {"w": np.zeros(3, "f4")}, nodes_that_send()
    guarded = api.wrap(api.inner("FedAvg", model), LocalGuard(), nodes, model)
    with pytest.raises(InputError, match=f"{kind}Clipping is around Guarded.*Put it inside"):
        api.run(private(api, model, kind, inner=guarded), nodes, model)
    assert not nodes["a"].configs
