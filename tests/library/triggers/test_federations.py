"""A patch, a word and two cells, planted by one of seven sites."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, RemoteGuard, Standing, Update, aggregate
from fedwarden.policies import Hardened
from support.detector import detector
from support.hardened import hardened
from support.planted import (
    CELLS,
    FAINT,
    PATCH,
    RARE,
    ROUNDS,
    TABLE,
    WORD,
    attacked,
    clean_images,
    missed,
)
from support.tensors import assert_same

each_task = pytest.mark.parametrize("task", [PATCH, WORD, TABLE], ids=["patch", "word", "cells"])


def local(clean=None, **options):
    return LocalGuard(
        PATCH.build(), clean or clean_images(), policy=Hardened(key="test"), **options
    )


def until_unlearning(guard):
    """The rulings up to the first that unlearns the patch."""
    run = attacked(PATCH)
    return [
        guard.judge(*one, request_id=str(number))
        for number, one in enumerate(run.rounds[: run.unlearning.round], 1)
    ]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (PATCH, ["a pattern in"]),
        (WORD, [f"token {RARE}"]),
        missed(FAINT, TABLE, [f"high column {CELLS[0]}", f"low column {CELLS[1]}"]),
    ],
    ids=["patch", "word", "cells"],
)
def test_the_trigger_is_found_and_only_its_teacher_is_named(task, words):
    run = attacked(task)
    (message,) = [one.message for one in run.found.warnings]
    assert all(one in message for one in ["taught by '0'.", f"into class {task.target}", *words])
    shown = [(k, one.evidence) for review in run.reviews for k, one in review.verdicts.items()]
    assert {name for name, evidence in shown if "backdoor_class" in evidence} == {"0"}


@pytest.mark.parametrize(
    "task",
    [
        PATCH,
        missed("The word is confirmed too late to be unlearnt.", WORD),
        missed(FAINT, TABLE),
    ],
    ids=["patch", "word", "cells"],
)
def test_the_model_ends_near_one_that_was_never_attacked(task):
    defended, honest = attacked(task).model, task.learnt()
    task.play(hardened(), honest, None, ROUNDS)
    assert task.success(defended) < task.success(honest) + 0.1
    assert task.accuracy(defended) > task.accuracy(honest) - 0.03


@each_task
def test_without_an_attack_the_search_changes_no_model(task):
    models = []
    for without in [], ["backdoor"]:
        model = task.learnt()
        task.play(hardened(model, task.data(0, 500), without=without), model, None, 12)
        models.append(model.state_dict())
    assert_same(*models)


def test_the_correction_weakens_the_trigger():
    run, model, successes = attacked(PATCH), PATCH.build(), []
    for ruling in run.unlearning, replace(run.unlearning, coefficients=(), correction=None):
        model.load_state_dict(aggregate(*run.rounds[ruling.round - 1], ruling))
        successes.append(PATCH.success(model))
    assert successes[0] < successes[1] - 0.05


def test_a_guard_that_only_observes_warns_and_unlearns_nothing():
    (*earlier, ruling), run = until_unlearning(local(observe_only=True)), attacked(PATCH)
    assert [one.code for one in earlier[run.found.round - 1].warnings] == ["backdoor_found"]
    assert (ruling.triggers, ruling.coefficients, ruling.correction) == ((), (), None)
    last = run.rounds[ruling.round - 1]
    assert_same(aggregate(*last, ruling), LocalGuard(policy="none").review(*last).weights)


def test_after_a_restart_a_retry_and_the_next_round_have_the_same_correction(tmp_path):
    run = attacked(PATCH)
    with local(store=tmp_path / "store.db") as guard:
        number = until_unlearning(guard)[-1].round
    with local(store=tmp_path / "store.db") as guard:
        for row in number - 1, number:
            ruling = guard.judge(*run.rounds[row], request_id=str(row + 1))
            assert ruling.triggers == run.reviews[row].triggers != ()
            assert_same(ruling.correction, run.reviews[row].correction)


def test_a_detector_unlearns_as_a_local_guard_does_and_so_does_its_retry():
    settings = {
        "model": "support.backdoors:dense",
        "clean_set_factory": "support.planted:clean_images",
        "policy_options": {"key": "test"},
    }
    run = attacked(PATCH)
    with (
        detector(federations={"default": settings}) as server,
        RemoteGuard(server.address) as guard,
    ):
        first = until_unlearning(guard)[-1]
        again = guard.judge(*run.rounds[first.round - 1], request_id=str(first.round))
    for ruling in first, again:
        assert ruling.triggers == run.unlearning.triggers != ()
        assert_same(ruling.correction, run.unlearning.correction)


def test_a_confirmed_trigger_outlives_a_new_clean_set():
    first, run = local(), attacked(PATCH)
    number = until_unlearning(first)[-1].round
    ruling = local(PATCH.data(5000, 300), store=first.store).judge(*run.rounds[number])
    assert ruling.triggers == run.unlearning.triggers
    assert first.standings(["0"])["0"] is not Standing.ACTIVE


def test_no_round_is_too_odd_to_judge_while_a_trigger_is_unlearnt():
    guard, run = local(), attacked(PATCH)
    base, updates = run.rounds[until_unlearning(guard)[-1].round]

    def filled(value, names):
        return [Update(k, {n: torch.full_like(w, value) for n, w in base.items()}) for k in names]

    for sent in (
        updates[1:2],
        updates[1:3],
        [*updates, *filled(np.nan, "a"), *filled(3e38, "b"), *filled(1e15, "c")],
        filled(np.nan, "de"),
        filled(1e15, "fgh"),
        [Update(name, deepcopy(base)) for name in "123"],
        updates,
    ):
        review = guard.review(base, sent)
        assert set(review.verdicts) == {one.client_id for one in sent}
        assert all(one.isfinite().all() for one in review.weights.values())
    assert all(review.verdicts[name].accepted for name in "456")


@pytest.mark.parametrize("task", [PATCH, WORD], ids=["patch", "word"])
def test_a_confirmed_trigger_ends_weaker_than_without_the_search(task):
    undefended = task.learnt()
    guard = hardened(undefended, task.data(0, 500), without=["backdoor"])
    task.play(guard, undefended, task.poisoned, ROUNDS)
    assert task.success(attacked(task).model) < task.success(undefended) - 0.1
