"""A round that is measured as it arrives."""

import asyncio
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

from fedwarden import InputError, LocalGuard, RemoteGuard, Update
from fedwarden.policies import Policy
from fedwarden.review.arrivals import Arrivals
from fedwarden_detector import review_stream
from fedwarden_detector.early_pass import EarlyPass
from support.detector import detector, detector_stub, opening, update


def awkward_round(seed):
    """Among 14 updates are a copy, a NaN, a negative variance, a wrong shape and a repeat."""
    rng = np.random.default_rng(seed)
    base = {
        "layer.weight": rng.normal(size=(300, 300)).astype("f4"),
        "norm.running_var": np.ones(9, "f4"),
        "steps": np.array(1),
    }

    def trained(spread=0.01):
        weight = base["layer.weight"] + rng.normal(0, spread, (300, 300)).astype("f4")
        return {**base, "layer.weight": weight}

    sent = [trained() for _ in range(9)] + [trained(1), trained(np.nan)]
    sent += [{**sent[0], "layer.weight": sent[0]["layer.weight"].copy()}]
    sent += [{**trained(), "norm.running_var": -np.ones(9, "f4")}, {"layer.weight": np.ones(2)}]
    updates = [Update(f"{k:02}", sent[k], 10 + k) for k in rng.permutation(len(sent))]
    return base, [*updates, Update("03", trained(5)), Update("13", trained())]


def figures(ruling):
    return np.hstack([x for one in ruling.verdicts.values() for x in one.evidence.values()])


def outline(ruling):
    return [
        (name, [one.code for one in each.reasons], round(each.weight, 9), round(each.scale, 9))
        for name, each in ruling.verdicts.items()
    ]


@pytest.mark.parametrize("seed", range(6))
def test_any_batches_give_the_ruling_and_the_fingerprint_of_one_pass(seed):
    base, updates = awkward_round(seed)
    whole, early = (LocalGuard(policy=Policy.of("hardened", key="fixed")) for _ in range(2))
    arrivals = early.arrivals(base, (), len(updates))
    cuts = np.sort(np.random.default_rng(seed).integers(len(updates), size=seed))
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        arrivals.measure(updates[start:stop])
    found = early.judge_arrived(arrivals, updates, "1")
    expected = whole.judge(base, updates, request_id="1")
    assert outline(found) == outline(expected)
    assert {"non_finite", "negative_variance", "outsized"} < {
        code for _, codes, *_ in outline(found) for code in codes
    }
    np.testing.assert_allclose(figures(found), figures(expected), 1e-6, 1e-9)
    assert early.judge(base, updates, request_id="1") == found


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(review_stream, "_BATCH_BYTES", 0)
    with detector(federations={"default": {"policy_options": {"key": "fixed"}}}) as server:
        yield server


def test_the_first_updates_are_measured_before_the_last_is_sent(server, monkeypatch):
    (base, updates), measured, measure = awkward_round(0), threading.Event(), Arrivals.measure
    sound = [one for one in updates if one.weights.keys() == base.keys()][:6]
    monkeypatch.setattr(Arrivals, "measure", lambda *args: (measure(*args), measured.set()))

    def messages():
        yield from opening(base, len(sound), "default", "request")
        for one in sound:
            if one is not sound[-1] or measured.wait(30):
                yield from update(one.client_id, one.weights)

    with detector_stub(server.address) as stub:
        assert len(stub.Review(messages()).ruling.verdicts) == len(sound)


def test_the_detectors_ruling_is_a_local_guards(server):
    base, updates = awkward_round(1)
    with RemoteGuard(server.address) as guard:
        found = guard.judge(base, updates, request_id="1")
        assert guard.judge(base, updates[::-1][2:], request_id="1") == found
    local = LocalGuard(policy=Policy.of("hardened", key="fixed"))
    assert outline(found) == outline(local.judge(base, updates))


def test_a_fault_of_the_global_model_that_the_early_pass_meets_is_the_calls_error(server):
    base, updates = awkward_round(2)
    with RemoteGuard(server.address) as guard, pytest.raises(InputError, match="holds NaN"):
        guard.judge({**base, "norm.running_var": np.full(9, np.nan, "f4")}, map(deepcopy, updates))


def test_a_stream_that_ends_while_the_threads_are_busy_leaves_nothing_of_its_round():
    async def abandon(pool):
        early, so_far = EarlyPass(LocalGuard(), 9, pool), review_stream.ReceivedRound(0, 0, [])
        early.offer(so_far)
        await asyncio.sleep(0)
        early.close()
        return weakref.ref(so_far)

    with ThreadPoolExecutor(1) as pool:
        pool.submit((free := threading.Event()).wait)
        left = asyncio.run(abandon(pool))()
        free.set()
    assert left is None
