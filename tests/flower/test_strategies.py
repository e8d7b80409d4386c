"""One suite for the wrappers of both of Flower's APIs."""

import io
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.server.superlink.linkstate import utils as superlink

from fedwarden import InputError, LocalGuard, RemoteGuard, Update, admin
from fedwarden.waffle.corruptions import blur
from fedwarden_flower import GuardedLegacyStrategy, GuardedStrategy
from fedwarden_flower.roster import node_names
from support.detector import detector
from support.fashion import fashion, pooled_screen
from support.flower import LegacyApi, MessageApi, Node
from support.steps import Scripted, dead_address, small_model, stepping
from support.tensors import assert_same


@pytest.fixture(params=[MessageApi, LegacyApi])
def api(request):
    return request.param()


def honest(names="abcdefgh"):
    return {name: Node(stepping(1, ord(name)), count=ord(name)) for name in names}


def federate(api, guard, nodes, model=None, *, rounds=1, kind="FedAvg", inner=None, **options):
    model = model or small_model()
    strategy = api.wrap(api.inner(kind, model, **inner or {}), guard, nodes, model, **options)
    return api.run(strategy, nodes, model, rounds)


def updates_of(nodes, model):
    return [Update(name, node.step(model), node.count) for name, node in nodes.items()]


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].shape == array.shape
        np.testing.assert_allclose(
            actual[name], array, rtol=1e-3 if array.itemsize == 2 else 0, atol=1e-5
        )


def ban(guard, *names):
    for name in names:
        admin.ban(guard.store, "default", name, operator="test", reason="A test.")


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


def test_observing_gives_the_plain_average_and_still_reports(api):
    model, nodes = small_model(), honest("abcd")
    result, (metrics,) = federate(api, LocalGuard(policy=Scripted(), observe_only=True), nodes)
    assert_close(result, api.run(api.inner("FedAvg", model), nodes, model)[0])
    assert (metrics["fedwarden-rejected"], metrics["fedwarden-merged"]) == (1, 4)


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


def test_the_screen_keeps_out_blurred_data_until_a_later_run_finds_it_mended(api, caplog):
    images = fashion("train").x[1000:2500].reshape(5, 300, 28, 28)
    nodes = honest("abcde")
    for node, own in zip(nodes.values(), images, strict=True):
        node.images = own
    nodes["d"].images, nodes["e"].images = blur(images[3]), None
    guard = LocalGuard(screen=pooled_screen())

    federate(api, guard, nodes, rounds=2, screen=True)
    assert [len(node.configs) for node in nodes.values()] == [2, 2, 2, 0, 0]
    assert caplog.text.count("the screen refused 'd'") == 1
    assert caplog.text.count("'e' sits this round out") == 2

    nodes["d"].images = images[3]
    federate(api, guard, nodes, screen=True)
    assert len(nodes["d"].configs) == 1


def with_images(names):
    nodes = honest(names)
    for number, node in enumerate(nodes.values()):
        node.images = fashion("train").x[1000 + 300 * number :][:300].reshape(-1, 28, 28)
    return nodes


def test_a_vouched_site_takes_part_and_no_refusal_is_logged(api, caplog):
    guard, nodes = LocalGuard(screen=pooled_screen()), with_images("ab")
    nodes["b"].images = blur(nodes["b"].images)
    admin.vouch(guard.store, "default", "b", operator="test", reason="Its scanner is old.")
    federate(api, guard, nodes, screen=True)
    assert not guard.store.read("default", ["b"]).screenings["b"].accepted
    assert len(nodes["b"].configs) == 1
    assert "refused" not in caplog.text


ABSENCES = {
    "offline": lambda m: superlink.create_message_error_unavailable_res_message(m.metadata, "node"),
    "removed": lambda m: superlink.create_message_error_unavailable_ins_message(m.object_id, 1),
}


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("absence", ABSENCES.values(), ids=ABSENCES)
def test_a_node_for_which_the_superlink_answers_is_left_out(absence, screen, caplog):
    guard, nodes = LocalGuard(screen=pooled_screen()), with_images("abc")
    nodes["c"].absence = absence
    _, (metrics,) = federate(MessageApi(), guard, nodes, screen=screen, inner={"sample": 3})
    assert (metrics["fedwarden-merged"], metrics["fedwarden-rejected"]) == (2, 0)
    assert ("'c' sits this round out" in caplog.text) == screen


def test_screening_without_a_screen_is_refused(api):
    with pytest.raises(InputError, match="has none"):
        federate(api, LocalGuard(), honest(), screen=True)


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
