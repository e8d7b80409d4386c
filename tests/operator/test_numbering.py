"""Round numbers after rollbacks and new runs, against a model that simply keeps the rounds."""

import random
from dataclasses import replace

import pytest

from fedwarden.stores.numbering import Fate, Numbering, restart_after
from fedwarden.wire.progress import Phase, Status
from fedwarden.wire.request_ids import new_request_id
from support.records import review_entry


def ruling(review, number, run="run"):
    return replace(review_entry(review).event, request_id=new_request_id(run, number, 20))


@pytest.mark.parametrize("seed", range(30))
def test_a_review_has_its_workers_round_and_stands_until_that_round_is_run_again(seed):
    rng, numbering, run = random.Random(seed), Numbering(), 0
    standing, numbers, fates = [], {}, {}
    for review in range(1, 61):
        if (roll := rng.random()) < 0.15:
            kept = rng.randint(0, len(standing))
            fates |= dict.fromkeys(standing[kept:], Fate.UNDONE)
            del standing[kept:]
        elif roll < 0.18:
            fates |= dict.fromkeys(standing, Fate.EARLIER_RUN)
            standing, run = [], run + 1
        standing.append(review)
        numbers[review], fates[review] = len(standing), Fate.STANDS
        numbering.add(ruling(review, len(standing), f"run{run}"))
    assert {each: numbering.number(each) for each in numbers} == numbers
    assert {each: numbering.fate(each) for each in fates} == fates
    assert numbering.number(63) == len(standing) + 3
    stretches = list(numbering.stretches(5, 55))
    assert [review for each in stretches for review in each] == list(range(5, 56))
    assert all(len({(r - numbers[r], fates[r]) for r in each}) == 1 for each in stretches)


@pytest.mark.parametrize(
    ("phase", "finished", "name"),
    [(Phase.REVIEWING, 6, "7"), (Phase.WAITING, 7, "7"), (Phase.COLLECTING, 6, "7 (undone)")],
)
def test_a_round_under_review_is_not_taken_for_one_that_was_undone(phase, finished, name):
    last = ruling(7, 7)
    status = Status("default", phase, finished, 20, "", "", 3, 3, 3, 3, ())
    assert Numbering([last], restart_after(last, status)).name(7) == name
