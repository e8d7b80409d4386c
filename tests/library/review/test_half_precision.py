"""A global model in half precision keeps its dtype, and loses no small step on average."""

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.numerics.rounding import round_like
from fedwarden.tensors import BFLOAT16
from support.tensors import assert_same

pytestmark = pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])


def stepped(model, step):
    return [Update(name, {"w": model["w"].astype("f4") + step}) for name in "abc"]


@pytest.mark.parametrize("step", [1e-4, -1e-4])
@pytest.mark.parametrize("same_guard", [True, False])
def test_steps_far_below_the_gap_add_up(dtype, step, same_guard):
    model, guard = {"w": np.full(20_000, 1.5, dtype)}, LocalGuard(policy="none")
    for _ in range(20):
        guard = guard if same_guard else LocalGuard(policy="none")
        model = guard.review(model, stepped(model, step)).weights
    moved = model["w"].astype(float) - 1.5
    assert model["w"].dtype == dtype
    assert moved.mean() == pytest.approx(20 * step, rel=0.05)
    assert np.count_nonzero(moved) > 4000  # Each round draws anew.


def test_neither_a_repeat_nor_the_order_of_arrival_changes_the_model(dtype):
    rng = np.random.default_rng(0)
    model, guard = {"w": rng.normal(size=999).astype(dtype)}, LocalGuard(policy="none")
    updates = [Update(name, {"w": model["w"] + rng.normal(0, 1e-3, 999)}) for name in "abc"]
    first = guard.review(model, updates, request_id="once").weights
    assert_same(guard.review(model, updates, request_id="once").weights, first)
    assert_same(LocalGuard(policy="none").review(model, updates[::-1]).weights, first)


def test_a_value_that_the_dtype_holds_is_kept(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    values = values[~np.isnan(values.astype("f4"))]
    assert round_like(values.astype("f4"), values, 1).tobytes() == values.tobytes()
    assert round_like(np.array(2, "f4"), np.array(1, dtype), 1).shape == ()
