"""What the wrappers need: a detector, the nodes' names and a strategy of their own API."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from fedwarden import InputError, LocalGuard, RemoteGuard, UnavailableError
from fedwarden_flower import GuardedLegacyStrategy, GuardedStrategy
from fedwarden_flower.client_filter import node_names
from fedwarden_flower.replies import as_record
from support.deployed import ROOT
from support.detector import detector
from support.flower import Grid, LegacyApi, MessageApi, Node
from support.flower_runs import assert_close, ban, federate, honest
from support.steps import dead_address, small_model, stepping
from support.tensors import assert_same


@pytest.mark.parametrize(
    "options", [{}, {"screen": True}, {"screen": True, "average_unreviewed": True}]
)
def test_without_the_detector_the_run_fails_before_any_node_gets_the_model(api, options):
    nodes = honest()
    with (
        dead_address() as address,
        RemoteGuard(address, timeout=0.2) as guard,
        pytest.raises(UnavailableError, match=address),
    ):
        federate(api, guard, nodes, **options)
    assert not any(node.configs for node in nodes.values())


def test_a_detector_that_is_lost_while_the_nodes_train_fails_the_run(api):
    with ExitStack() as running:
        address = running.enter_context(detector()).address
        nodes = honest() | {"z": Node(lambda model: running.close() or model)}
        with RemoteGuard(address, timeout=3) as guard, pytest.raises(UnavailableError):
            federate(api, guard, nodes)
    assert nodes["z"].configs


def test_a_run_that_accepts_no_update_ends_with_its_first_model_and_not_with_none():
    api, model = MessageApi(), small_model()
    nodes = {name: Node(stepping(np.nan)) for name in "abc"}
    strategy = api.wrap(api.inner("FedAvg", model), LocalGuard(), nodes, model)
    result = strategy.start(Grid(list(nodes.values())), as_record(model), 2)
    assert_same({name: array.numpy() for name, array in result.arrays.items()}, model)


def test_the_documented_local_guard_keeps_a_ban_for_a_run_in_another_folder(
    api, tmp_path, monkeypatch, caplog
):
    manual = (ROOT / "docs/how-to/flower.md").read_text()
    (line,) = re.findall(r"`(LocalGuard\(store.*?)`", manual)
    monkeypatch.setenv("HOME", str(tmp_path))
    for run in ("first", "second"):
        (tmp_path / run).mkdir()
        monkeypatch.chdir(tmp_path / run)
        with eval(line) as guard:
            federate(api, guard, nodes := honest())
            ban(guard, "a")
        assert bool(nodes["a"].configs) == (run == "first")
    assert "end with this run" not in caplog.text
    federate(api, LocalGuard(), honest())
    assert "its bans and exclusions end with this run" in caplog.text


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
