"""The aggregator, driven as FLARE's workflows drive it."""

import json
import runpy

import numpy as np
import pytest
import torch
from nvflare.apis.client import Client
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import ServerCommandKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.job_config.api import FedJob

from fedwarden import InputError, LocalGuard, UnavailableError, Update, admin
from fedwarden.rules import Rule
from fedwarden_nvflare import GuardedAggregator
from support.certs import Certs, tls_table
from support.detector import detector
from support.examples import EXAMPLES
from support.flare import context_of, deliver, gather, play, send_out
from support.steps import Scripted, dead_address, small_model, stepping
from support.tensors import assert_same

KINDS = pytest.mark.parametrize("kind", ["FULL", "DIFF"])


class Local(GuardedAggregator):
    def make_guard(self):
        return LocalGuard(policy=Scripted())


def result(site, model, kind="FULL", step=None, **fields):
    params = (step or stepping(1, ord(site)))(model)
    if kind == "DIFF":
        params = {name: value - model[name] for name, value in params.items()}
    return FLModel(kind, params, meta={"client_name": site, "NUM_STEPS_CURRENT_ROUND": 5}, **fields)


def reviewed(model, sites, **options):
    updates = [Update(site, stepping(1, ord(site))(model), 5) for site in sites]
    return LocalGuard(policy=Scripted()).review(model, updates, **options).weights


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(actual[name], array, atol=1e-6)


@KINDS
@pytest.mark.filterwarnings("ignore:invalid value")
def test_it_returns_the_reviews_model_in_the_kind_that_the_sites_sent(kind):
    model = small_model() | {"count": np.array(7), "mask": np.array([0, -np.inf], "f4")}
    losses = {"a": 99.0, "b": 1.0, "c": 2.0, "d": float("nan")}
    results = [result(site, model, kind, metrics={"loss": loss}) for site, loss in losses.items()]
    merged, weights = play(Local(), model, results)

    assert merged.params_type.value == kind
    assert_close(weights, reviewed(model, "abcd"))
    assert merged.metrics["loss"] == pytest.approx((1 + 3 * 2) / 4)
    assert (merged.metrics["fedwarden-rejected"], merged.metrics["fedwarden-clipped"]) == (1, 1)


def test_one_site_that_sends_the_other_kind_changes_nothing():
    model = small_model()
    results = [result("b", model, "DIFF"), result("c", model), result("d", model)]
    merged, weights = play(Local(), model, results)
    assert merged.params_type.value == "FULL"
    assert_close(weights, reviewed(model, "bcd"))


def test_rejected_sites_and_an_empty_round_do_not_change_the_kind():
    aggregator, model = Local(), small_model()
    unreadable = [FLModel(params={}, meta={"client_name": site}) for site in "xy"]
    for results in ([*unreadable, result("c", model, "DIFF")], unreadable, []):
        assert play(aggregator, model, results)[0].params_type.value == "DIFF"


def test_fractional_steps_and_a_vast_metric_cost_nothing():
    model = small_model()
    sent = result("c", model, metrics={"loss": 10**400})
    sent.meta["NUM_STEPS_CURRENT_ROUND"] = 1000 / 32
    merged, weights = play(Local(), model, [sent])
    assert_close(weights, reviewed(model, "c"))
    assert "loss" not in merged.metrics


def test_a_result_of_an_earlier_round_gets_no_verdict():
    aggregator, model, context = Local(), small_model(), FLContext()
    send_out(aggregator, model)
    context.set_prop(AppConstants.CURRENT_ROUND, 1)
    late = FLModelUtils.to_shareable(result("c", model))
    late.add_cookie(AppConstants.CONTRIBUTION_ROUND, 0)
    assert not aggregator.accept(late, context)
    metrics = aggregator.aggregate_model().metrics
    assert (metrics["fedwarden-accepted"], metrics["fedwarden-rejected"]) == (0, 0)


@KINDS
def test_a_bfloat16_model_takes_steps_far_below_its_gap(kind):
    model = {"w": torch.ones(50_000, dtype=torch.bfloat16)}
    results = [result(s, model, kind, lambda m: {"w": m["w"].float() + 1e-3}) for s in "cde"]
    _, weights = play(Local(), model, results)
    assert weights["w"].dtype == torch.bfloat16
    assert weights["w"].double().mean() - 1 == pytest.approx(1e-3, rel=0.05)


@KINDS
def test_a_site_that_sends_only_an_empty_tensor_does_not_end_the_job(kind):
    model = {"w": np.ones(4, "f4"), "empty": np.ones(0, "f4")}
    results = [result(s, model, kind, lambda m: {k: v + 1 for k, v in m.items()}) for s in "cde"]
    results.append(result("f", model, kind, lambda m: {"empty": m["empty"].copy()}))
    _, weights = play(Local(), model, results)
    assert weights["w"].tolist() == [2] * 4


@KINDS
def test_torch_tensors_come_back_as_torch_tensors_of_their_dtype(kind):
    model = {"w": torch.ones(4, dtype=torch.bfloat16), "count": torch.tensor(3)}
    results = [result(s, model, kind, lambda m: {k: v + 1 for k, v in m.items()}) for s in "cde"]
    _, weights = play(Local(), model, results)
    torch.testing.assert_close(weights, {name: tensor + 1 for name, tensor in model.items()})


@KINDS
@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"w": np.zeros((6, 10)), "b": np.full(6, np.nan)}, "non_finite"),
        ({"w": np.zeros((6, 10)), "b": np.ones(1)}, "wrong_shape"),
        ({"w": np.zeros((6, 10)), "b": "text"}, "unreadable"),
        ([1, 2], "missing_tensor"),
    ],
)
def test_a_malformed_result_costs_its_site_alone_and_is_logged(kind, params, code, caplog):
    model = small_model()
    bad = FLModel(kind, params, meta={"client_name": "z"})
    _, weights = play(Local(), model, [bad, *(result(site, model, kind) for site in "cde")])
    assert_close(weights, reviewed(model, "cde"))
    assert any("rejected 'z'" in line and code in line for line in caplog.messages)


@KINDS
def test_sites_may_send_only_the_trained_tensors(kind):
    head = {"head.b": np.ones(6, "f4")}
    model = {"frozen": np.ones(3, "f4")} | head
    _, weights = play(Local(trained=["head.*"]), model, [result(s, head, kind) for s in "cde"])
    assert_close(weights, model | reviewed(head, "cde"))


def test_a_rule_that_remembers_gets_the_previous_model():
    aggregator, first = Local(rule="centered-clipping"), small_model()
    _, second = play(aggregator, first, [result(site, first) for site in "cde"])
    _, third = play(aggregator, second, [result(site, second) for site in "cde"])
    rule = Rule.of("centered-clipping")
    assert_same(third, reviewed(second, "cde", rule=rule, previous_weights=first))


def test_under_scatter_and_gather_a_site_cannot_choose_its_name_or_end_the_run():
    aggregator, model = Local(), small_model()
    send_out(aggregator, model)
    sent = {site: FLModelUtils.to_shareable(result("c", model)) for site in "ad"}
    for site, shareable in (sent | {"z": Shareable()}).items():
        shareable.set_header(ServerCommandKey.FL_CLIENT, Client(site, "token"))
        aggregator.accept(shareable, context_of("c"))
    merged = FLModelUtils.from_shareable(aggregator.aggregate(FLContext()))
    assert (merged.metrics["fedwarden-accepted"], merged.metrics["fedwarden-rejected"]) == (1, 2)


@KINDS
def test_without_the_detector_the_job_fails_unless_averaging_is_asked_for(kind):
    model = small_model()
    results = [result("c", model, kind), result("z", model, kind, stepping(np.nan))]
    with dead_address() as address:
        with pytest.raises(UnavailableError, match=address):
            play(GuardedAggregator(address, timeout=0.2), model, results)
        lenient = GuardedAggregator(address, timeout=0.2, average_unreviewed=True)
        _, averaged = play(lenient, model, results)
    assert_close(averaged, reviewed(model, "c"))


def test_averaging_covers_a_detector_whose_store_is_down(caplog):
    model = small_model()
    with dead_address() as address, detector(reputation=address) as server:
        lenient = GuardedAggregator(server.address, timeout=2, average_unreviewed=True)
        _, averaged = play(lenient, model, [result("c", model)])
    assert_close(averaged, reviewed(model, "c"))
    assert "UNREVIEWED. Held up" in caplog.text


def test_a_later_job_fails_if_the_store_was_lost_even_when_asked_to_average(tmp_path):
    model = small_model()
    results = [result(site, model) for site in "cde"]
    options = {"average_unreviewed": True, "bookmark": tmp_path / "bookmark.json"}
    with detector() as server:
        aggregator = GuardedAggregator(server.address, timeout=100, **options)
        assert play(aggregator, model, results)[0].metrics["fedwarden-merged"] == 3
    with detector() as server, pytest.raises(UnavailableError, match="fedwarden reputation accept"):
        play(GuardedAggregator(server.address, timeout=3, **options), model, results)


def test_the_examples_local_guard_keeps_reputations_from_job_to_job(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    local, model = runpy.run_path(EXAMPLES / "nvflare/local_guard.py"), small_model()
    results = [*(result(site, model) for site in "abcde"), result("z", model, step=stepping(-50))]
    for workspace in (tmp_path / "first", tmp_path / "second"):
        workspace.mkdir()
        monkeypatch.chdir(workspace)
        aggregator = local["LocalAggregator"]()
        play(aggregator, model, results)
        aggregator.handle_event(EventType.END_RUN, FLContext())
    with aggregator.make_guard() as guard:
        first, second = (entry.event.verdicts["z"] for entry in guard.store.history("default"))
    assert second.reputation < first.reputation < 0.5


def test_every_argument_survives_an_export_and_the_rebuilt_aggregator_uses_tls(tmp_path):
    certs, model = Certs(tmp_path / "certs"), small_model()
    tls = certs.issue("flare", "stack", ["clinics"])
    with detector(tls=tls_table(certs.issue("localhost", "service", None))) as server:
        arguments = {
            "address": server.address.replace("127.0.0.1", "localhost"),
            "federation": "clinics",
            **{f"tls_{key}": path for key, path in tls_table(tls).items()},
            "insecure": True,
            "timeout": 100.0,
            "average_unreviewed": True,
            "rule": "trimmed-mean",
            "rule_options": {"fraction": 0.3},
            "trained": ["w", "b"],
            "buffers": ["b"],
            "expected_data_kind": "WEIGHT_DIFF",
            "bookmark": str(tmp_path / "bookmark.json"),
        }
        job = FedJob("job")
        job.to_server(FedAvg(aggregator=GuardedAggregator(**arguments | {"tls_ca": tls.ca})))
        job.export_job(str(tmp_path))
        config = json.loads(next(tmp_path.rglob("config_fed_server.json")).read_text())
        exported = config["workflows"][0]["args"]["aggregator"]
        assert exported["path"] == "fedwarden_nvflare.aggregator.GuardedAggregator"
        assert exported["args"] == arguments

        rebuilt = GuardedAggregator(**exported["args"])
        merged, _ = play(rebuilt, model, [result(site, model) for site in "abc"])
    assert merged.metrics["fedwarden-accepted"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"address": "detector"}, "host:port"),
        ({"tls_ca": "ca.pem"}, "together"),
        ({"rule": "mean"}, "Unknown rule"),
        ({"trained": "head.*"}, "lists"),
        ({"expected_data_kind": "DIFF"}, "WEIGHT_DIFF"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_job_is_submitted(arguments, message):
    with pytest.raises(InputError, match=message):
        GuardedAggregator(**arguments)


def test_a_banned_site_gets_zeros_whatever_name_it_claims_and_others_get_the_model():
    aggregator, model = Local(), small_model() | {"half": torch.ones(2, dtype=torch.bfloat16)}
    admin.ban(aggregator._adapter.guard.store, "default", "b", operator="me", reason="It left.")
    broadcast = send_out(aggregator, model)
    blank, whole = (deliver(aggregator, broadcast, site) for site in "bc")
    assert_same(blank, {name: tensor - tensor for name, tensor in model.items()})
    assert_same(whole, model)
    sent = [FLModel(params=whole, meta={"client_name": site}) for site in "bc"]
    assert gather(aggregator, model, sent)[0].metrics["fedwarden-rejected"] == 0
