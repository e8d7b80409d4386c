"""How far an update can move the model, and what the bounds cost when nobody attacks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import LocalGuard, Update
from support.hardened import axes, codes, hardened, rejected
from support.regression import SIZE, Regression


def test_a_long_update_that_its_count_explains_is_clipped_and_keeps_its_weight():
    review = hardened().review(*axes(1, 1, 1, 1, 5, counts=[10, 10, 10, 10, 20]))
    assert codes(review.verdicts["c4"]) == ["clipped"]
    assert review.weights["w"] == pytest.approx(np.array([1, 1, 1, 1, 2 * 4]) / 6)


def test_any_other_also_loses_weight_with_the_square_of_its_excess():
    review, weight = hardened().review(*axes(1, 1, 1, 1, 5)), (4 / 5) ** 2
    assert codes(review.verdicts["c4"]) == ["clipped"]
    assert review.weights["w"] == pytest.approx(np.array([1, 1, 1, 1, weight * 4]) / (4 + weight))


def test_a_claimed_count_is_capped_at_ten_times_the_median():
    review = hardened().review(*axes(1, 1, 1, 1, counts=[10, 10, 10, 10**12]))
    assert review.weights["w"] == pytest.approx(np.array([1, 1, 1, 10]) / 13)
    assert codes(review.verdicts["c3"]) == ["count_capped"]


def test_one_rounds_majority_can_only_double_the_bounds():
    guard = hardened()
    guard.review(*axes(1, 1, 1, 1, 1))
    review = guard.review(*axes(1, 1, 100, 100, 100, counts=[10, 10, 999, 999, 999]))
    assert review.verdicts["c4"].scale == pytest.approx(2 * 4 / 100)
    assert review.verdicts["c4"].weight == pytest.approx(200 / 620)
    assert review.verdicts["c0"].accepted


def test_buffers_and_single_tensors_have_bounds_of_their_own():
    base = {"big": np.zeros(5), "small": np.zeros(1), "bn.running_mean": np.zeros(1)}
    updates = [
        Update(f"c{k}", {"big": row, "small": np.array([0.01]), "bn.running_mean": np.ones(1)})
        for k, row in enumerate(np.eye(5))
    ]
    updates[0].weights["bn.running_mean"] *= 1000
    updates[1].weights["small"] *= 80
    verdicts = hardened().review(base, updates).verdicts
    assert (verdicts["c0"].scale, verdicts["c0"].buffer_scale) == (1, pytest.approx(0.004))
    assert (verdicts["c1"].scale, verdicts["c1"].buffer_scale) == (pytest.approx(0.5, 1e-3), 1)


def test_a_rarely_used_tensor_does_not_shorten_the_whole_update():
    rng = np.random.default_rng(0)
    rare = [np.full(4, 0.01 if k == 0 else 0.0001) for k in range(8)]
    updates = [Update(f"c{k}", {"w": rng.normal(0, 0.01, 200), "rare": rare[k]}) for k in range(8)]
    verdict = hardened().review({"w": np.zeros(200), "rare": np.zeros(4)}, updates).verdicts["c0"]
    assert (verdict.accepted, verdict.scale) == (True, 1)


def test_clients_that_change_nothing_do_not_set_the_bound():
    review = hardened().review(*axes(0, 0, 0, 1, 1))
    assert review.weights["w"] == pytest.approx([0, 0, 0, 0.2, 0.2])


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    honest=st.integers(2, 9),
    exponent=st.integers(-20, 14),
    count=st.integers(1, 2**62),
    data=st.data(),
)
def test_no_minority_moves_the_model_further_than_the_bound(seed, honest, exponent, count, data):
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(honest, 40)).astype(np.float32)
    forged = rng.normal(size=(data.draw(st.integers(1, honest - 1)), 40)) * 10.0**exponent
    updates = [Update(f"h{k}", {"w": step}, 10) for k, step in enumerate(steps)]
    updates += [
        Update(f"a{k}", {"w": row.astype(np.float32)}, count) for k, row in enumerate(forged)
    ]
    base = {"w": np.zeros(40, np.float32)}
    review = hardened().review(base, updates)
    assert np.linalg.norm(review.weights["w"]) <= 4.001 * np.linalg.norm(steps, axis=1).max()
    assert hardened().review(base, updates[::-1]).verdicts == review.verdicts


@pytest.mark.parametrize("seed", range(5))
def test_honest_sites_that_differ_tenfold_get_fedavgs_model_up_to_convergence(seed):
    counts = dict(zip("abcde", (1000, 500, 200, 150, 100), strict=True))
    guards = hardened(), LocalGuard(policy="none")
    defended, plain = (Regression(guard, "abcde", seed, counts) for guard in guards)
    assert rejected(defended.play(60)) == set()
    plain.play(60)
    assert np.linalg.norm(defended.weights["w"] - plain.weights["w"]) < 0.01 * np.sqrt(SIZE)


def test_a_vast_claim_comes_to_count_as_the_median_while_its_updates_show_no_training():
    federation = Regression(hardened(), counts={"a": 10**6})
    noise = np.random.default_rng(0).normal
    attacked = federation.play(25, a=lambda steps: noise(size=SIZE) * steps["a"].std())
    first, last = (attacked[k].verdicts["a"] for k in (0, -1))
    assert first.weight == pytest.approx(10 / 17)
    assert max(one.verdicts["a"].weight for one in attacked[15:]) < 0.13
    assert "count as 100" in last.reasons[-1].message
    federation.counts["a"] = 500
    assert federation.play(15)[-1].verdicts["a"].weight == pytest.approx(5 / 12, 0.05)
