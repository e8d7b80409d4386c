"""A node's odd or malformed reply, under both of Flower's APIs."""

import io
import pickle

import numpy as np
import pytest

from fedwarden import LocalGuard
from support.flower import MessageApi, Node
from support.flower_runs import assert_close, federate, honest
from support.steps import small_model, stepping
from support.tensors import assert_same


def endless_header():
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(blob := io.BytesIO(), header)
    return blob.getvalue()


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (Node(stepping(np.nan)), "non_finite"),
        (Node(stepping(1, b=None)), "missing_tensor"),
        (Node(stepping(1, more=np.ones(2))), "extra_tensor"),
        (Node(stepping(1, b=np.ones(1))), "wrong_shape"),
        (Node(stepping(1, b=b"")), "unreadable"),
        (Node(stepping(1, b=pickle.dumps(np.ones(6)))), "unreadable"),
        (Node(stepping(1, b=endless_header())), "unreadable"),
        (Node(stepping(1), count=-1), "bad_count"),
    ],
)
def test_a_malformed_reply_costs_its_sender_alone_and_is_logged(api, node, code, caplog):
    result, (metrics,) = federate(api, LocalGuard(), {"z": node} | honest())
    assert_close(result, federate(api, LocalGuard(), honest())[0])
    assert metrics["fedwarden-rejected"] == 1
    (line,) = [line for line in caplog.messages if "rejected 'z'" in line]
    assert code in line


@pytest.mark.parametrize(
    ("odd", "rejected"),
    [
        ({"count": None}, 1),
        ({"metrics": {"loss": [1.0, 2.0]}}, 0),
        ({"metrics": {"loss": np.nan}}, 0),
        ({"metrics": {"loss": 2.0, "memory": 9}}, 0),
        ({"metrics": {}}, 0),
    ],
)
def test_odd_metrics_do_not_end_the_run_and_only_a_missing_count_rejects(odd, rejected, caplog):
    nodes = {"z": Node(stepping(1), **{"metrics": {"loss": 9.0}} | odd)} | honest()
    for name in honest():
        nodes[name].metrics = {"loss": 2.0}
    _, (metrics,) = federate(MessageApi(), LocalGuard(), nodes)
    assert (metrics["loss"], metrics["fedwarden-rejected"]) == (pytest.approx(2), rejected)
    assert ("bad_reply" in caplog.text) == rejected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_metric_that_spoils_the_inner_strategys_model_leaves_the_previous_one():
    nodes, inner = honest(), {"client_learning_rate": 0.1}
    for name, node in nodes.items():
        node.metrics = {"train_loss": -1.0 if name == "a" else 1.0}
    result, (metrics,) = federate(MessageApi(), LocalGuard(), nodes, kind="QFedAvg", inner=inner)
    assert_same(result, small_model())
    assert metrics["fedwarden-merged"] == 0


def test_a_node_may_send_a_wrapped_models_names():
    def wrapped(model):
        return {f"_module.{name}": array for name, array in stepping(1, ord("a"))(model).items()}

    api, nodes = MessageApi(), honest() | {"a": Node(wrapped, ord("a"))}
    expected, _ = federate(api, LocalGuard(policy="none"), honest())
    assert_same(federate(api, LocalGuard(policy="none"), nodes)[0], expected)


def test_a_fractional_count_is_a_count(api):
    _, (metrics,) = federate(api, LocalGuard(), honest() | {"z": Node(stepping(1), count=31.25)})
    assert metrics["fedwarden-accepted"] == 9


def test_a_node_that_fails_is_flowers_business_and_gets_no_verdict(api):
    guard = LocalGuard()
    _, (metrics,) = federate(api, guard, honest() | {"z": Node(lambda model: 1 / 0)})
    assert (metrics["fedwarden-accepted"], metrics["fedwarden-rejected"]) == (8, 0)
    assert "z" not in guard.store.client_ids("default")


def test_with_every_update_rejected_the_model_stays(api):
    nodes = {name: Node(stepping(1), count=0) for name in "abc"}
    result, (metrics,) = federate(api, LocalGuard(), nodes)
    assert_same(result, small_model())
    assert metrics["fedwarden-rejected"] == 3


def test_a_float16_model_takes_steps_far_below_its_gap(api):
    nodes = {name: Node(lambda model: {"w": model["w"].astype("f4") + 1e-4}) for name in "abc"}
    start = {"w": np.ones(50_000, np.float16)}
    result, _ = federate(api, LocalGuard(policy="none"), nodes, model=start)
    assert result["w"].dtype == np.float16
    assert result["w"].mean(dtype=float) - 1 == pytest.approx(1e-4, rel=0.05)
