"""Secure aggregation through the real services, with real workers."""

import os
import random
import time

import grpc
import numpy as np
import pytest

from fedwarden.errors import DeniedError, LimitError
from fedwarden.secure.holder import ShareHolder
from fedwarden.secure.sealing import SealingKey
from fedwarden.v1.aggregator_pb2 import AwaitTaskRequest
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_operator.card.reviews import Reviews
from support.deployment import SERVICES, Deployment
from support.federation import InProcess
from support.privacy import private_site
from support.secure import arrays, codes, model, network, trained
from support.waiting import wait_until

INITIAL = model()
SECURE = {"secure_aggregation": True}
HONEST = "abcd"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    """The detector's key is made in the working directory."""
    monkeypatch.chdir(tmp_path)


def honest(task):
    return trained(task.weights, task.seed), 100


def boosted(task):
    return trained(task.weights, task.seed, size=2.0), 100


def secure(folder, **settings):
    detector = settings.pop("detector", {})
    return InProcess(folder, detector=detector, initial=INITIAL, **SECURE | settings)


def assert_each_round_is_the_honest_mean(federation, rounds, sent):
    for number in range(1, rounds + 1):
        for name, merged in federation.checkpoint(number).items():
            if merged.ndim:
                mean = np.mean([sent[number, site][name] for site in HONEST], axis=0)
                np.testing.assert_allclose(merged, mean, atol=1e-6)


def run_sites(federation, before=lambda task: None):
    sent = {}

    def site(name, train):
        def noted(task):
            before(task)
            sent[task.round, name], count = train(task)
            return sent[task.round, name], count

        return federation.run_worker(name, noted)[1]

    return sent, [*(site(name, honest) for name in HONEST), site("boosted", boosted)]


def test_a_federation_trains_without_the_attacker_and_no_server_stores_an_update(tmp_path):
    with secure(tmp_path, rounds=3, min_clients=5) as federation:
        sent, runs = run_sites(federation)
        final = runs[0].result(120)
        assert_each_round_is_the_honest_mean(federation, 3, sent)
        np.testing.assert_array_equal(final["out.bias"], federation.checkpoint(3)["out.bias"])
        assert Reviews.of(federation.store.history("default"), ()).masked == 15
        assert codes(federation.rulings()[0].verdicts["boosted"]) == ["outsized"]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(weights["out.bias"].tobytes() in stored for weights in sent.values())
    assert (tmp_path / "state/detector/sealing.key").stat().st_mode & 0o777 == 0o600


def test_private_sites_train_under_masks_and_compressed_downloads(tmp_path):
    initial, data = arrays(network()), np.random.default_rng(0).random((40, 784), np.float32)
    settings = SECURE | {"transfer": "int8", "rounds": 2, "detector": {}}
    with InProcess(tmp_path, initial=initial, **settings) as federation:
        sites = {
            x: private_site(tmp_path / x, network(), (data, np.arange(40) % 10)) for x in "abc"
        }
        runs = [federation.run_worker(name, train)[1] for name, train in sites.items()]
        final, *_ = [run.result(120) for run in runs]
        assert (final["0.weight"] != initial["0.weight"]).any()
        assert all(x.accepted for ruling in federation.rulings() for x in ruling.verdicts.values())
        assert [2.9 < one.epsilon <= 3 for one in federation.status().privacy.values()] == [
            True
        ] * 3


def test_a_site_that_drops_out_needs_no_recovery(tmp_path):
    with secure(tmp_path, min_clients=5, deadline_seconds=2) as federation:
        sent = {}

        def noted(name):
            return lambda task: (sent.setdefault((1, name), honest(task)[0]), 100)

        silent = federation.site("silent")
        runs = [federation.run_worker(name, noted(name))[1] for name in HONEST]
        assert silent.await_order().masking.detector_key
        runs[0].result(120)
        assert_each_round_is_the_honest_mean(federation, 1, sent)


def test_a_review_that_breaks_off_in_an_answer_is_repeated(tmp_path, monkeypatch):
    answer, calls = ShareHolder.answer, []

    def breaking(holder, query):
        calls.append(query.kind)
        pieces = answer(holder, query)
        yield next(pieces)
        if calls.count("merge") == 1 == calls[-1:].count("merge"):
            raise OSError("The disk hiccuped.")
        yield from pieces

    monkeypatch.setattr(ShareHolder, "answer", breaking)
    with secure(tmp_path, min_clients=5) as federation:
        sent, runs = run_sites(federation)
        runs[0].result(120)
        assert (calls.count("merge"), len(federation.rulings())) == (2, 1)
        assert_each_round_is_the_honest_mean(federation, 1, sent)


def test_a_site_that_has_masked_sends_nothing_in_the_clear(tmp_path):
    with secure(tmp_path) as federation:
        for run in [federation.run_worker(name, honest)[1] for name in "abc"]:
            run.result(120)
        federation.stop_aggregator()
        federation.start_aggregator(secure_aggregation=False, rounds=2)
        for run in [federation.run_worker(name, honest)[1] for name in "abc"]:
            with pytest.raises(DeniedError, match=r"in the clear.*detector_key\.json"):
                run.result(120)
        assert not federation.spooled()


def test_a_site_that_names_the_detectors_key_seals_to_no_other(tmp_path):
    right = SealingKey.at(tmp_path / "state/detector/sealing.key").public.hex()
    with secure(tmp_path, min_clients=4, deadline_seconds=1) as federation:
        runs = [federation.run_worker(name, honest, detector_key=right)[1] for name in "abc"]
        _, wary = federation.run_worker("wary", honest, detector_key=SealingKey().public.hex())
        with pytest.raises(DeniedError, match=f"another key, {right}"):
            wary.result(120)
        assert runs[0].result(120)


def test_an_update_from_before_the_switch_is_asked_for_again(tmp_path):
    with secure(tmp_path, secure_aggregation=False) as federation:
        sites = federation.sites("abc")
        assert sites[0].play(honest)
        federation.stop_aggregator()
        federation.start_aggregator(**SECURE)
        for run in [federation.run_worker(name, honest)[1] for name in "abc"]:
            run.result(120)
        assert all(one.accepted for one in federation.rulings()[0].verdicts.values())


def test_a_worker_that_cannot_mask_gets_no_task(tmp_path):
    with secure(tmp_path) as federation, pytest.raises(grpc.RpcError, match="upgrade fedwarden"):
        federation.site("old").link.stub().AwaitTask(AwaitTaskRequest(client_id="old"))


def test_no_round_opens_under_a_policy_that_needs_the_updates(tmp_path):
    with secure(tmp_path, detector={"policy": "triguard"}) as federation:
        federation.sites("abc")
        status = federation.wait_for(lambda status: status.problem)
        assert "'triguard' needs the updates" in status.problem
        assert not status.selected


def test_a_small_model_a_robust_rule_and_a_low_quorum_are_refused_at_the_start(tmp_path):
    with pytest.raises(LimitError, match="differential privacy"):
        InProcess(tmp_path, **SECURE).__enter__()
    with pytest.raises(LimitError, match="max_model_bytes"):
        secure(tmp_path / "large", limits={"max_model_bytes": 2_000_000}).__enter__()
    with pytest.raises(ValueError, match="'median' needs the updates"):
        AggregatorSettings(rule="median", **SECURE)
    with pytest.raises(ValueError, match="at least 3 sites"):
        AggregatorSettings(quorum=2, **SECURE)


@pytest.mark.slow
def test_random_kills_of_any_service_lose_no_round_and_count_none_twice(tmp_path):
    kills = int(os.environ.get("KILLS", "8"))
    rounds, rng, began, done = kills + 2, random.Random(0), set(), []
    patient = {"rounds": rounds, "min_clients": 5, "deadline_seconds": 1e6, "absent_seconds": 1e6}

    def paced(task):
        wait_until(lambda: task.round <= len(done) + 2, 300)
        began.add(task.round)

    with Deployment(tmp_path, {"aggregator": SECURE | patient}, initial=INITIAL) as federation:
        sent, runs = run_sites(federation, paced)
        for number, name in zip(range(2, rounds), [*SERVICES, "redis"] * kills, strict=False):
            wait_until(lambda number=number: number in began, 300)
            time.sleep(rng.uniform(0, 0.4))
            federation.kill(name)
            done.append(name)
            federation.start(name)
        runs[0].result(300)
        assert [ruling.round for ruling in federation.rulings()] == list(range(1, rounds + 1))
        assert_each_round_is_the_honest_mean(federation, rounds, sent)
