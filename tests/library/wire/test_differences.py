"""Compressed differences, and their error feedback."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.wire.differences import Codec

TRANSFERS = ["bf16", "int8"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(TRANSFERS),
    st.sampled_from([np.float32, np.float64, np.float16, ml_dtypes.bfloat16]),
    st.lists(st.integers(0, 40), max_size=2),
)
def test_no_step_is_lost_however_small_it_is_beside_the_others(transfer, dtype, shape):
    """One value moves a thousand times as far as the rest, which int8 alone would round to 0."""
    step = np.where(np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7, 1e-5, 1e-2)
    model, residuals = {"w": np.zeros(shape, dtype)}, {}
    for _ in range(50):
        codec = Codec(transfer, model)
        payload, residuals = codec.encode({"w": model["w"] + step}, residuals, wide=False)
        model = codec.decode(payload)
    assert (model["w"].dtype, model["w"].shape) == (dtype, tuple(shape))
    np.testing.assert_allclose(model["w"] + residuals["w"], 50 * step, rtol=1e-3)
    np.testing.assert_allclose(model["w"].astype(float), 50 * step, rtol=0.01, atol=5e-5)


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_buffers_integers_and_untouched_parameters_arrive_exactly(transfer):
    base = {"w": np.ones(300, "f"), "frozen": np.full(9, 0.3, "f"), "count": np.array(4)}
    base |= {"n.running_var": np.ones(2, "f"), "mask": np.array([-np.inf, 0], "f")}
    model = base | {"w": base["w"] * 2, "count": np.array(5)}
    model["n.running_var"] = np.array([1e-9, 900], "f")
    codec = Codec(transfer, base)
    decoded = codec.decode(codec.encode(model, {}, wide=False)[0])
    for name, array in model.items():
        np.testing.assert_array_equal(decoded[name], array)


def test_a_float16_model_stops_at_its_largest_value():
    codec = Codec("int8", {"w": np.array([65000], np.float16)})
    assert codec.decode(codec.encode({"w": np.array([66e3], "f")}, {}, wide=False)[0])["w"] == 65504


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_update_arrives_so_and_spoils_no_later_one(transfer, bad):
    codec = Codec(transfer, {"w": np.zeros(3, "f")})
    payload, residuals = codec.encode({"w": np.array([1, bad, 1], "f")}, {}, wide=True)
    assert not np.isfinite(codec.decode(payload)["w"]).all()
    payload, _ = codec.encode({"w": np.ones(3, "f")}, residuals, wide=True)
    np.testing.assert_allclose(codec.decode(payload)["w"], 1)
