"""Which nodes are asked to train, under both of Flower's APIs."""

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from fedwarden import LocalGuard, RemoteGuard
from support.detector import detector
from support.flower import LegacyApi, MessageApi, Node
from support.flower_runs import ban, federate, honest
from support.steps import small_model, stepping
from support.tensors import assert_same


def test_a_poisoner_is_excluded_over_grpc_though_the_strategy_wants_every_node(api):
    nodes = honest() | {"z": Node(stepping(-50))}
    with detector() as server, RemoteGuard(server.address) as guard:
        result, metrics = federate(api, guard, nodes, rounds=7, inner={"sample": 9})
    assert len(nodes["z"].configs) < len(nodes["a"].configs) == 7
    assert nodes["z"].evaluations < nodes["a"].evaluations == 7
    assert max(each["fedwarden-excluded"] for each in metrics) == 1
    np.testing.assert_allclose(result["b"], 1.7, atol=0.14)


def test_the_sample_is_drawn_from_the_eligible_nodes_and_keeps_its_size(api):
    guard, nodes = LocalGuard(policy="none"), honest()
    ban(guard, *"abcd")
    _, metrics = federate(api, guard, nodes, rounds=5, inner={"sample": 3, "fraction": 0.1})
    assert [each["fedwarden-merged"] for each in metrics] == [3] * 5
    assert not any(nodes[name].configs or nodes[name].evaluations for name in "abcd")


def test_excluded_nodes_make_up_the_minimum_without_taking_places_in_the_sample(api):
    guard, nodes, model = LocalGuard(policy="none"), honest(), small_model()
    ban(guard, *"abcd")
    inner = api.inner("FedAvg", model, sample=3, fraction=0.1)
    minimum = "min_available_nodes" if isinstance(api, MessageApi) else "min_available_clients"
    setattr(inner, minimum, 8)

    def refuse(self, name, value):
        raise AssertionError(f"{name} was set")

    inner.__class__ = type("Frozen", (type(inner),), {"__setattr__": refuse})
    if isinstance(api, LegacyApi):  # Flower's own strategy lets go of its initial parameters.
        inner.__dict__["initialize_parameters"] = lambda client_manager: inner.initial_parameters
    _, metrics = api.run(api.wrap(inner, guard, nodes, model), nodes, model, 5)
    assert [each["fedwarden-merged"] for each in metrics] == [3] * 5
    assert not any(nodes[name].configs for name in "abcd")


def test_what_was_written_for_an_excluded_node_reaches_no_other():
    class Personal(MessageApi.strategies.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            return [
                Message(
                    RecordDict({"arrays": arrays, "config": ConfigRecord({"for": n})}), n, "train"
                )
                for n in (min(grid.get_node_ids()), max(grid.get_node_ids()))
            ]

    api, guard, nodes, model = MessageApi(), LocalGuard(), honest("abc"), small_model()
    ban(guard, "a")
    api.run(api.wrap(Personal(min_available_nodes=3), guard, nodes, model), nodes, model)
    assert [len(node.configs) for node in nodes.values()] == [0, 0, 1]


def test_a_phase_that_is_switched_off_waits_for_no_node():
    inner = {"fraction_evaluate": 0.0, "min_evaluate_nodes": 99}
    _, (metrics,) = federate(MessageApi(), LocalGuard(), honest(), inner=inner)
    assert metrics["fedwarden-merged"] == 8


def test_rounds_are_counted_while_everyone_is_kept_out(api):
    guard = LocalGuard()
    ban(guard, *"abc")
    result, _ = federate(api, guard, honest("abc"), rounds=2)
    assert_same(result, small_model())
    assert guard.store.read("default", []).federation.rounds == 2
