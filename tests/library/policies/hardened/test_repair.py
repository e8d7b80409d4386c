"""The projection, and the correction that carries it into the merge."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn

from fedwarden import LocalGuard, Update, admin
from fedwarden.errors import RequestReusedError, UnavailableError
from fedwarden.layout import Layout
from fedwarden.measure.meter import Meter
from fedwarden.policies import Hardened
from fedwarden.policies.hardened.repair import project, reliability
from fedwarden.review.submissions import Submissions
from fedwarden.tasks import spool
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.group_gradients import GroupGradients
from fedwarden.tasks.objectives import objective_of
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import as_arrays
from support.hardened import codes, hardened
from support.tasks import KINDS, case

ONLY_REPAIR = ["backwards", "lopsided", "copied", "outsized", "opposed", "harmful", "backdoor"]


def problem(seed):
    """Up to 12 directions of very different norms, and five updates."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(1, 13)
    directions = rng.normal(size=(groups, 20)) + rng.normal(size=20)
    return directions * 10.0 ** rng.uniform(-4, 4, (groups, 1)), rng.normal(size=(5, 20))


@pytest.mark.parametrize("seed", range(20))
def test_the_projection_meets_the_kkt_conditions(seed):
    directions, updates = problem(seed)
    steps, norms = project(directions @ directions.T, updates @ directions.T), _norms(directions)
    slack = (updates + steps @ directions) @ directions.T / norms
    assert (steps >= 0).all()
    assert (slack > -1e-4).all()
    assert np.abs(steps * norms * slack).max() < 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_a_generic_solver_finds_the_same_nearest_harmless_update(seed):
    directions, updates = problem(seed)
    units = directions / _norms(directions)[:, None]
    ours = updates + project(directions @ directions.T, updates @ directions.T) @ directions
    for update, found in zip(updates, ours, strict=True):
        solved = minimize(
            lambda v, u=update: np.square(v - u).sum(),
            update,
            constraints={"type": "ineq", "fun": lambda v: units @ v},
            tol=1e-10,
        )
        assert found == pytest.approx(solved.x, abs=1e-3)


def test_directions_that_repeat_or_vanish_leave_the_projection_defined():
    directions, update = np.array([[1.0, 0], [2, 0], [0, 0]]), np.array([[-3.0, 4]])
    steps = project(directions @ directions.T, update @ directions.T)
    assert (update + steps @ directions)[0] == pytest.approx([0, 4], abs=1e-4)
    assert steps[0, 2] == 0


@pytest.mark.parametrize(
    ("second", "share"), [([1, 0], 1), ([0, 1], 0), ([1, 1], 0.8), ([-2, 1], 0)]
)
def test_a_repair_counts_as_far_as_the_halves_of_the_clean_set_agree(second, share):
    halves = np.array([[1.0, 0], second])
    assert reliability(halves @ halves.T, np.full((1, 2), 0.5)) == pytest.approx([share])


def _norms(rows):
    return np.linalg.norm(rows, axis=1)


def flat(tensors):
    return np.concatenate([np.ravel(tensors[name]).astype(float) for name in sorted(tensors)])


class Scene:
    """Six sites that step down the clean loss, with noise. Sites "0" and "1" step up it."""

    def __init__(self, model, x, y, loss="cross-entropy", frozen=()):
        self.task, self.loss = (model, (x, y)), loss
        self.base = {name: one.copy() for name, one in as_arrays(model.state_dict()).items()}
        self.clean = CleanSet(Runner(model), Samples.of((x, y), "clean set"), objective_of(loss))
        self.probes = GroupGradients(self.clean, self.base, sorted(self.base), False)
        sizes = np.array([len(half) for half in self.probes.grouping.halves])
        descent, rng = self.probes.combine((sizes / sizes.sum()).tolist()), np.random.default_rng(0)
        scale, self.updates = 0.01 / np.linalg.norm(flat(descent)), []
        for k in range(6):
            steps = {
                name: (scale * one * (1 if k > 1 else -1) * (1 + 0.3 * rng.normal(size=one.shape)))
                * (name not in frozen)
                for name, one in descent.items()
            }
            sent = {
                name: np.asarray(one + steps[name], one.dtype) for name, one in self.base.items()
            }
            self.updates.append(Update(str(k), sent, 100 + 10 * k))

    def guard(self, without=ONLY_REPAIR, **options):
        policy = Hardened(key="test", without=without)
        return LocalGuard(*self.task, loss=self.loss, policy=policy, **options)

    def review(self, guard=None, **options):
        return (guard or self.guard()).review(self.base, self.updates, **options)

    @property
    def steps(self):
        return np.array([flat(one.weights) - flat(self.base) for one in self.updates])


@pytest.mark.parametrize("kind", KINDS)
def test_the_correction_is_the_sum_of_the_repairs_and_a_verdict_gives_its_share(kind):
    scene = Scene(*case(kind, 240))
    review, grouping = scene.review(), scene.probes.grouping
    halves = np.array([flat(one) for one in scene.probes.directions])
    sizes = np.array([len(half) for half in grouping.halves])
    pooling = sizes * (np.repeat(grouping.groups, 2) == np.unique(grouping.groups)[:, None])
    pooling = pooling / pooling.sum(axis=1, keepdims=True)
    groups, repairs = pooling @ halves, np.zeros_like(scene.steps)
    for row in range(2):
        (steps,) = project(groups @ groups.T, scene.steps[[row]] @ groups.T) @ pooling
        first, second = (2 * steps[half::2] @ halves[half::2] for half in (0, 1))
        repair = (first + second) / 2
        repairs[row] = repair * np.clip(first @ second / (repair @ repair), 0, 1)

    verdicts = list(review.verdicts.values())
    parts = np.array([one.weight * one.scale for one in verdicts])
    assert parts == pytest.approx(np.arange(100, 160, 10) / 750)
    correction = {name: 0 * one for name, one in scene.base.items()} | review.correction
    assert flat(correction) == pytest.approx(parts @ repairs, abs=1e-5)
    assert flat(review.weights) - flat(scene.base) == pytest.approx(
        parts @ (scene.steps + repairs), abs=1e-5
    )
    shares = np.minimum(1, _norms(repairs) / _norms(scene.steps))
    assert [one.repaired for one in verdicts] == pytest.approx(shares, abs=5e-3)
    assert min(shares[:2]) > 0.5
    assert [codes(one) for one in verdicts] == [["repaired"]] * 2 + [[]] * 4
    assert len({one.reputation for one in verdicts}) == 1


def test_a_verdict_names_the_classes_that_were_harmed_most():
    scene = Scene(*case("classes", 240))
    verdict = scene.review(scene.guard(classes=["cat", "dog", "eel"])).verdicts["0"]
    worst, second, _ = np.argsort(verdict.evidence["class_gains"])
    names = [f"class {k} ({name!r})" for k, name in enumerate(["cat", "dog", "eel"])]
    assert verdict.reasons[0].message.startswith(
        f"{verdict.repaired:.0%} of this update conflicted with the clean set, most on "
        f"{names[worst]} and {names[second]}, and was removed."
    )


def test_a_round_that_does_no_harm_has_no_correction():
    scene = Scene(*case("classes"))
    review = scene.guard().review(scene.base, scene.updates[2:])
    assert (review.correction, review.coefficients) == (None, ())


def test_repair_can_be_switched_off():
    scene = Scene(*case("classes"))
    review = scene.review(scene.guard([*ONLY_REPAIR, "repair"]))
    assert review.correction is None
    assert not any(one.repaired for one in review.verdicts.values())


def test_a_new_guard_answers_a_retry_with_the_same_correction(tmp_path):
    scene, reviews = Scene(*case("classes")), []
    for _ in range(2):
        with scene.guard(store=tmp_path / "store.sqlite") as guard:
            reviews.append(scene.review(guard, request_id="once"))
            (entry,) = guard.store.history("default")
    first, again = reviews
    assert flat(first.correction).any()
    assert np.array_equal(flat(again.correction), flat(first.correction))
    assert np.array_equal(flat(again.weights), flat(first.weights))
    assert (entry.event.coefficients, entry.event.correction) == (first.coefficients, None)


@pytest.mark.parametrize("clean", [None, case("classes", 12)[1:3]], ids=["none", "smaller"])
def test_a_retry_is_refused_with_a_clean_set_that_has_other_groups(clean):
    scene = Scene(*case("classes"))
    scene.review(guard := scene.guard(), request_id="once")
    other = LocalGuard(scene.task[0], clean, store=guard.store)
    with pytest.raises(RequestReusedError, match="made with another clean set"):
        scene.review(other, request_id="once")


def two_layers(width=8):
    _, x, y, _ = case("classes", 240)
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3)), x, y


def test_a_frozen_tensor_is_never_corrected_even_if_a_minority_moves_it():
    scene = Scene(*two_layers(), frozen=("0.weight", "0.bias"))
    for update in scene.updates[:2]:
        update.weights["0.bias"][0] += 1e-3
    review = scene.review()
    assert sorted(review.correction) == ["2.bias", "2.weight"]
    assert np.array_equal(review.weights["0.weight"], scene.base["0.weight"])


def test_observing_records_the_repairs_and_makes_none():
    scene = Scene(*case("classes"))
    review = scene.review(scene.guard(observe_only=True))
    assert review.verdicts["0"].repaired > 0.5
    assert (review.correction, review.coefficients) == (None, ())
    assert np.array_equal(
        flat(review.weights), flat(scene.review(LocalGuard(policy="none")).weights)
    )


def test_an_update_that_is_vouched_for_is_not_repaired():
    scene = Scene(*case("classes"))
    guard = scene.guard([])
    for name in "01":
        admin.vouch(guard.store, "default", name, operator="a", reason="b")
    review = scene.review(guard)
    assert review.correction is None
    assert (codes(review.verdicts["0"]), review.verdicts["0"].repaired) == (["vouched"], 0)


def test_an_update_that_is_left_out_is_not_repaired():
    scene = Scene(*case("classes"))
    for update in scene.updates[:2]:
        update.weights["weight"][:] += 100 * (update.weights["weight"] - scene.base["weight"])
    review = scene.review(hardened(*scene.task))
    assert [one.accepted for one in review.verdicts.values()] == [False] * 2 + [True] * 4
    assert review.correction is None


@pytest.mark.parametrize("held", [1, 1200])
def test_directions_too_large_for_memory_give_the_same_review_in_as_many_passes(monkeypatch, held):
    scene, passes = Scene(*two_layers()), []
    scene.task[0].register_forward_hook(lambda *_: passes.append(None))
    whole, count = scene.review(), len(passes)
    monkeypatch.setattr(spool, "MEMORY_BYTES", held)
    assert not replace(scene.probes).directions[-1]["0.weight"].flags.writeable
    passes.clear()
    mapped = scene.review()
    assert len(passes) == count
    assert flat(mapped.correction).tolist() == flat(whole.correction).tolist()
    assert mapped.verdicts == whole.verdicts


def test_a_spool_folder_that_cannot_be_written_is_named_and_nothing_is_recorded(
    monkeypatch, tmp_path
):
    scene = Scene(*two_layers())
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    guard = scene.guard(spool_dir=tmp_path / "spool")
    with pytest.raises(UnavailableError, match=r"cannot be written to .*spool: No such file"):
        scene.review(guard)
    (tmp_path / "spool").mkdir()
    assert (scene.review(guard).round, list((tmp_path / "spool").iterdir())) == (1, [])


def test_a_large_models_sketched_gram_matrix_is_close_to_the_exact_one():
    torch.manual_seed(0)
    scene = Scene(*two_layers(20_000))
    exact = np.array([flat(one) for one in scene.probes.directions])
    assert exact.shape[1] > 2 * 65_521
    deltas = Submissions.of(scene.base, Layout.of(scene.base), scene.updates).deltas
    gains, _, _ = Meter(deltas, scene.probes).probed(calibrated=False, triggers=())
    norms = _norms(exact)
    assert 0 < np.abs((gains.gram - exact @ exact.T) / np.outer(norms, norms)).max() < 0.03
    assert gains.products == pytest.approx(scene.steps @ exact.T, abs=1e-4)
