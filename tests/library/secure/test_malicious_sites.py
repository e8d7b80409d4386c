"""A site that breaks the protocol is rejected alone, and leaves no trace in the model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import Update
from fedwarden.errors import InputError
from fedwarden.secure.packing import MASKED, NORM, SEALED
from support.secure import Parties, codes, model, rejected, sites, trained

QUICK = settings(max_examples=20, deadline=None, derandomize=True)
BASE = model()
HONEST = sites(BASE, 4)
SIZE = Parties(BASE).packing.size
PARAMETERS = Parties(BASE).packing.edges(1)[0]


def plausible(seed=0):
    """Integers of the norm that is due, in the parameters and in the buffers."""
    values = np.random.default_rng(seed).normal(size=SIZE)
    for part in np.split(values, [PARAMETERS]):
        part *= NORM / np.linalg.norm(part)
    return values.astype(np.int64)


def alone_rejected(parties, upload, code):
    review = parties.review([*parties.uploads(HONEST), upload])
    assert rejected(review) == {"x": [code]}
    for name in parties.packing.spans:
        mean = np.mean([one.weights[name] for one in HONEST], axis=0)
        np.testing.assert_allclose(review.weights[name], mean, atol=1e-6)


def test_a_site_that_follows_the_protocol_by_hand_is_accepted():
    parties = Parties(BASE)
    assert not rejected(
        parties.review([*parties.uploads(HONEST), parties.forged("x", plausible())])
    )


@QUICK
@given(
    st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=4, unique=True),
    st.sampled_from([2**63, 2**62, 2**63 + 1, 2**64 // 3, 2**48, 2**39])
    | st.integers(2**39, 2**63),
    st.booleans(),
)
def test_values_that_wrap_around_the_ring_are_found(places, value, cancelling):
    parties, integers = Parties(BASE), plausible().view(np.uint64)
    added = [value if k % 2 or not cancelling else 2**64 - value for k in range(len(places))]
    integers[places] += np.array(added, np.uint64)
    alone_rejected(parties, parties.forged("x", integers), "bad_mask")


@pytest.mark.parametrize("stride", [1, 2, 19, 16_384])
def test_half_the_ring_in_a_regular_pattern_is_found(stride):
    parties, integers = Parties(BASE), plausible().view(np.uint64)
    integers[:PARAMETERS:stride] += np.uint64(2**63)
    alone_rejected(parties, parties.forged("x", integers), "bad_mask")


@QUICK
@given(st.binary(min_size=32, max_size=32))
def test_a_seed_that_is_not_the_masks_is_found(seed):
    parties = Parties(BASE)
    right, wrong = parties.forged("x", plausible()), parties.forged("x", plausible(), seed=seed)
    upload = replace(right, weights={**right.weights, SEALED: wrong.weights[SEALED]})
    alone_rejected(parties, upload, "bad_mask")


@pytest.mark.parametrize("made_for", [("x", "another task"), ("s0", "task")])
def test_a_seal_opens_for_one_site_and_one_round(made_for):
    parties = Parties(BASE)
    upload = parties.forged(made_for[0], plausible(), task=made_for[1])
    alone_rejected(parties, replace(upload, client_id="x"), "bad_mask")


@pytest.mark.parametrize(
    ("units", "code"),
    [((np.nan, 1), "non_finite"), ((1e-8, -1), "non_finite"), ((1e300, 1e-8), "too_large")],
)
def test_an_impossible_unit_is_found(units, code):
    parties = Parties(BASE)
    alone_rejected(parties, parties.forged("x", plausible(), units), code)


def test_tiny_integers_with_a_vast_unit_cannot_round_the_others_away():
    parties = Parties(BASE)
    alone_rejected(parties, parties.forged("x", plausible() // 10**6, (0.01, 0.01)), "bad_mask")


@pytest.mark.parametrize("unit", [1e-8, 1e-200, 5e-324])
def test_a_site_that_alone_changes_the_buffers_cannot_hold_up_the_round(unit):
    parties, still = Parties(BASE), {name: BASE[name] for name in BASE if "norm" in name}
    uploads = parties.uploads([replace(one, weights=one.weights | still) for one in HONEST])
    review = parties.review([*uploads, parties.forged("x", plausible(), (1e-8, unit))])
    assert not rejected(review)
    np.testing.assert_array_equal(review.weights["norm.running_var"], BASE["norm.running_var"])


def test_a_large_update_in_one_value_is_clipped_as_a_plain_one_is():
    parties, spike = Parties(BASE), {name: array.copy() for name, array in BASE.items()}
    spike["out.bias"][3] += 60
    review = parties.review(parties.uploads([*HONEST, Update("x", spike, 100)]))
    assert "clipped" in codes(review.verdicts["x"])
    assert abs(review.weights["out.bias"] - BASE["out.bias"]).max() < 1


def test_a_site_whose_training_diverged_is_told_so():
    parties, weights = Parties(BASE), trained(BASE, 9)
    weights["out.bias"][0] = np.inf
    alone_rejected(parties, *parties.uploads([Update("x", weights, 100)]), "non_finite")


def test_an_upload_of_another_form_is_rejected():
    parties = Parties(BASE)
    alone_rejected(parties, Update("x", trained(BASE, 9), 100), "missing_tensor")
    parties, (upload,) = Parties(BASE), parties.uploads([Update("x", trained(BASE, 9), 100)])
    floats = {**upload.weights, MASKED: upload.weights[MASKED].view(float)}
    alone_rejected(parties, replace(upload, weights=floats), "wrong_dtype")


def test_a_detector_with_another_key_blames_nobody():
    other = Parties(BASE)
    with pytest.raises(InputError, match=r"the same detector\.sealing_key"):
        other.review(Parties(BASE).uploads(HONEST))
    assert not other.guard.store.history("default")
