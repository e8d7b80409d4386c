"""One sum a round, which hides each of its sites, and few measurements."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import LocalGuard, Update, admin
from fedwarden.errors import (
    DeniedError,
    InputError,
    LimitError,
    RequestReusedError,
    UnavailableError,
)
from fedwarden.policies import Hardened
from fedwarden.review.dominance import caps
from fedwarden.secure.holder import ShareHolder
from fedwarden.secure.limits import most_measurements
from fedwarden.secure.packing import MASKED
from fedwarden.secure.queries import Merge, SparseSums
from fedwarden.secure.sealing import SealingKey
from fedwarden.secure.simulation import review_securely
from support.secure import Parties, arrays, codes, model, network, rejected, sites, stepped, trained

BASE = model()


@pytest.fixture
def asked(monkeypatch):
    """Every query that an aggregator answers."""
    queries, answer = [], ShareHolder.answer
    monkeypatch.setattr(ShareHolder, "answer", lambda me, q: queries.append(q) or answer(me, q))
    return queries


def described(queries):
    return [(one.kind, *(array.tobytes() for array in vars(one).values())) for one in queries]


def classes(count, seed):
    rng, y = np.random.default_rng(seed), np.arange(count) % 10
    centres = np.random.default_rng(0).standard_normal((10, 784), np.float32)
    return centres[y] + rng.standard_normal((count, 784), np.float32), y


def with_clean_set():
    """A reversed update is repaired here, and not rejected."""
    return LocalGuard(network(), classes(200, 77), policy=Hardened(key="test", without=["harmful"]))


def one_reversed(counts=(60,) * 5):
    base, models = arrays(network()), [stepped(*classes(60, k + 1)) for k in range(len(counts))]
    models[0] = {name: 2 * base[name] - array for name, array in models[0].items()}
    return [Update(f"s{k}", models[k], count) for k, count in enumerate(counts)]


def test_the_model_and_the_verdicts_are_those_of_a_plain_review():
    updates = [*sites(BASE, 6, s1=5.0), Update("copy", trained(BASE, 2), 100)]
    updates[1].weights["norm.running_var"] = BASE["norm.running_var"]
    parties, plain = Parties(BASE), LocalGuard().review(BASE, updates)
    secure = parties.review(parties.uploads(updates))
    assert rejected(secure) == rejected(plain) == {"s1": ["outsized"]}
    assert codes(secure.verdicts["copy"]) == codes(plain.verdicts["copy"]) == ["shared"]
    for name in parties.packing.spans:
        np.testing.assert_allclose(secure.weights[name], plain.weights[name], atol=1e-6)


def test_repairs_are_those_of_a_plain_review_and_stay_within_the_measurements(asked):
    base, updates = arrays(network()), one_reversed()
    plain = with_clean_set().review(base, updates)
    parties = Parties(base, with_clean_set())
    secure = parties.review(parties.uploads(updates))
    assert secure.verdicts["s0"].repaired > 0
    difference, step = (
        np.linalg.norm(plain.weights["0.weight"] - other["0.weight"])
        for other in (secure.weights, base)
    )
    assert difference < 0.05 * step
    measured = sum(one.size for one in asked[:-1])
    assert measured <= most_measurements(base, parties.packing) <= parties.packing.size / 100
    assert [one.kind for one in asked].index("merge") == len(asked) - 1
    assert parties.guard.store.read("default", []).federation.memory.keys() >= {"key", "leads"}


def test_a_repeated_review_asks_nothing_new_even_after_a_ban(asked):
    parties = Parties(arrays(network()), with_clean_set())
    uploads = parties.uploads(one_reversed())
    first, count = parties.review(uploads), len(asked)
    admin.ban(parties.guard.store, "default", "s1", operator="me", reason="A test.")
    again = parties.review(uploads)
    assert set(described(asked[count:])) <= set(described(asked[:count]))
    assert again.verdicts == first.verdicts
    np.testing.assert_array_equal(again.weights["0.weight"], first.weights["0.weight"])


def test_no_sum_is_opened_before_its_ruling_is_stored_and_the_retry_asks_the_same(asked):
    parties = Parties(BASE)
    uploads, store = parties.uploads(sites(BASE)), parties.guard.store

    def down(*_):
        raise UnavailableError("The store is down.")

    store.commit = down
    with pytest.raises(UnavailableError):
        parties.review(uploads)
    del store.commit
    failed = described(asked)
    parties.review(uploads)
    assert described(asked) == [*failed, *failed, *described(asked[-1:])]
    assert [one.kind for one in asked].count("merge") == 1


def test_the_same_uploads_cannot_enter_a_second_sum(asked):
    parties = Parties(BASE)
    parties.review(uploads := parties.uploads(sites(BASE)))
    asked.clear()
    with pytest.raises(RequestReusedError):
        parties.review(uploads[1:])
    with pytest.raises(RequestReusedError):
        parties.review([replace(uploads[0], num_examples=900), *uploads[1:]])
    with pytest.raises(InputError, match="No site's seed opens"):
        parties.review(uploads[1:], task="another")
    assert not asked


@pytest.mark.parametrize("third", [None, 0.0, 1e-6, 50.0])
def test_no_sum_is_opened_of_two_sites_whatever_a_third_sends(asked, third):
    parties = Parties(BASE)
    review = parties.review(parties.uploads(sites(BASE, 2 if third is None else 3, s2=third)))
    assert "merge" not in [one.kind for one in asked]
    assert "sum_not_opened" in [warning.code for warning in review.warnings]
    assert codes(review.verdicts["s0"]) == ["sum_not_opened"]
    assert review.verdicts["s0"].reputation > 0.5
    np.testing.assert_array_equal(review.weights["out.bias"], BASE["out.bias"])


def test_a_tensor_that_one_site_alone_changes_is_left_out():
    updates, parties = sites(BASE, 4), Parties(BASE)
    for one in updates[1:]:
        one.weights["out.weight"] = BASE["out.weight"]
    review = parties.review(parties.uploads(updates))
    (warning,) = review.warnings
    assert (warning.code, "'out.weight'" in warning.message) == ("tensors_not_opened", True)
    np.testing.assert_array_equal(review.weights["out.weight"], BASE["out.weight"])
    mean = np.mean([one.weights["out.bias"] for one in updates], axis=0)
    np.testing.assert_allclose(review.weights["out.bias"], mean, atol=1e-6)


@pytest.mark.parametrize("terms", [[1e6] + [1] * 200, [110, 110] + [1] * 50])
def test_many_small_sites_hide_large_ones(terms):
    assert caps(np.array(terms, float)).all()


def test_a_large_site_stays_in_with_as_much_say_as_all_the_others():
    base, updates = arrays(network()), one_reversed((60, 60, 60, 60, 590))
    parties = Parties(base, with_clean_set())
    review = parties.review(parties.uploads(updates))
    assert not rejected(review)
    assert codes(review.verdicts["s4"]) == ["weight_capped"]
    assert review.verdicts["s4"].weight == pytest.approx(0.5, abs=0.1)


@settings(derandomize=True)
@given(st.lists(st.just(0.0) | st.floats(1e-9, 1e9), max_size=8))
def test_after_the_caps_no_term_is_more_than_half_of_a_sum_of_three_or_more(terms):
    capped = caps(np.array(terms)) * terms
    assert capped.max(initial=0) <= capped.sum() * 0.5 * (1 + 1e-6)
    assert np.count_nonzero(capped) not in (1, 2)


def test_the_aggregator_refuses_a_detector_that_asks_for_more():
    parties = Parties(BASE)
    packing, uploads = parties.packing, parties.uploads(sites(BASE, 3))
    holder, places = ShareHolder(packing, uploads), np.arange(packing.size // 150)
    holder.answer(raw := SparseSums(places, np.ones_like(places), places))
    with pytest.raises(DeniedError, match="more than 1%"):
        holder.answer(raw)
    edges = np.array([0, packing.size])
    with pytest.raises(DeniedError, match="fewer than 3"):
        holder.answer(Merge(edges, np.array([[1, 1, 0]])))
    holder.answer(Merge(edges, np.array([[1, 1, 1]])))
    with pytest.raises(DeniedError, match="a second sum"):
        holder.answer(Merge(edges, np.array([[1, 1, 2]])))


def test_an_upload_looks_uniform_and_differs_each_time():
    parties = Parties(BASE)
    one, other = (parties.uploads([Update("s", BASE)])[0].weights[MASKED] for _ in range(2))
    assert not (one == other).any()
    assert np.unpackbits(one.view(np.uint8)).reshape(-1, 64).mean(0) == pytest.approx(0.5, abs=0.01)


def test_what_secure_aggregation_cannot_protect_is_refused():
    small = {"w": np.zeros((100, 100), np.float32)}
    with pytest.raises(LimitError, match=r"10,000 values.*differential privacy"):
        review_securely(LocalGuard().secure(SealingKey()), small, [Update("s", small)])
    with pytest.raises(InputError, match="'triguard' needs the updates"):
        LocalGuard(policy="triguard").secure(SealingKey())
    with pytest.raises(InputError, match="observe_only"):
        LocalGuard(observe_only=True).secure(SealingKey())
    base = BASE | {"codebook": np.arange(4)}
    with pytest.raises(InputError, match="'codebook', which holds integers"):
        Parties(base).uploads([Update("s", base | {"codebook": np.arange(4) + 1})])
