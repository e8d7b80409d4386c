"""The aggregator beside FLARE's own filters, average and server optimiser."""

import numpy as np
import pytest
import torch
from nvflare.apis.dxo import DataKind
from nvflare.apis.dxo_filter import DXOFilter
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.filters import ExcludeVars, PercentilePrivacy
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_opt.pt.fedopt import PTFedOptModelShareableGenerator

from fedwarden import LocalGuard, Update
from fedwarden_nvflare import GuardedAggregator
from support.flare import deliver, gather, play, send_out
from support.steps import small_model, stepping
from support.tensors import assert_same

KINDS = pytest.mark.parametrize("kind", ["FULL", "DIFF"])


class Guarded(GuardedAggregator):
    policy = "none"

    def make_guard(self):
        return LocalGuard(policy=self.policy)


def result(site, model, kind="FULL", size=1, steps=5, excluded=None, **fields):
    params = stepping(size, ord(site))(model)
    if kind == "DIFF":
        params = {name: value - model[name] for name, value in params.items()}
    sent = FLModel(
        kind, params, meta={"client_name": site, "NUM_STEPS_CURRENT_ROUND": steps}, **fields
    )
    filtered = ExcludeVars(excluded).process(FLModelUtils.to_shareable(sent), FLContext())
    return FLModelUtils.from_shareable(filtered)


def flares_own(model, results):
    """The next model by FLARE's average. Its persistor keeps the tensors that nobody sent."""
    mean = FedAvg.aggregate_fn(results)
    return model | FLModelUtils.update_model(FLModel(params=dict(model)), mean).params


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-5)


@KINDS
@pytest.mark.parametrize("seed", range(10))
def test_any_subsets_of_the_tensors_are_merged_as_flare_would(kind, seed):
    random = np.random.default_rng(seed)
    model = {name: random.normal(size=3).astype("f4") for name in "uvwxy"}
    results = [
        result(site, model, kind, size, steps=random.uniform(0.1, 9), excluded=[*left_out, "y"])
        for size, site in enumerate("abcde", 1)
        for left_out in [random.choice(list("uvwx"), random.integers(4), replace=False).tolist()]
    ]
    merged, weights = play(Guarded(), model, results)
    assert merged.metrics["fedwarden-accepted"] == 5
    assert_close(weights, flares_own(model, results))


@KINDS
def test_a_poisoner_among_sites_that_withhold_a_tensor_cannot_have_it(kind):
    aggregator, model = Guarded(), small_model()
    aggregator.policy = "hardened"
    results = [result(site, model, kind, excluded="b") for site in "abcdefg"]
    merged, weights = play(aggregator, model, [*results, result("z", model, kind, size=-40)])
    assert (merged.metrics["fedwarden-accepted"], merged.metrics["fedwarden-rejected"]) == (7, 1)
    assert np.array_equal(weights["b"], model["b"])


def test_a_wrapped_model_may_send_a_subset_and_extra_state_stays():
    model = small_model() | {"_extra_state": {"version": 1}}
    sent = {"module.b": np.zeros(6, "f4"), "module._extra_state": {"version": 2}}
    with pytest.warns(UserWarning, match="no tensors"):
        _, weights = play(Guarded(), model, [FLModel(params=sent, meta={"client_name": "a"})])
    assert weights["_extra_state"] == {"version": 1}
    assert_same(weights, model | {"b": np.zeros(6, "f4")})


class InPlace(DXOFilter):
    """Changes the broadcast's own tensors, as FLARE's quantiser does."""

    def __init__(self, change):
        super().__init__([DataKind.WEIGHTS], None)
        self._change = change

    def process_dxo(self, dxo, shareable, fl_ctx):
        for name, value in dxo.data.items():
            dxo.data[name] = self._change(value)
        return dxo


def noisy(array):
    array += np.random.default_rng(0).normal(0, 0.1, array.shape).astype("f4")
    return array


FILTERS = {
    "FLARE's percentile": PercentilePrivacy(50, 0.9, [DataKind.WEIGHTS]),
    "half precision": InPlace(lambda array: array.astype("f2")),
    "other noise for each site": InPlace(noisy),
}


@KINDS
@pytest.mark.parametrize("task_filter", FILTERS.values(), ids=FILTERS)
def test_sites_are_judged_by_their_step_from_what_they_received(kind, task_filter):
    aggregator, model = Guarded(), small_model()
    aggregator.policy = "hardened"
    broadcast, sizes = send_out(aggregator, model), dict.fromkeys("abcdefg", 1e-4) | {"z": -5e-3}
    received = {}
    for site in sizes:
        tensors = deliver(aggregator, broadcast, site, task_filter)
        received[site] = {name: array.astype("f4") for name, array in tensors.items()}
    results = [result(site, received[site], kind, size) for site, size in sizes.items()]
    merged, weights = gather(aggregator, model, results)

    assert (merged.metrics["fedwarden-accepted"], merged.metrics["fedwarden-rejected"]) == (7, 1)
    for name, start in (received["a"] if kind == "FULL" else model).items():
        np.testing.assert_allclose(weights[name] - start, 1e-5, rtol=0.25)


def test_with_nobody_accepted_a_filters_loss_does_not_reach_the_model():
    aggregator, model = Guarded(expected_data_kind="WEIGHTS"), small_model()
    deliver(aggregator, send_out(aggregator, model), "a", FILTERS["half precision"])
    assert_same(gather(aggregator, model, [])[1], model)


def test_a_filter_whose_encoding_is_unknown_is_told_of(caplog):
    aggregator, model = Guarded(), small_model()
    deliver(aggregator, send_out(aggregator, model), "a", InPlace(np.ndarray.tobytes))
    results = [result("a", model)]
    assert_close(gather(aggregator, model, results)[1], flares_own(model, results))
    assert "a filter encoded 'w'" in caplog.text


@pytest.mark.parametrize(
    "steps",
    [np.float32(2.5), np.array(10), torch.tensor(7), "10", 0, -1, 0.01, None, True, "many", np.nan],
    ids=repr,
)
def test_steps_are_read_as_flare_reads_them(steps):
    model = small_model()
    results = [result("a", model, steps=steps), result("b", model, size=3)]
    assert_close(play(Guarded(), model, results)[1], flares_own(model, results))


@pytest.mark.parametrize(
    "form",
    [torch.tensor, np.array, np.float32, lambda v: torch.tensor([v]), lambda v: np.array([v, 1])],
)
def test_metrics_are_averaged_as_flare_averages_them(form):
    model = small_model()
    results = [
        result(site, model, steps=steps, metrics={"auc": form(auc), "note": "text"})
        for site, steps, auc in (("a", 1, 0.5), ("b", 3, 0.75))
    ]
    metrics = play(Guarded(), model, results)[0].metrics
    np.testing.assert_allclose(metrics["auc"], FedAvg.aggregate_fn(results).metrics["auc"])
    assert "note" not in metrics


def test_one_sites_metric_of_another_shape_is_left_out():
    model, values = small_model(), {"a": np.ones(3), "b": 0.5, "c": 0.5}
    results = [result(site, model, metrics={"auc": value}) for site, value in values.items()]
    assert play(Guarded(), model, results)[0].metrics["auc"] == 0.5


def fedopt_step(aggregator, layer, results):
    """A round of ScatterAndGather with FedOpt, whose model is a view of the live module."""
    generator = PTFedOptModelShareableGenerator({"path": "torch.optim.SGD"}, device="cpu")
    generator.model, generator.optimizer = layer, torch.optim.SGD(layer.parameters(), 1.0)
    model, context = {k: v.numpy() for k, v in layer.state_dict().items()}, FLContext()
    context.set_prop(AppConstants.GLOBAL_MODEL, make_model_learnable(model, {}))
    send_out(aggregator, model)
    for each in results(model):
        aggregator.accept_model(each)
    return generator.shareable_to_learnable(aggregator.aggregate(context), context)["weights"]


@pytest.mark.parametrize(
    "results",
    [
        lambda model: [],
        lambda model: [FLModel(params={}, meta={"client_name": "a"})],
        lambda model: [result("a", model, "FULL", size=np.nan)],
    ],
    ids=["none", "empty", "rejected whole weights"],
)
def test_fedopt_takes_a_first_round_that_accepts_nothing(results):
    layer = torch.nn.Linear(3, 2)
    before = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    assert_same(fedopt_step(Guarded(), layer, results), before)


def test_the_expected_kind_holds_whatever_the_sites_send():
    layer, aggregator = torch.nn.Linear(3, 2), Guarded(expected_data_kind=DataKind.WEIGHT_DIFF)
    sent = result("a", {name: tensor.numpy() for name, tensor in layer.state_dict().items()})
    assert_close(fedopt_step(aggregator, layer, lambda model: [sent]), sent.params)


def test_a_rule_remembers_the_model_from_before_fedopt_changed_it():
    def results(model):
        return [result(site, model, "DIFF", size) for size, site in enumerate("abcde", 1)]

    layer, aggregator = torch.nn.Linear(3, 2), Guarded(rule="centered-clipping")
    first = {name: tensor.numpy().copy() for name, tensor in layer.state_dict().items()}
    second = {name: array.copy() for name, array in fedopt_step(aggregator, layer, results).items()}
    updates = [Update(s, stepping(size, ord(s))(second), 5) for size, s in enumerate("abcde", 1)]
    options = {"rule": "centered-clipping", "previous_weights": first}
    expected = LocalGuard(policy="none").review(second, updates, **options).weights
    assert_close(fedopt_step(aggregator, layer, results), expected)
