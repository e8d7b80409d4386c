"""Every pass against plain float64 arithmetic, however its jobs are cut and wherever they run."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fedwarden import LocalGuard, Update
from fedwarden.layout import Layout
from fedwarden.numerics.average import Average
from fedwarden.numerics.compiled import Compiled
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import BAND, SLICE_WIDTH
from fedwarden.numerics.measurable import Sums
from fedwarden.numerics.merging import WeightedSum
from fedwarden.policies import Policy
from fedwarden.rules import RULES
from fedwarden.tensors import BFLOAT16
from support.stored import InFiles, Pickling

EXECUTORS = [Threads(1), Threads(3, job_bytes=1), Pickling(1 << 16), Compiled(2)]


def round_of(n, seed=0, long=2 * SLICE_WIDTH + 77):
    rng = np.random.default_rng(seed)
    base = {
        "long": rng.normal(size=long).astype("f4"),
        "turned": rng.normal(size=(7, 5)).astype("f4").T,
        "strided": rng.normal(size=10).astype("f4")[::2],
        "double": rng.normal(size=1500),
        "half": rng.normal(size=3).astype(BFLOAT16),
        "one": np.array(0.5, "f4"),
        "none": np.zeros((0, 2), "f4"),
        "bn.running_var": np.ones(4, "f4"),
        "steps": np.arange(3),
    }

    def moved(array):
        spread = 3 if array.dtype.kind == "i" else 0.05
        return np.asarray(array + spread * rng.normal(size=array.shape)).astype(array.dtype)

    return base, [{name: moved(array) for name, array in base.items()} for _ in range(n)]


def flat(weights, names):
    return np.concatenate([weights[name].astype(float).reshape(-1) for name in names])


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("n", "long"), [(1, 5), (5, 2 * SLICE_WIDTH + 77), (32, 1100), (BAND + 3, 2500), (600, 9)]
)
def test_each_pass_gives_what_the_whole_matrix_gives(executor, n, long):
    base, members = round_of(n, long=long)
    layout, rng = Layout.of(base), np.random.default_rng(n)
    deltas, names = Deltas(base, members, layout, executor=executor), layout.parameters
    matrix = np.array([flat(member, names) - flat(base, names) for member in members])
    close = {"rtol": 1e-5, "atol": 1e-5 * (matrix**2).sum(axis=1).max()}

    surveyed = deltas.surveyed(with_gram=True)
    assert (deltas.stats.gram, surveyed.stats.gram is None) == (None, n > BAND)
    np.testing.assert_allclose(surveyed.gram, matrix @ matrix.T, **close)
    np.testing.assert_allclose(deltas.norms(names), np.linalg.norm(matrix, axis=1), rtol=1e-5)
    np.testing.assert_allclose(deltas.gram, matrix @ matrix.T, **close)
    np.testing.assert_allclose(deltas.take(range(n)).gram, matrix @ matrix.T, **close)

    vector = {name: rng.normal(size=base[name].size).astype("f4") for name in names}
    part = {name: values * (name == "long") for name, values in vector.items()}
    products = matrix @ np.array([flat(part, names), flat(vector, names)]).T
    found = deltas.dots([[vector], [{"long": vector["long"]}]])
    np.testing.assert_allclose(np.hstack(found[::-1]), products, **close)
    np.testing.assert_array_equal(found[0], deltas.dot([vector]))

    places = {"double": np.array([0, 1023, 1024]), "long": np.array([1, long - 1])}
    sampled = [np.concatenate([one[k][at] for k, at in places.items()]) for one in members]
    np.testing.assert_array_equal(deltas.sample(places), sampled)

    terms = {"long": np.array([long - 1, 1, 1]), "double": np.array([1024])}
    sums = Sums(terms, np.array([1, 2, -3, 4.0]), np.array([0, 2, 0, 2]), 3)
    folded = [sums.fold(sums.values(one) - sums.values(base)) for one in members]
    for each in deltas, deltas.surveyed(sums=sums):
        np.testing.assert_array_equal(each.sums(sums), folded)

    weights = rng.dirichlet(np.ones(n))
    averaged = replace(deltas, average=Average()).surveyed(weights)
    for wanted in weights, weights * np.resize([2, 1, 2], n), weights * (np.arange(n) > 0):
        found = flat(averaged.weighted_sum(names, wanted), names)
        np.testing.assert_allclose(found, wanted @ matrix, atol=1e-6)
    some, known_stats = range(n - 1, -1, -2), deltas.take(range(n))
    np.testing.assert_allclose(
        known_stats.products(some, [0]), matrix[some] @ matrix[:1].T, **close
    )
    np.testing.assert_allclose(
        known_stats.dot_with_mix(weights), matrix @ (weights @ matrix), **close
    )
    for reduce in (WeightedSum(weights), WeightedSum(weights).__call__):
        merged = deltas.step(names, reduce)
        for name in set(names) - {"half"}:
            expected = weights @ np.array([flat(member, [name]) for member in members])
            np.testing.assert_allclose(flat(merged, [name]), expected, atol=1e-6)

    ordered = np.sort([member["steps"] for member in members], axis=0)
    assert deltas.lower_medians(["steps"])["steps"].tolist() == ordered[(n - 1) // 2].tolist()


def test_the_mix_of_no_update_is_the_global_model():
    base, _ = round_of(0)
    deltas = Deltas(base, [], Layout.of(base))
    assert deltas.gram.shape == deltas.surveyed(with_gram=True).gram.shape == (0, 0)
    assert flat(deltas.mix(np.zeros(0)), base).tolist() == flat(base, base).tolist()


@pytest.mark.parametrize("rule", RULES)
def test_threads_storage_and_pickling_change_no_bit_of_a_review(rule, tmp_path):
    base, members = round_of(5)
    stored = [InFiles(tmp_path / str(k), member) for k, member in enumerate(members)]

    def review(weights, executor):
        updates = [Update(str(k), one, k + 1) for k, one in enumerate(weights)]
        with LocalGuard(policy=Policy.of("hardened", key="k"), executor=executor) as guard:
            return guard.review(base, updates, rule=rule)

    first = review(members, Threads(1, 1 << 20))
    for other in review(members, Threads(3, 1 << 20)), review(stored, Pickling(1 << 20)):
        assert other.verdicts == first.verdicts
        for name, values in first.weights.items():
            assert other.weights[name].tobytes() == values.tobytes()


def test_the_kernels_give_the_same_verdicts_and_a_bad_update_spoils_no_other():
    base, members = round_of(9)
    members[1]["long"][SLICE_WIDTH + 5], members[6]["long"][-1] = np.nan, np.inf
    members[2]["long"][0] = 3e38
    members[3] = {name: array.copy() for name, array in members[4].items()}
    members[3]["long"].flags.writeable = False
    updates = [Update(str(k), one, k + 1) for k, one in enumerate(members)]
    plain, compiled = (
        LocalGuard(policy=Policy.of("hardened", key="k"), executor=executor).review(base, updates)
        for executor in (Threads(), Compiled())
    )
    assert [name for name, one in compiled.verdicts.items() if not one.accepted] == ["1", "2", "6"]
    for name, verdict in plain.verdicts.items():
        assert compiled.verdicts[name].reasons == verdict.reasons
        assert compiled.verdicts[name].weight == pytest.approx(verdict.weight)
    np.testing.assert_allclose(compiled.weights["long"], plain.weights["long"], 2e-7, 3e-8)


@pytest.mark.parametrize("in_kernel", [True, False])
@pytest.mark.parametrize("n", [1, 5, 35])
def test_the_kernel_gives_the_hashes_that_are_stored(n, in_kernel, monkeypatch):
    if not in_kernel:
        monkeypatch.setattr("fedwarden.numerics.compiled._XXH3", None)
    base, members = round_of(n)
    plain, compiled = (
        Deltas(base, members, Layout.of(base), executor=one).stats
        for one in (Threads(), Compiled())
    )
    assert (compiled.base_hash, *compiled.hashes) == (plain.base_hash, *plain.hashes)


@pytest.mark.parametrize("count", [2, 5])
def test_threads_do_each_job_once_and_answer_in_order_whoever_is_slow(count):
    pauses, done = np.random.default_rng(count).exponential(1e-3, 60), []

    def work(job):
        time.sleep(pauses[job])
        done.append((job, threading.current_thread()))
        return job

    assert list(Threads(count).map(work, range(60))) == list(range(60))
    assert sorted(job for job, _ in done) == list(range(60))
    assert len({thread for _, thread in done}) <= count


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("n", [1, 6, BAND + 3])
def test_no_value_of_a_new_buffer_reaches_the_model(executor, n, monkeypatch):
    base, members = round_of(n, long=SLICE_WIDTH + 9)
    members[-1]["long"] = base["long"] + 8 * (members[-1]["long"] - base["long"])
    updates, empty = [Update(str(k), one) for k, one in enumerate(members)], np.empty

    def merged():
        guard = LocalGuard(policy=Policy.of("hardened", key="k"), executor=executor)
        return flat(guard.review(base, updates).weights, base)

    def dirty(*args, **kwargs):
        (array := empty(*args, **kwargs)).fill(77)
        return array

    expected = merged()
    monkeypatch.setattr(np, "empty", dirty)
    np.testing.assert_array_equal(merged(), expected)


def test_blas_has_one_thread_until_the_last_of_overlapping_passes_ends():
    def counts(_=None):
        found = threadpool_info()
        return {one["num_threads"] for one in found if "numpy" in one["filepath"]}

    with threadpool_limits(2, "blas"):
        first, second = (Threads(1).map(counts, range(2)) for _ in range(2))
        assert [next(first), next(second), *first, *second] == [{1}] * 4
        assert counts() == {2}


def test_a_stored_update_is_read_once_to_judge_it_and_merge_it(tmp_path):
    base, members = round_of(3)
    stored = [InFiles(tmp_path / str(k), member) for k, member in enumerate(members)]
    updates = [Update(str(k), one) for k, one in enumerate(stored)]
    with LocalGuard(policy="none", executor=Threads(job_bytes=1 << 18)) as guard:
        guard.review(base, updates, request_id="r")
    once, median = sum(array.nbytes for array in base.values()), base["steps"].nbytes
    assert sum(stored[0].reads()) == once + median
    assert max(stored[0].reads()) <= 4 * SLICE_WIDTH


@pytest.mark.parametrize(("count", "most"), [(3, 0.001), (60, 0.5)])
def test_a_sample_reads_little_of_a_stored_update_in_jobs_of_bounded_size(count, most, tmp_path):
    base, members = round_of(2, long=1 << 20)
    stored = [InFiles(tmp_path / str(k), member) for k, member in enumerate(members)]
    places = np.sort(np.random.default_rng(0).choice(1 << 20, count, replace=False))
    deltas = Deltas(base, stored, Layout.of(base), executor=Threads(job_bytes=1 << 18))
    sampled = deltas.sample({"long": places})
    np.testing.assert_array_equal(sampled, [member["long"][places] for member in members])
    assert sum(stored[0].reads()) < most * base["long"].nbytes
    assert len(stored[0].reads()) > count * (1 << 13) // (1 << 17)


def test_threads_draw_only_a_few_jobs_ahead_and_pass_an_error_on():
    drawn = []
    results = Threads(2).map(lambda k: 1 / (k - 50), (drawn.append(k) or k for k in range(1000)))
    assert next(results) == -1 / 50
    assert len(drawn) <= 5
    with pytest.raises(ZeroDivisionError):
        list(results)
