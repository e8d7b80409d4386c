"""A repeated request id is a retry only if the round is the same to the bit."""

from dataclasses import replace

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.errors import RequestReusedError
from fedwarden.layout import Layout
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import SLICE_WIDTH
from fedwarden.review.fingerprint import fingerprint, fingerprint_v1
from fedwarden.review.submissions import Submissions
from fedwarden.stores.records import Change, Entry, FederationRecord
from support.stored import InFiles

BASE = {"w": np.arange(2 * SLICE_WIDTH, dtype="f4"), "b": np.zeros(2, "f4"), "steps": np.arange(2)}
UPDATES = [Update(str(k), {n: x + k for n, x in BASE.items()}, 5) for k in (1, 2, 3)]


def fingerprint_of(base=BASE, updates=UPDATES, executor=None, buffers=()):
    return fingerprint(Submissions.of(base, Layout.of(base, buffers), updates, executor))


def with_first(**tensors):
    return [replace(UPDATES[0], weights=UPDATES[0].weights | tensors), *UPDATES[1:]]


def test_the_fingerprint_is_the_stored_one_however_the_round_is_read(tmp_path):
    stored = [replace(u, weights=InFiles(tmp_path / u.client_id, u.weights)) for u in UPDATES]
    assert {
        fingerprint_of(),
        fingerprint_of(dict(reversed(BASE.items())), UPDATES[::-1]),
        fingerprint_of(executor=Threads(2, job_bytes=1)),
        fingerprint_of(buffers=["w"]),
        fingerprint_of(updates=stored),
    } == {"2:227dc05e4df99111f25e56d09543964c"}


def test_any_change_of_the_round_changes_the_fingerprint():
    w = UPDATES[0].weights["w"]
    hashes = [
        fingerprint_of(),
        fingerprint_of(BASE | {"b": np.ones(2, "f4")}),
        fingerprint_of(updates=with_first(w=np.roll(w, SLICE_WIDTH))),
        fingerprint_of(updates=with_first(w=w.view("i4"))),
        fingerprint_of(updates=with_first(steps=np.array([1, 3]))),
        fingerprint_of(updates=[replace(UPDATES[0], num_examples=6), *UPDATES[1:]]),
        fingerprint_of(updates=[replace(UPDATES[0], client_id="4"), *UPDATES[1:]]),
        fingerprint_of(updates=UPDATES[1:]),
    ]
    assert len(set(hashes)) == len(hashes)


def test_a_retry_of_a_review_with_a_fingerprint_of_version_1_is_recognised():
    with LocalGuard() as first, LocalGuard() as guard:
        ruling = first.judge(BASE, UPDATES, request_id="r")
        assert fingerprint_v1(BASE, UPDATES) == "3910346ea8b02b7bed64812f72c4f25e"
        entry = Entry(1, 0.0, ruling, fingerprint_v1(BASE, UPDATES))
        guard.store.commit("default", Change(0, FederationRecord(1, 1), {}, (entry,)))
        assert guard.judge(BASE, UPDATES, request_id="r").round == 1
        with pytest.raises(RequestReusedError):
            guard.judge(BASE, UPDATES[1:], request_id="r")
