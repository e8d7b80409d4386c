"""Awkward updates where the guard runs a torch model, in process and over gRPC.

tests/detector/test_awkward_updates.py has the same cases for NumPy arrays and no model.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedwarden import Update
from fedwarden.rules import RULES
from support.examples import rejected
from support.real_models import Mixed, images, reversed_step, trained
from support.tensors import assert_same

pytestmark = pytest.mark.parametrize("remote", [False, True], ids=["in process", "over gRPC"])


@pytest.fixture(scope="module")
def a_round():
    torch.manual_seed(0)
    model = Mixed()
    states = [trained(model, *images(slice(i, 2100, 7)), lr=0.05, batch=30) for i in range(7)]
    updates = [Update(name, state, 300) for name, state in zip("abcdefg", states, strict=True)]
    return model.state_dict(), updates


@pytest.fixture
def review(guard_for, remote):
    """Reviews one round in a federation with no history."""

    def review(base, updates, **options):
        guard = guard_for("seeded_mixed", "clean_images", remote=remote)
        return guard.review(base, updates, **options)

    return review


def changed(update, **tensors):
    weights = {k: v for k, v in (update.weights | tensors).items() if v is not None}
    return replace(update, weights=weights)


def assert_loadable(result, base):
    assert [(k, v.dtype, v.shape) for k, v in result.weights.items()] == [
        (k, v.dtype, v.shape) for k, v in base.items()
    ]
    assert all(tensor.isfinite().all() for tensor in result.weights.values())


@pytest.mark.parametrize("rule", RULES)
def test_dtypes_masks_ties_and_empty_tensors_survive_every_rule(review, a_round, rule):
    base, updates = a_round
    huge = changed(updates[0], **{"first.bias": torch.full((16,), 3e38)})
    result = review(base, [huge, *updates[1:]], rule=rule)
    assert rejected(result) == {"a"}
    assert_loadable(result, base)
    assert torch.equal(result.weights["keep"], base["keep"])
    torch.testing.assert_close(result.weights["first.weight"], result.weights["second.weight"])
    assert not torch.equal(result.weights["brain.weight"], base["brain.weight"])


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("gain", torch.full((16,), torch.nan, dtype=torch.float16)),
        ("gain", torch.full((16,), 1e5)),
        ("brain.bias", torch.full((16,), torch.inf, dtype=torch.bfloat16)),
        ("norm.running_var", -torch.ones(16)),
        ("head.bias", None),
        ("head.bias", torch.ones(11)),
        ("head.bias", torch.ones(10).to_sparse()),
        ("adapter", torch.ones(2)),
    ],
)
def test_one_bad_tensor_is_named_and_costs_its_sender_alone(review, a_round, name, tensor):
    base, updates = a_round
    result = review(base, [changed(updates[0], **{name: tensor}), *updates[1:]])
    assert rejected(result) == {"a"}
    assert repr(name) in result.verdicts["a"].reasons[0].message
    assert_loadable(result, base)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_finite_weights_that_overflow_in_the_model_cost_their_sender_alone(review, a_round):
    base, updates = a_round
    names = "brain.weight", "norm.weight", "first.weight", "second.weight"
    huge = changed(updates[0], **{name: torch.full_like(base[name], 1e12) for name in names})
    result = review(base, [huge, *updates[1:]])
    assert rejected(result) == {"a"}
    assert_loadable(result, base)


def test_order_strides_gradients_and_counters_change_no_verdict(review, a_round):
    base, updates = a_round

    def awkward(update, count):
        strided = update.weights["head.weight"].T.contiguous().T.requires_grad_()
        tensors = {"head.weight": strided, "norm.num_batches_tracked": torch.tensor(count)}
        return replace(update, weights=dict(reversed((update.weights | tensors).items())))

    clean = review(base, updates)
    result = review(base, list(map(awkward, updates, (10, 10, 10, 10, 11, 11, 5000))))
    assert not rejected(clean)
    assert result.verdicts == clean.verdicts
    assert_same(result.weights, clean.weights)


def test_a_head_is_judged_on_the_guards_own_frozen_base(review, a_round):
    names = "head.weight", "head.bias"
    base = {name: a_round[0][name] for name in names}
    updates = [replace(u, weights={name: u.weights[name] for name in names}) for u in a_round[1]]
    result = review(base, [reversed_step(updates[0], base, names), *updates[1:]])
    assert (result.mode, rejected(result)) == ("clean_set", {"a"})
    assert_loadable(result, base)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_any_number_of_updates_equal_to_the_global_model_leave_it_as_it_is(review, a_round, count):
    base, updates = a_round
    result = review(base, [replace(update, weights=deepcopy(base)) for update in updates[:count]])
    assert_same(result.weights, base)
    assert np.isfinite([(v.weight, v.scale, v.reputation) for v in result.verdicts.values()]).all()


def test_counts_that_are_zero_negative_or_huge(review, a_round):
    base, updates = a_round
    assert_same(review(base, [replace(u, num_examples=0) for u in updates]).weights, base)
    claims = [replace(updates[0], num_examples=-1), replace(updates[1], num_examples=10**12)]
    result = review(base, [*claims, *updates[2:]])
    assert rejected(result) == {"a"}
    assert result.verdicts["b"].weight == pytest.approx(10 * result.verdicts["c"].weight)


@pytest.mark.slow
def test_a_model_of_600_mb(guard_for, remote):
    shape = (50_000, 1000)
    base = {name: np.zeros(shape, "f4") for name in "uvw"}
    step = np.full(shape, 0.5, "f4")
    step[-1, -1] = 0.25
    updates = [Update(client, dict.fromkeys(base, step.copy())) for client in "ab"]
    result = guard_for(remote=remote).review(base, updates)
    assert not rejected(result)
    assert all(np.array_equal(tensor, step) for tensor in result.weights.values())
