"""The policy's options, its key, and the state that it stores."""

from dataclasses import replace
from pathlib import Path

import pytest

from fedwarden import InputError, LocalGuard, Mode, Standing
from fedwarden.admin import import_federation
from fedwarden.errors import FormatError
from fedwarden.policies import Hardened, Policy
from fedwarden.stores.records import Change
from support.hardened import axes, flipped, hardened, rejected
from support.regression import Regression

FIXTURE = Path(__file__).parents[3] / "fixtures/export-1.json"


def key_of(guard):
    return guard.store.read("default", []).federation.memory["key"]


def test_it_is_the_default_and_says_when_it_has_no_clean_set():
    review = LocalGuard().review(*axes(1, 1, 1))
    assert (review.policy, review.mode, review.warnings) == ("hardened", Mode.UPDATES_ONLY, ())
    assert review.weights["w"] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"clip": 0.5}, "clip must be"),
        ({"false_exclusion_rate": 0}, "false_exclusion_rate must be"),
        ({"key": 7}, "key must be text"),
        ({"strikes": 3}, "no option 'strikes'"),
        ({"first_wait": 100}, "longest_wait must be"),
        ({"without": "copied"}, "without takes a list"),
        ({"without": ["cosine"]}, "without takes a list"),
        ({"attackers": 2}, "no option 'attackers'"),
    ],
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises(InputError, match=named):
        Policy.of("hardened", **options)


def test_the_key_is_random_and_stays_unless_a_simulation_gives_one():
    guards = [LocalGuard(), LocalGuard(), hardened(), hardened()]
    for guard in guards:
        guard.review(*axes(1, 1, 1))
    keys = list(map(key_of, guards))
    assert (keys[0] != keys[1], keys[2] == keys[3]) == (True, True)
    guards[0].review(*axes(1, 1, 1))
    assert key_of(guards[0]) == keys[0]
    assert "hidden" not in repr(Hardened(key="hidden"))


def test_a_state_that_has_no_key_carries_on_under_a_new_key():
    # The fixture is six rounds of this federation, in which "a" flipped its sign.
    rerun = Regression(hardened(), "abcde")
    rerun.play(6, a=flipped("a"))
    rerun.guard = hardened()
    import_federation(rerun.guard.store, "default", FIXTURE.read_text(encoding="utf-8"))
    guessable = rerun.guard.store.read("default", []).federation.memory["secret"]
    reviews = rerun.play(5, a=flipped("a"))
    assert reviews[0].round == 7
    assert min(reviews[0].verdicts[name].evidence["pull"][0] for name in "bcde") > 2
    assert key_of(rerun.guard) != guessable
    assert rejected(reviews) == {"a"}
    assert rerun.guard.standings(["a"]) == {"a": Standing.EXCLUDED}


def test_newer_notes_are_refused_by_name():
    guard = hardened()
    guard.review(*axes(1, 1, 1))
    state = guard.store.read("default", []).federation
    guard.store.commit("default", Change(1, replace(state, revision=2, memory_version=99)))
    with pytest.raises(FormatError, match="'hardened' has format version 99"):
        guard.review(*axes(1, 1, 1))
