"""A ruling's correction in the merge, and in the history."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import InputError, LocalGuard, Update, aggregate
from fedwarden.numerics.executors import Threads
from fedwarden.rules import RULES
from fedwarden.stores.archive import read_archive, write_archive
from fedwarden.stores.records import FederationRecord, Snapshot
from support import records
from support.repairs import Repairing, corrected, correction_of, with_repairs
from support.steps import Scripted, small_model, stepping
from support.stored import InFiles, Pickling
from support.tensors import assert_same

MODEL = small_model() | {
    "double": np.ones(3),
    "scalar": np.array(2, "f4"),
    "bn.running_mean": np.zeros(3, "f4"),
    "count": np.array(7),
    "mask": np.array([0, -np.inf], "f4"),
}


def judged(model=MODEL, names="abcdefg"):
    updates = [Update(name, stepping(1, ord(name))(model), 5) for name in names]
    return updates, LocalGuard(policy=Scripted()).judge(model, updates)


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-6, strict=True)


@pytest.mark.parametrize("rule", RULES)
def test_the_correction_is_added_to_the_result_of_every_rule(rule):
    (updates, ruling), correction = judged(), correction_of(MODEL)
    del correction["b"]
    plain = aggregate(MODEL, updates, ruling, rule=rule)
    merged = aggregate(MODEL, updates, with_repairs(ruling, correction), rule=rule)
    assert_close(merged, corrected(plain, correction))


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.sampled_from([1, 3, 130]), st.integers(0, 70), st.integers(1, 70))
def test_it_is_added_once_however_the_round_is_cut_into_jobs(count, rows, columns):
    model = {"w": np.zeros((rows, columns), "f4")}
    updates = [Update(str(number), deepcopy(model)) for number in range(count)]
    correction = {"w": np.asfortranarray(correction_of(model)["w"])}
    ruling = with_repairs(LocalGuard(policy="none").judge(model, updates), correction)
    assert_same(aggregate(model, updates, ruling, executor=Threads(job_bytes=4096)), correction)


def test_a_narrow_tensor_is_rounded_once():
    for dtype in torch.bfloat16, torch.float16:
        model, gap = {"w": torch.ones(99, dtype=dtype)}, torch.finfo(dtype).eps
        # The step and the correction make one gap. Rounded apart, they could make none or two.
        updates = [Update("a", {"w": model["w"] + gap}, 3), Update("b", deepcopy(model), 5)]
        ruling = LocalGuard(policy="none").judge(model, updates)
        merged = aggregate(
            model, updates, with_repairs(ruling, {"w": np.full(99, gap * 5 / 8, "f4")})
        )
        assert_same(merged, {"w": model["w"] + gap})


def test_a_variance_cannot_be_corrected_below_zero():
    model = {"bn.running_var": np.ones(2, "f4")}
    updates, ruling = judged(model)
    ruling = with_repairs(ruling, {"bn.running_var": np.float32([-5, -5])})
    assert aggregate(model, updates, ruling)["bn.running_var"].tolist() == [0, 0]


def test_stored_updates_are_read_no_more_often_for_it(tmp_path):
    (updates, ruling), reads = judged(), []
    for run, each in enumerate([ruling, with_repairs(ruling, correction_of(MODEL))]):
        files = [
            replace(one, weights=InFiles(tmp_path / f"{run}{one.client_id}", one.weights))
            for one in updates
        ]
        merged = aggregate(MODEL, files, each, executor=Pickling())
        assert_close(merged, aggregate(MODEL, updates, each))
        reads.append([one.weights.reads() for one in files])
    assert reads[0] == reads[1]


def test_a_review_has_its_correction_and_the_corrected_model():
    updates, ruling = judged()
    review = Repairing(policy=Scripted()).review(MODEL, updates)
    assert_same(review.correction, correction_of(MODEL))
    assert_close(review.weights, corrected(aggregate(MODEL, updates, ruling), review.correction))
    assert "correction" not in repr(review)


def test_a_ruling_that_is_not_enforced_gives_the_plain_average():
    updates, ruling = judged()
    observed = replace(ruling, enforced=False)
    merged = aggregate(MODEL, updates, with_repairs(observed, correction_of(MODEL)))
    assert_same(merged, aggregate(MODEL, updates, observed))


def test_the_history_keeps_the_repairs_without_the_correction_and_cannot_be_merged_by():
    updates, ruling = judged()
    entry = replace(records.review_entry(1), event=with_repairs(ruling, correction_of(MODEL)))
    _, (read,) = read_archive(write_archive(Snapshot(FederationRecord()), [entry]))
    assert (read, read.event.correction) == (entry, None)
    with pytest.raises(InputError, match=f"lacks the correction.*{ruling.request_id}"):
        aggregate(MODEL, updates, read.event)


@pytest.mark.parametrize(
    ("correction", "message"),
    [
        ({"other": np.zeros(6, "f4")}, "'other' .* not an averaged float tensor"),
        ({"count": np.array(1, "f4")}, "'count' .* not an averaged float tensor"),
        ({"mask": np.zeros(2, "f4")}, "'mask' .* not an averaged float tensor"),
        ({"w": np.zeros((10, 6), "f4")}, r"'w' .* shape \(10, 6\)"),
        ({"b": np.zeros(1, "f4")}, r"'b' .* shape \(1,\)"),
        ({"double": np.zeros(3, "f4")}, "'double' .* float32, not float64"),
        ({"b": np.full(6, np.nan, "f4")}, "'b' .* NaN"),
        ({"b": np.full(6, np.inf, "f4")}, "'b' .* infinity"),
    ],
)
def test_a_correction_that_does_not_fit_the_model_is_refused_by_name(correction, message):
    updates, ruling = judged()
    with pytest.raises(InputError, match=message):
        aggregate(MODEL, updates, with_repairs(ruling, correction))
