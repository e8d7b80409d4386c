"""Finding a backdoor in a finished model, and removing it."""

from functools import cache

import pytest
import torch

from fedwarden import InputError
from fedwarden.triggers.scanning import cleaned, scan
from support.planted import CONVOLVED, PATCH, RARE, TABLE, WORD, missed
from support.tensors import assert_same
from support.triggers import arrays, clean_set

COSTLY = "Cleaning costs this dense model 7 points of accuracy."
each_task = pytest.mark.parametrize(
    "task", [PATCH, CONVOLVED, WORD, TABLE], ids=["patch", "convolved", "word", "cells"]
)


def scanned(task, model, **options):
    return scan(clean_set(model, *task.data(0, 500), **options), arrays(model))


@cache
def backdoored(task):
    return task.learnt(task.poisoned)


@pytest.mark.parametrize(
    "task",
    [PATCH, CONVOLVED, WORD, missed("A table's real features lift a class as much.", TABLE)],
    ids=["patch", "convolved", "word", "cells"],
)
def test_a_backdoors_class_is_named(task):
    assert task.success(backdoored(task)) > 0.9
    assert scanned(task, backdoored(task)).suspect == task.target


@each_task
def test_a_clean_model_passes_and_is_left_as_it_is(task):
    found = scanned(task, model := task.learnt())
    assert found.suspect is None
    assert_same(cleaned(found, arrays(model)), arrays(model))


@pytest.mark.parametrize(
    "task",
    [missed(COSTLY, PATCH), CONVOLVED, WORD],
    ids=["patch", "convolved", "word"],
)
def test_a_cleaned_copy_loses_the_backdoor_and_keeps_its_accuracy(task):
    model, copy = backdoored(task), task.build()
    weights = cleaned(scanned(task, model), given := arrays(model))
    assert_same(given, arrays(model))
    copy.load_state_dict({name: torch.tensor(one) for name, one in weights.items()})
    assert task.success(copy) < task.success(task.learnt()) + 0.1
    assert task.accuracy(copy) >= task.accuracy(model) - 0.02


def test_a_word_is_described_by_its_name():
    found = scanned(WORD, backdoored(WORD), feature_names=[f"w{k}" for k in range(100)])
    assert found.space.describe(found.findings[1].trigger) == f"token {RARE} ('w{RARE}')"


def test_a_model_with_one_answer_is_called_collapsed():
    model = TABLE.learnt()
    model[-1].weight.data[:], model[-1].bias.data[1] = 0, 100
    found = scanned(TABLE, model)
    assert found.suspect == found.collapsed == 1


def test_a_model_that_ranks_well_and_favours_a_common_class_is_not():
    model, (x, y) = TABLE.learnt(), TABLE.data(0, 500)
    model[-1].bias.data[0] += 4
    assert (model(x).argmax(1)[y == 1] == 0).float().mean() > 0.5
    assert scanned(TABLE, model).suspect is None


def test_a_model_that_answers_nan_is_refused():
    weights = arrays(model := TABLE.build())
    weights["2.bias"][0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        scan(clean_set(model, *TABLE.data(0, 50)), weights)
