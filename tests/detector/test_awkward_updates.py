"""Updates as real federations send them, in process and over gRPC."""

import uuid
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from fedwarden import LocalGuard, Reason, RemoteGuard, Update
from fedwarden.policies import DEFAULT_POLICY, Hardened
from fedwarden.rules import RULES
from support.detector import detector
from support.records import AWKWARD_IDS
from support.tensors import assert_same

NAMES = "abcdefg"


@pytest.fixture(scope="module")
def address():
    with detector() as server:
        yield server.address


@pytest.fixture(params=["in process", "over gRPC"])
def review(request, address, monkeypatch):
    """Reviews one round in a federation with no history. All have one secret, to be comparable."""
    monkeypatch.setattr(Hardened, "sample_key", lambda *_: b"test")

    def review(base, updates, **options):
        remote = request.param == "over gRPC"
        with RemoteGuard(address, uuid.uuid4().hex) if remote else LocalGuard() as guard:
            return guard.review(base, updates, **options)

    return review


def model(**more):
    generator = np.random.default_rng(0)
    return {"w": generator.normal(size=(6, 5)).astype("f4"), "b": np.ones(6, "f4"), **more}


def honest(base, names=NAMES):
    """Steps of nearly the same length and direction. Tensors that are not floats stay."""
    generator = np.random.default_rng(1)

    def trained(array):
        if array.dtype.kind in "biu":
            return array.copy()
        step = 0.125 + generator.uniform(-0.01, 0.01, array.shape)
        return np.asarray(array + step).astype(array.dtype)

    return [Update(name, {k: trained(v) for k, v in base.items()}, 100) for name in names]


def with_tensors(update, **tensors):
    weights = {k: v for k, v in {**update.weights, **tensors}.items() if v is not None}
    return replace(update, weights=weights)


def rejected(result):
    return {name for name, verdict in result.verdicts.items() if not verdict.accepted}


def reasons(result, name):
    return " ".join(map(str, result.verdicts[name].reasons))


def assert_stepped(result, base):
    for name, array in base.items():
        moved = result.weights[name].astype("f8") - array.astype("f8")
        assert (result.weights[name].dtype, moved.shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(moved, 0.125 * (array.dtype.kind not in "biu"), atol=0.03)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_one_extreme_value_costs_its_sender_alone_under_every_rule(review, value):
    updates = honest(base := model())
    updates[2].weights["w"][3, 1] = value
    for rule in RULES:
        result = review(base, updates, rule=rule)
        assert rejected(result) == {"c"}
        assert "'w'" in reasons(result, "c")
        assert_stepped(result, base)


@pytest.mark.parametrize(
    ("tensors", "named"),
    [
        ({"b": None}, ["missing_tensor", "'b'", "(6,)"]),
        ({"more": np.ones(2)}, ["extra_tensor", "'more'", "(2,)"]),
        ({"w": np.ones((5, 6), "f4")}, ["wrong_shape", "'w'", "(5, 6)", "(6, 5)"]),
        ({"b": np.array(list("abcdef"))}, ["unreadable", "'b'"]),
    ],
)
def test_another_architecture_costs_its_sender_alone(review, tensors, named):
    updates = honest(base := model())
    updates[0] = with_tensors(updates[0], **tensors)
    result = review(base, updates)
    assert rejected(result) == {"a"}
    assert all(word in reasons(result, "a") for word in named)
    assert_stepped(result, base)


def test_a_callers_own_fault_is_the_verdicts_reason(review):
    fault = Reason("undecodable", "Its bytes are not an array.")
    result = review(model(), [*honest(model()), Update("z", {}, fault=fault)])
    assert rejected(result) == {"z"}
    assert result.verdicts["z"].reasons == (fault,)


def test_order_strides_byte_order_and_read_only_arrays_change_nothing(review):
    updates = honest(base := model())

    def awkward(weights):
        w, b = np.asfortranarray(weights["w"]), np.repeat(weights["b"], 2).astype(">f4")[::2]
        w.flags.writeable = False
        return {"b": b, "w": w}

    clean = review(base, updates)
    result = review(base, [replace(u, weights=awkward(u.weights)) for u in reversed(updates)])
    assert result.verdicts == clean.verdicts
    assert_same(result.weights, clean.weights)


def test_with_no_examples_at_all_the_model_stays_and_the_review_says_why(review):
    result = review(model(), [replace(update, num_examples=0) for update in honest(model())])
    assert_same(result.weights, model())
    assert "no_examples" in reasons(result, "a")
    assert "nobody_accepted" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("count", [-1, 2.5, 2**64, None])
def test_an_impossible_count_costs_its_sender_alone(review, count):
    updates = honest(base := model())
    updates[1] = replace(updates[1], num_examples=count)
    result = review(base, updates)
    assert rejected(result) == {"b"}
    assert "bad_count" in reasons(result, "b")


def test_a_huge_count_is_capped_by_the_hardened_policy(review):
    updates = honest(base := model())
    updates[1] = replace(updates[1], num_examples=10**12)
    result = review(base, updates)
    assert result.policy == DEFAULT_POLICY
    assert (result.verdicts["b"].weight < 0.9) == (result.policy == "hardened")
    assert_stepped(result, base)


def test_batch_counters_keep_shape_and_dtype_and_enter_no_score(review):
    base = model(count=np.array(0))
    even = [with_tensors(update, count=np.array(10)) for update in honest(base, "abc")]
    uneven = [with_tensors(u, count=np.array(n)) for u, n in zip(even, (10, 11, 5000), strict=True)]
    result = review(base, uneven)
    assert result.verdicts == review(base, even).verdicts
    assert_same({"count": result.weights["count"]}, {"count": np.array(11)})


def test_a_negative_variance_never_reaches_the_model(review):
    updates = honest(base := model(**{"bn.running_var": np.full(4, 0.01, "f4")}))
    updates[0].weights["bn.running_var"][2] = -1
    result = review(base, updates)
    assert (result.weights["bn.running_var"] >= 0).all()
    assert rejected(result) == {"a"}


def test_declared_buffers_are_known_to_the_review(review):
    base = model(average=np.ones(3, "f4"))
    assert review(base, honest(base), buffers=["average"]).buffers == ("average",)


def test_mixed_dtypes_masks_ties_and_empty_tensors_keep_their_form(review):
    tied = np.ones((2, 3), "f4")
    base = model(
        mask=np.array([True, False, True]),
        brain=np.ones(5, bfloat16),
        half=np.ones(3, "f2"),
        double=np.ones(7),
        encoder=tied,
        decoder=tied,
        empty=np.ones((0, 4), "f4"),
    )
    updates = [with_tensors(u, decoder=u.weights["encoder"]) for u in honest(base)]
    result = review(base, updates)
    assert not rejected(result)
    assert_stepped(result, base)
    np.testing.assert_array_equal(result.weights["encoder"], result.weights["decoder"])


def test_arithmetic_is_wider_than_float16(review):
    base = {"w": np.full(8, -30_000, "f2")}
    result = review(base, [Update(name, {"w": np.full(8, 40_000, "f2")}) for name in "abc"])
    assert not rejected(result)
    assert_same(result.weights, {"w": np.full(8, 40_000, "f2")})


def test_an_update_in_a_wider_dtype_is_merged_into_the_models_own(review):
    updates = honest(base := model())
    updates[0] = with_tensors(updates[0], w=updates[0].weights["w"].astype("f8"))
    result = review(base, updates)
    assert not rejected(result)
    assert_stepped(result, base)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("idle", [1, len(NAMES)])
def test_updates_equal_to_the_global_model_divide_nothing_by_zero(review, idle):
    updates = honest(base := model())
    updates[:idle] = [replace(update, weights=deepcopy(base)) for update in updates[:idle]]
    result = review(base, updates)
    for verdict in result.verdicts.values():
        figures = [verdict.weight, verdict.scale, verdict.reputation]
        assert np.isfinite(np.concatenate([figures, *verdict.evidence.values()])).all()
    if idle == 1:
        assert_stepped(result, base)
    else:
        assert_same(result.weights, base)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_one_or_two_updates_are_a_round(review, names):
    result = review(model(), honest(model(), names))
    assert not rejected(result)
    assert_stepped(result, model())


@pytest.mark.parametrize("names", ["", "abc"])
def test_with_no_update_or_none_accepted_the_model_stays(review, names):
    updates = [with_tensors(u, b=np.full(6, np.nan, "f4")) for u in honest(model(), names)]
    result = review(model(), updates)
    assert rejected(result) == set(names)
    assert_same(result.weights, model())


def test_an_id_sent_twice_counts_once(review):
    updates = honest(base := model())
    once = review(base, updates)
    twice = review(base, [*updates, with_tensors(updates[0], b=np.full(6, 9, "f4"))])
    assert_same(twice.weights, once.weights)
    assert twice.verdicts["a"].reputation == once.verdicts["a"].reputation
    assert "duplicate" in reasons(twice, "a")


def test_ids_stay_text(review):
    result = review(model(), honest(model(), AWKWARD_IDS))
    assert {verdict.client_id for verdict in result.verdicts.values()} == set(AWKWARD_IDS)


def test_a_tensor_larger_than_a_grpc_message(review):
    base = {"w": np.zeros(5 * 2**18, "f4")}
    assert_stepped(review(base, honest(base, "abc")), base)
