"""A ruling's correction in the model that the inner strategy makes."""

import numpy as np
import pytest

from fedwarden import LocalGuard, RemoteGuard, Update
from support.detector import detector
from support.flower import LegacyApi, Node
from support.flower_runs import assert_close, federate, honest
from support.repairs import Repairing, corrected, correction_of, make_detectors_repair
from support.steps import Scripted, small_model, stepping


@pytest.mark.parametrize("kind", ["FedAvg", "FedMedian", "FedTrimmedAvg", "Krum", "Bulyan"])
def test_a_strategy_gives_its_usual_model_plus_the_correction(api, kind):
    needs_more = kind == "Bulyan" and isinstance(api, LegacyApi)
    options = {"kind": kind, "inner": {"to_keep": 0} if needs_more else {}}
    plain, _ = federate(api, LocalGuard(policy=Scripted()), honest(), **options)
    result, (metrics,) = federate(api, Repairing(policy=Scripted()), honest(), **options)
    assert_close(result, corrected(plain, correction_of(small_model())))
    assert metrics["fedwarden-repaired"] == 7


@pytest.mark.parametrize(
    ("kind", "options"),
    [("FedAdam", {}), ("FedYogi", {}), ("FedAdagrad", {}), ("FedAvgM", {"server_momentum": 0.9})],
)
def test_a_server_optimiser_steps_toward_the_corrected_average(api, kind, options):
    model, alone = small_model(), honest()
    for node in alone.values():
        node.step = lambda sent, step=node.step: corrected(step(sent), correction_of(model))
    expected, _ = api.run(api.inner(kind, model, **options), alone, model, rounds=3)
    guard = Repairing(policy="none")
    assert_close(federate(api, guard, honest(), rounds=3, kind=kind, inner=options)[0], expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_detectors_correction_gives_the_reviews_model_for_every_kind_of_tensor(api, monkeypatch):
    model = small_model() | {
        "half": np.ones(4, "f2"),
        "bn.running_mean": np.zeros(3),
        "scalar": np.array(1, "f4"),
        "count": np.array(0),
        "mask": np.array([0, -np.inf], "f4"),
    }
    nodes = honest("abc")
    updates = [Update(name, node.step(model), node.count) for name, node in nodes.items()]
    make_detectors_repair(monkeypatch)
    settings = {"default": {"policy": "none"}}
    with detector(federations=settings) as server, RemoteGuard(server.address) as guard:
        result, _ = federate(api, guard, nodes, model)
    assert_close(result, Repairing(policy="none").review(model, updates).weights)


@pytest.mark.parametrize("bound", [1.0, 100.0])
def test_the_privacy_clip_bounds_an_update_together_with_its_correction(api, bound):
    model, nodes = small_model(), {name: Node(stepping(1)) for name in "abc"}
    private = api.strategies.DifferentialPrivacyServerSideFixedClipping(
        api.inner("FedAvg", model), noise_multiplier=0, clipping_norm=bound, num_sampled_clients=3
    )
    result, _ = api.run(api.wrap(private, Repairing(policy="none"), nodes, model), nodes, model)

    repaired = corrected(stepping(1)(model), correction_of(model))
    step = {name: repaired[name] - w for name, w in model.items()}
    scale = min(1, bound / np.sqrt(sum(np.vdot(one, one) for one in step.values())))
    assert_close(result, {name: w + scale * step[name] for name, w in model.items()})
