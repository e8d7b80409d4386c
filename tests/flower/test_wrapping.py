"""What the wrappers need: a detector, the nodes' names and a strategy of their own API."""

from types import SimpleNamespace

import numpy as np
import pytest

from fedwarden import InputError, LocalGuard, RemoteGuard
from fedwarden_flower import GuardedLegacyStrategy, GuardedStrategy
from fedwarden_flower.client_filter import node_names
from support.flower import LegacyApi, MessageApi, Node
from support.flower_runs import assert_close, federate, honest
from support.steps import dead_address, small_model, stepping
from support.tensors import assert_same


def test_without_the_detector_the_previous_model_is_kept_and_the_log_says_so(api, caplog):
    with dead_address() as address, RemoteGuard(address, timeout=0.2) as guard:
        result, (metrics,) = federate(api, guard, honest())
    assert_same(result, small_model())
    assert (metrics["fedwarden-reviewed"], metrics["fedwarden-merged"]) == (0, 0)
    assert "the previous model is kept" in caplog.text


def test_averaging_unreviewed_is_an_opt_in_that_still_drops_malformed_updates(api, caplog):
    model, nodes = small_model(), honest() | {"z": Node(stepping(np.nan))}
    with dead_address() as address, RemoteGuard(address, timeout=0.2) as guard:
        result, (metrics,) = federate(api, guard, nodes, average_unreviewed=True)
    assert_close(result, api.run(api.inner("FedAvg", model), honest(), model)[0])
    assert (metrics["fedwarden-reviewed"], metrics["fedwarden-merged"]) == (0, 8)
    assert "UNREVIEWED" in caplog.text


def test_a_node_keeps_its_name_under_another_id_if_it_keeps_its_key():
    keys = {1: b"one key", 2: b"one key", 3: b"another", 4: b""}
    nodes = [SimpleNamespace(node_id=node, public_key=key) for node, key in keys.items()]
    names = node_names(SimpleNamespace(get_nodes=lambda: nodes))
    assert names[1] == names[2] != names[3]
    assert names[4] == "node-4"


def test_a_strategy_of_the_other_api_or_too_few_names_is_named_as_the_mistake():
    model, legacy = small_model(), LegacyApi()
    with pytest.raises(InputError, match="use GuardedLegacyStrategy"):
        GuardedStrategy(legacy.inner("FedAvg", model), LocalGuard())
    with pytest.raises(InputError, match="use GuardedStrategy"):
        GuardedLegacyStrategy(MessageApi().inner("FedAvg", model), LocalGuard())
    short = GuardedLegacyStrategy(legacy.inner("FedAvg", model), LocalGuard(), names=["w"])
    with pytest.raises(InputError, match="names has 1 entries, and the global model has 2"):
        legacy.run(short, honest(), model)
