"""`transfer` through the real services: fewer bytes, the same review, and one model everywhere."""

import ml_dtypes
import numpy as np
import pytest
from prometheus_client import REGISTRY

from fedwarden.wire.differences import Codec
from fedwarden_aggregator.checkpoints import Model, save_model
from support.federation import InProcess
from support.secure import codes, model, trained
from support.tensors import assert_same

INITIAL = model()
SIZE = sum(array.nbytes for array in INITIAL.values())


def honest(task):
    return trained(task.weights, task.seed), 100


def traffic():
    counters = ("received", "SubmitUpdate"), ("sent", "GetModel")
    read = REGISTRY.get_sample_value
    found = (
        read(f"fedwarden_rpc_{way}_bytes_total", {"rpc": f"AggregatorService/{rpc}"})
        for way, rpc in counters
    )
    return np.array([one or 0 for one in found])


def run(folder, sites=None, initial=INITIAL, **settings):
    """The last model. Every model that a site is given must be the checkpoint, to the bit."""
    sites, seen = sites or dict.fromkeys("abc", honest), []

    def noting(train):
        def noted(task):
            seen.append((task.round - 1, {name: one.copy() for name, one in task.weights.items()}))
            return train(task)

        return noted

    settings = {"rounds": 4, "min_clients": len(sites), "detector": {}} | settings
    with InProcess(folder, initial=initial, **settings) as federation:
        runs = [federation.run_worker(name, noting(train))[1] for name, train in sites.items()]
        final, *_ = [each.result(120) for each in runs]
        for number, weights in [*seen, (settings["rounds"], final)]:
            assert_same(weights, federation.checkpoint(number))
        return final, federation.rulings()


@pytest.mark.parametrize(("transfer", "share"), [("bf16", 0.51), ("int8", 0.26)])
def test_a_fraction_of_the_bytes_gives_nearly_the_same_model(tmp_path, transfer, share):
    expected, _ = run(tmp_path / "whole")
    before = traffic()
    final, _ = run(tmp_path / "small", transfer=transfer)
    up, down = (traffic() - before) / 3
    assert 0 < up < 4 * share * SIZE
    assert SIZE < down < (1 + 4 * share) * SIZE  # The first model goes whole.
    for name, array in expected.items():
        np.testing.assert_allclose(final[name], array, atol=6e-4)


def test_the_review_finds_the_same_faults(tmp_path):
    def changed(**tensors):
        return lambda task: (honest(task)[0] | tensors, 100)

    sites = dict.fromkeys("abcd", honest) | {
        "huge": changed(**{"out.bias": np.full(10, 1e4, "f")}),
        "diverged": changed(**{"out.bias": np.full(10, np.nan, "f")}),
        "misshapen": changed(**{"out.bias": np.zeros(11, "f")}),
    }
    _, (ruling,) = run(tmp_path, sites, transfer="int8", rounds=1)
    found = {name: codes(one) for name, one in ruling.verdicts.items() if not one.accepted}
    assert found == {"huge": ["outsized"], "diverged": ["non_finite"], "misshapen": ["wrong_shape"]}


def test_what_rounding_left_of_a_rejected_update_does_not_spoil_the_next(tmp_path):
    def unlucky(task):
        return trained(task.weights, task.seed, 1e4 if task.round == 1 else 0.01), 100

    def without_buffers(task):
        return unlucky(task)[0] | {
            name: task.weights[name] for name in INITIAL if "norm" in name
        }, 100

    sites = dict.fromkeys("abcd", honest) | {"unlucky": without_buffers}
    _, rulings = run(tmp_path, sites, transfer="int8", rounds=2)
    assert [one.verdicts["unlucky"].accepted for one in rulings] == [False, True]
    assert rulings[1].verdicts["unlucky"].scale == 1


def test_a_buffer_that_only_the_model_declares_is_not_rounded(tmp_path):
    initial, small = INITIAL | {"ema_var": np.array([1e-2, 5], "f")}, np.array([1e-4, 3], "f")
    federation = InProcess(tmp_path, transfer="int8")
    save_model(federation.initial_model, Model(initial, ("ema_var",)))

    def train(task):
        return honest(task)[0] | {"ema_var": small}, 100

    with federation:
        for each in [federation.run_worker(name, train)[1] for name in "abc"]:
            np.testing.assert_allclose(each.result(120)["ema_var"], small, rtol=1e-3)


def test_sites_that_sit_rounds_out_catch_up(tmp_path):
    run(tmp_path, dict.fromkeys("abcdef", honest), transfer="int8", clients_per_round=3, rounds=6)


def test_a_model_in_half_precision_with_a_server_optimiser(tmp_path):
    half = {name: INITIAL[name].astype(ml_dtypes.bfloat16) for name in ("out.weight", "out.bias")}
    settings = {"initial": half, "server_optimizer": "momentum"}
    expected, _ = run(tmp_path / "whole", **settings)
    final, _ = run(tmp_path / "small", transfer="int8", **settings)
    for name, array in expected.items():
        np.testing.assert_allclose(final[name].astype("f"), array.astype("f"), atol=4e-3)


def test_under_secure_aggregation_the_steps_are_compressed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = traffic()
    run(tmp_path, transfer="int8", secure_aggregation=True)
    assert (traffic() - before)[1] / 3 < 2.1 * SIZE


def test_a_restart_changes_no_model(tmp_path):
    """The residuals are stored, and a worker whose model has no known id downloads a whole one."""
    expected, _ = run(tmp_path / "calm", transfer="int8", detector=None)
    with InProcess(
        tmp_path / "restarted", initial=INITIAL, transfer="int8", rounds=4
    ) as federation:

        def restarting(task):
            if task.round == 3 and not restarted:
                restarted.append(federation.stop_aggregator())
                federation.start_aggregator()
            return honest(task)

        restarted = []
        runs = [federation.run_worker(name, honest)[1] for name in "ab"]
        runs.append(federation.run_worker("c", restarting)[1])
        for each in runs:
            assert_same(each.result(120), expected)


def test_a_difference_of_another_size_is_rejected_alone(tmp_path):
    with InProcess(tmp_path, initial=INITIAL, transfer="int8", min_clients=4) as federation:
        short, *others = federation.sites("abcd")
        payload = Codec("int8", INITIAL).form | {"values": np.zeros(5, np.int8)}
        assert short.session.submit(short.await_order().task_id, payload, 100, transfer="int8")
        assert all(site.play(honest) for site in others)  # They send whole weights.
        federation.wait_for_round(1)
        verdicts = federation.rulings()[0].verdicts
        assert [codes(verdicts[name]) for name in "ab"] == [["wrong_shape"], []]
