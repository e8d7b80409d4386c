"""Whatever a round holds, each update gets a verdict and the model stays finite."""

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden import Update
from fedwarden.tensors import as_arrays
from support.hardened import codes, hardened

pytestmark = pytest.mark.filterwarnings("error")


def same(steps):
    return np.tile(steps[0], (len(steps), 1))


def first(factor):
    return lambda steps: steps * np.where(np.arange(len(steps)), 1, factor)[:, None]


ROUNDS = {
    "one": lambda steps: steps[:1],
    "two": lambda steps: steps[:2],
    "three": lambda steps: steps[:3],
    "none": lambda steps: steps[:0],
    "all zero": lambda steps: 0 * steps,
    "one zero": first(0),
    "one moves": lambda steps: steps * (np.arange(len(steps)) == 0)[:, None],
    "all copies": same,
    "two camps of copies": lambda steps: np.vstack([same(steps), -same(steps)]),
    "many": lambda steps: np.random.default_rng(0).normal(size=(140, len(steps))) @ steps / 3,
    "many copies": lambda steps: np.tile(steps[0], (140, 1)),
    "one huge": first(1e14),
    "one beyond any limit": first(1e36),
    "one not a number": first(np.nan),
    "all huge": lambda steps: 1e14 * steps,
    "all tiny": lambda steps: 1e-30 * steps,
}


def task(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 16), nn.ReLU(), nn.Linear(16, 3))
    model.register_parameter("empty", nn.Parameter(torch.zeros(0, 3)))
    model.register_parameter("scalar", nn.Parameter(torch.ones(())))
    x = torch.randn(60, 1, 12, 12)
    return model.to(dtype), (x.to(dtype), x[:, 0, 0, :3].argmax(1))


def play(change, clean=True, dtype=torch.float32):
    model, samples = task(dtype)
    guard, rng = hardened(*(model, samples) * clean), np.random.default_rng(0)
    base, reviews = as_arrays(model.state_dict()), []
    edges = np.cumsum([one.size for one in base.values()])
    for _ in range(3):
        updates = []
        for k, row in enumerate(change(0.02 * rng.normal(size=(6, edges[-1])))):
            parts = zip(base.items(), np.split(row, edges[:-1]), strict=True)
            sent = {
                name: np.asarray(w + d.reshape(w.shape)).astype(w.dtype) for (name, w), d in parts
            }
            updates.append(Update(f"{k:03}", sent, 10))
        reviews.append(review := guard.review(base, updates))
        assert len(review.verdicts) == len(updates)
        for name, array in review.weights.items():
            assert (array.dtype, array.shape) == (base[name].dtype, base[name].shape)
            assert np.isfinite(array.astype(float)).all()
        for one in review.verdicts.values():
            assert 0 <= one.repaired <= 1
            assert np.isfinite(np.hstack([one.weight, one.scale, *one.evidence.values()])).all()
        base = review.weights
    return reviews


@pytest.mark.parametrize("clean", [True, False], ids=["clean set", "no clean set"])
@pytest.mark.parametrize("name", ROUNDS)
def test_every_update_gets_a_verdict_and_the_model_stays_finite(name, clean):
    assert [review.round for review in play(ROUNDS[name], clean)] == [1, 2, 3]


@pytest.mark.parametrize("name", ["three", "one huge", "all huge", "all tiny"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_so_it_does_at_other_precisions(dtype, name):
    assert len(play(ROUNDS[name], dtype=dtype)) == 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_a_model_of_any_precision_is_corrected(dtype):
    reviews = play(lambda steps: steps, dtype=dtype)
    found = {one.dtype for review in reviews for one in (review.correction or {}).values()}
    assert found == {np.dtype("f8" if dtype is torch.float64 else "f4")}


def test_a_huge_update_is_left_out_and_moves_nothing():
    review = play(first(1e14))[0]
    assert "outsized" in codes(review.verdicts["000"])
    assert max(np.abs(one).max(initial=0) for one in review.weights.values()) < 1
