from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fedwarden import InputError, Reason, RemoteGuard, Update
from fedwarden.policies.accept_all import AcceptAll
from fedwarden.stores.remote import RemoteStore
from fedwarden_serving.metrics import LabelValues
from support.detector import detector, small_round
from support.metrics import scrape
from support.records import SCREENING
from support.waiting import wait_until

NAME = 'les "cliniques"\n'


@pytest.fixture
def server():
    federations = {name: {"policy": "none"} for name in (NAME, "counted", "calls", "warned")}
    with detector(metrics_listen="127.0.0.1:0", federations=federations) as server:
        yield server


def test_verdicts_are_counted_by_reason_and_a_retry_counts_nothing(server):
    base, updates = small_round("a", "b", "c")
    updates.append(Update("d", {"w": np.full(8, np.nan, "f4")}))
    with RemoteGuard(server.address, NAME) as guard:
        for request_id in ("first", "second", "first"):
            guard.judge(base, updates, request_id=request_id)
    total = scrape(server.metrics_address)
    verdicts = {"name": "fedwarden_verdicts_total", "federation": NAME}
    assert total("fedwarden_reviews_total", federation=NAME) == 2
    assert total(**verdicts) == 8
    assert total(**verdicts, outcome="accepted", reason="none") == 6
    assert total(**verdicts, outcome="rejected", reason="non_finite") == 2
    assert total("fedwarden_last_review_rejected_ratio", federation=NAME) == 0.25
    assert total("fedwarden_last_review_takeover", federation=NAME) == 0


def test_the_takeover_gauge_follows_the_last_review(server, monkeypatch):
    decide = AcceptAll.decide
    with RemoteGuard(server.address, "warned") as guard:
        for code, shown in ("takeover", 1), ("few_updates", 0):
            warned = partial(replace, warnings=(Reason(code, ""),))
            monkeypatch.setattr(AcceptAll, "decide", lambda *given, w=warned: w(decide(*given)))
            guard.judge(*small_round("a"))
            total = scrape(server.metrics_address)
            assert total("fedwarden_last_review_takeover", federation="warned") == shown


def test_clients_are_counted_by_standing_whoever_wrote_them(server):
    with RemoteGuard(server.address, "counted") as guard, closing(RemoteStore(server.address)) as s:
        s.ban("counted", "banned", operator="ops", reason="A test.")
        s.record_screening("counted", "blurred", SCREENING)
        guard.judge(*small_round("a", "b", "c"))

    def counts():
        total = scrape(server.metrics_address)
        kinds = ("active", "probation", "excluded", "banned")
        return [total("fedwarden_clients", federation="counted", standing=kind) for kind in kinds]

    wait_until(lambda: counts() == [3, 0, 1, 1])


def test_calls_errors_latency_and_bytes_are_counted_by_rpc(server):
    before, base = scrape(server.metrics_address), {"w": np.zeros(2**18, "f4")}
    with RemoteGuard(server.address, "calls") as good, RemoteGuard(server.address, "?") as bad:
        good.judge(base, [Update("a", deepcopy(base))])
        with pytest.raises(InputError):
            bad.judge(*small_round("a"))
    after = scrape(server.metrics_address)

    def rise(name, **labels):
        name, labels = f"fedwarden_rpc_{name}", labels | {"rpc": "DetectorService/ReviewAndRepair"}
        return after(name, **labels) - before(name, **labels)

    assert rise("calls_total", code="OK") == rise("calls_total", code="INVALID_ARGUMENT") == 1
    assert rise("duration_seconds_count") == 2
    assert rise("open_calls") == 0
    assert 2**21 < rise("received_bytes_total") < 2**21 + 1000
    assert 0 < rise("sent_bytes_total") < 1000


def test_callers_cannot_make_series_without_end():
    label = LabelValues(2)
    assert [label(value) for value in "abcab"] == ["a", "b", "_other", "a", "b"]
