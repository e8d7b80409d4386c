"""A round too large for its Gram matrix gets the verdicts that the whole matrix would give."""

import tracemalloc

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.measure import copies, panel
from fedwarden.numerics import deltas
from fedwarden.policies import Policy

SITES, SIZE = 200, 40_000
HARDENED = Policy.of("hardened", key="k")
EXACT = Policy.of("hardened", key="k", without=["opposed"])


def rounds(density):
    """Sites 0-19 send one vector, 20-39 near copies of 40, 50-149 copy in pairs, 150-159 oppose."""
    rng = np.random.default_rng(0)
    common, habits = rng.normal(size=SIZE), rng.normal(size=(SITES, SIZE))
    moving = rng.random(SIZE) < density
    for _ in range(2):
        steps = 1.5 * common + habits + 0.3 * rng.normal(size=habits.shape)
        steps[:20] = steps[0]
        steps[20:40] = steps[40] + 0.05 * rng.normal(size=(20, SIZE))
        steps[50:150:2] = 2 * steps[51:150:2]
        steps[150:160] *= -1
        steps[160:163] = 0
        yield [Update(f"{k:03}", {"w": (s * moving).astype("f4")}) for k, s in enumerate(steps)]


def verdicts(policy, density):
    with LocalGuard(policy=policy) as guard:
        base = {"w": np.zeros(SIZE, "f4")}
        return [list(guard.judge(base, sent).verdicts.values()) for sent in rounds(density)]


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


def both_ways(monkeypatch, policy, density):
    """Each round's verdicts, from a panel and from the whole matrix."""
    large = verdicts(policy, density)
    for module in deltas, copies, panel:
        monkeypatch.setattr(module, "BAND", SITES)
    return list(zip(large, verdicts(policy, density), strict=True))


@pytest.mark.parametrize(("policy", "density"), [(EXACT, 1), (EXACT, 0.005), ("triguard", 1)])
def test_the_verdicts_are_those_of_the_gram_matrix(monkeypatch, policy, density):
    found = both_ways(monkeypatch, policy, density)
    for ours, exact in found:
        assert list(map(codes, ours)) == list(map(codes, exact))
        assert [v.weight for v in ours] == pytest.approx([v.weight for v in exact], rel=1e-4)
    if policy != "triguard":
        first = found[0][0]
        assert all("shared" in codes(verdict) for verdict in first[:41] + first[50:150])


@pytest.mark.parametrize("density", [1, 0.005])
def test_a_panel_finds_the_same_opponents_as_all_peers_do(monkeypatch, density):
    for ours, exact in both_ways(monkeypatch, HARDENED, density):
        assert list(map(codes, ours)) == list(map(codes, exact))
        assert [v.weight for v in ours] == pytest.approx([v.weight for v in exact], abs=1e-3)
        assert [k for k, v in enumerate(ours) if "downweighted" in codes(v)] == [*range(150, 160)]
    assert max(v.weight for v in ours[150:160]) < 0.02 * ours[-1].weight


def test_memory_grows_with_the_updates_and_not_with_their_square():
    def peak(count):
        steps = np.random.default_rng(0).normal(size=(count, 64)).astype("f4")
        updates = [Update(str(k), {"w": step}) for k, step in enumerate(steps)]
        tracemalloc.start()
        LocalGuard().review({"w": np.zeros(64, "f4")}, updates)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(2400) < 4.5 * peak(600)
