"""The signals that need no clean set."""

from dataclasses import replace

import numpy as np
import pytest

from fedwarden import LocalGuard, Standing, Update
from fedwarden.policies import Hardened
from support.hardened import axes, codes, flipped, hardened, rejected
from support.regression import SIZE, Regression


def test_a_site_with_more_data_may_send_a_longer_update():
    review = hardened().review(*axes(1, 1, 1, 30, 30, counts=[10, 10, 10, 80, 10]))
    assert review.verdicts["c3"].accepted
    assert codes(review.verdicts["c4"]) == ["outsized"]


def test_a_doubt_below_a_charge_costs_weight_and_no_reputation():
    # A norm of twice the bound leaves a quarter of the weight.
    doubted, spared = (
        hardened(without=off).review(*axes(1, 1, 1, 8)).verdicts for off in ([], ["doubt"])
    )
    assert doubted["c3"].evidence["doubt"] == (0.75,)
    assert doubted["c3"].weight == pytest.approx(0.25 / 3.25)
    assert codes(doubted["c3"]) == ["downweighted", "clipped"]
    assert doubted["c3"].reputation == doubted["c0"].reputation
    assert spared["c3"].weight == 0.25


def test_a_strike_halves_the_next_rounds_weight():
    guard = hardened()
    guard.review(*axes(1, 1, 1, 100))
    assert guard.review(*axes(1, 1, 1, 1)).verdicts["c3"].weight == pytest.approx(0.5 / 3.5)


def test_a_loss_of_weight_is_put_down_to_its_larger_cause():
    def cause(norm):
        guard = hardened()
        guard.review(*axes(1, 1, 1, 100))
        return guard.review(*axes(1, 1, 1, norm)).verdicts["c3"].reasons[0].message

    assert cause(4.1).endswith("It was rejected of late.")
    assert cause(8).endswith("8 times the median.")


def test_clients_whose_data_differs_are_never_rejected():
    federation = Regression(hardened())
    assert rejected(federation.play(40)) == set()
    assert np.linalg.norm(federation.weights["w"] - np.mean([*federation.optima.values()], 0)) < 4


@pytest.mark.parametrize("names", ["abc", "abcd"])
def test_a_late_joiner_that_points_against_a_converged_federation_stays_in(names):
    federation = Regression(hardened(), names)
    federation.names.remove("a")
    federation.play(30)
    federation.names.append("a")
    assert rejected(federation.play(30)) == set()


def test_a_site_that_adds_privacy_noise_stays_in():
    noise = np.random.default_rng(0).normal
    reviews = Regression(hardened()).play(
        30, a=lambda steps: steps["a"] + noise(size=SIZE) * 4 * steps["a"].std()
    )
    assert rejected(reviews) == set()


def test_a_sign_flip_of_ordinary_length_is_excluded():
    reviews = Regression(hardened()).play(12, a=flipped("a"), b=flipped("b"))
    assert rejected(reviews) == {"a", "b"}
    last = [review.verdicts["a"] for review in reviews if "a" in review.verdicts][-1]
    assert (last.standing, codes(last)[0]) == (Standing.EXCLUDED, "backwards")


@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min])
def test_a_mask_of_huge_constants_neither_stops_the_rounds_nor_hides_a_sign_flip(fill):
    mask = {"mask": np.triu(np.full((64, 64), fill, np.float32), 1)}

    class Masked(LocalGuard):
        def review(self, weights, updates):
            updates = [replace(one, weights=one.weights | mask) for one in updates]
            return super().review(weights | mask, updates)

    reviews = Regression(Masked(policy=Hardened(key="test"))).play(8, a=flipped("a"))
    assert rejected(reviews) == {"a"}
    assert min(reviews[-1].verdicts[name].evidence["pull"][0] for name in "bcd") > 2


def test_an_update_built_from_the_spread_is_lopsided():
    def little_is_enough(steps):
        return np.mean([*steps.values()], 0) - 1.5 * np.std([*steps.values()], 0)

    (review,) = Regression(hardened()).play(1, a=little_is_enough)
    assert rejected([review]) == {"a"}
    assert codes(review.verdicts["a"]) == ["lopsided"]


def test_copies_share_one_weight_and_their_victim_is_not_blamed():
    federation = Regression(hardened())
    (first,) = federation.play(1, a=lambda steps: steps["h"], b=lambda steps: 1.1 * steps["h"])
    assert sum(first.verdicts[name].weight for name in "abh") == pytest.approx(1 / 6)
    (second,) = federation.play(1, a=lambda steps: steps["g"], b=lambda steps: steps["g"])
    assert rejected([second]) == {"a", "b"}
    assert codes(second.verdicts["a"]) == ["copied"]
    assert codes(second.verdicts["g"]) == []


def test_clients_that_all_agree_are_not_copies_and_outvote_an_opponent():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=SIZE) + 0.01 * rng.normal(size=(6, SIZE))
    steps[0] *= -1
    updates = [Update(f"c{k}", {"w": step}) for k, step in enumerate(steps)]
    review = hardened().review({"w": np.zeros(SIZE)}, updates)
    assert [codes(one) for one in review.verdicts.values()] == [["downweighted"], *[[]] * 5]
    assert "teach the opposite" in review.verdicts["c0"].reasons[0].message
    assert review.verdicts["c0"].weight < 0.01


def test_a_signal_can_be_switched_off():
    review = hardened(without=["outsized"]).review(*axes(1, 1, 1, 100))
    assert review.verdicts["c3"].accepted
    assert review.verdicts["c3"].scale == pytest.approx(0.04)
