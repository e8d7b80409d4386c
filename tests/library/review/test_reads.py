"""How often a review reads the updates, and that saving a reading changes nothing else."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden import LocalGuard, Update, aggregate
from fedwarden.numerics import engine
from fedwarden.numerics.compiled import Compiled
from fedwarden.numerics.executors import Threads
from fedwarden.policies import Hardened
from fedwarden.tasks import spool
from fedwarden.tensors import as_arrays
from support.stored import InFiles
from support.tensors import assert_same

SAMPLES = 0.05
"""The layers' samples, as a share of these models."""


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(300, 2000), nn.Tanh(), nn.Linear(2000, 3))


def round_of(factors=(1,) * 8):
    """Its steps cancel, as they do near convergence, so that some clients are suspects."""
    base, rng = as_arrays(network().state_dict()), np.random.default_rng(0)
    noise = {k: rng.normal(0, 1e-3, (len(factors), *one.shape)) for k, one in base.items()}
    steps = {name: values - values.mean(axis=0) for name, values in noise.items()}
    return base, [
        Update(str(k), {n: (base[n] + factor * steps[n][k]).astype("f4") for n in base}, 10)
        for k, factor in enumerate(factors)
    ]


def reads(guard, base, updates, folder, call="review"):
    stored = [replace(x, weights=InFiles(folder / x.client_id, x.weights)) for x in updates]
    ruling, size = getattr(guard, call)(base, stored), sum(x.nbytes for x in base.values())
    return ruling, np.array([sum(one.weights.reads()) / size for one in stored])


def guard(*task, without=("opposed",), **options):
    return LocalGuard(*task, policy=Hardened(key="test", without=without), **options)


@pytest.mark.parametrize("call", ["review", "judge"])
def test_only_an_update_whose_share_the_plan_changes_is_read_again(call, tmp_path):
    review, counts = reads(guard(), *round_of((1, 1, 6, 1, 1, 1, 1, 1)), tmp_path, call)
    assert [name for name, one in review.verdicts.items() if one.scale < 1] == ["2"]
    again = (np.arange(8) == 2) * (call == "review")
    assert counts == pytest.approx(1 + again, abs=SAMPLES)


@pytest.mark.parametrize("memory", [1, spool.MEMORY_BYTES])
@pytest.mark.parametrize("third", [1, 6, 100, np.nan])
def test_with_a_clean_set_none_is_read_more_than_three_times(third, memory, monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MEMORY_BYTES", memory)
    base, updates = round_of((1, 1, third, 1, 1, 1, 1, 1))
    updates.append(replace(updates[0], client_id="copy"))
    clean = np.random.default_rng(1).normal(size=(30, 300)).astype("f4"), np.arange(30) % 3
    review, counts = reads(guard(network(), clean, without=()), base, updates, tmp_path)
    assert review.correction is not None
    assert "shared" in [reason.code for reason in review.verdicts["copy"].reasons]
    assert counts.max() <= 3 + 2 * SAMPLES


@pytest.mark.parametrize("executor", [Threads, Compiled])
@pytest.mark.parametrize("third", [1, 6, 100, np.nan])
def test_the_model_is_that_of_a_separate_merge_in_any_order_on_any_threads(third, executor):
    base, updates = round_of((1, 1, third, 1, 1, 1, 1, 1))
    first = guard(executor=executor(1, 1 << 20))
    review = first.review(base, updates, request_id="r")
    again = first.review(base, updates, request_id="r")
    other = guard(executor=executor(3, 1 << 20)).review(base, updates[::-1])
    apart = aggregate(base, updates, review, executor=executor())
    for name, values in review.weights.items():
        assert values.tobytes() == again.weights[name].tobytes() == other.weights[name].tobytes()
        assert values.tobytes() == apart[name].tobytes()


@pytest.mark.parametrize("count", [5, 40, 140])
@pytest.mark.parametrize("third", [1, 6, "misshapen"])
def test_so_it_is_with_unequal_counts_and_more_updates_than_a_job_holds(count, third):
    rng = np.random.default_rng(count)
    base = {"w": rng.normal(size=70_000).astype("f4"), "double": rng.normal(size=9)}
    updates = []
    for k, spread in enumerate([0.06 if third == 6 else 0.01, *[0.01] * (count - 1)]):
        moved = {n: rng.normal(x, spread).astype(x.dtype) for n, x in base.items()}
        updates.append(Update(f"{k:03}", moved, 100 + k))
    sent = updates + [Update("z", {})] * (third == "misshapen")
    review = guard().review(base, sent)
    assert_same(review.weights, aggregate(base, sent, review))
    parts = np.array([one.weight * one.scale for one in review.merged.values()])
    step = parts @ [update.weights["w"] - base["w"] for update in updates]
    np.testing.assert_allclose(review.weights["w"], base["w"] + step, atol=1e-6)


def test_a_large_round_gets_the_kernel_if_numba_is_installed(monkeypatch):
    base = {"w": np.zeros(1 << 20, "f4")}
    assert [type(engine.fastest(base, count)) for count in (4, 64)] == [Threads, Compiled]
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "fedwarden.numerics.compiled")
    assert engine._compiled_if_installed.__wrapped__() is Threads
