"""Who is selected and when a round closes, with the clock in the test's hand."""

from collections import Counter
from dataclasses import replace

import pytest

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden.verdicts import Standing
from fedwarden_aggregator.presence import Presence
from fedwarden_aggregator.rounds import OpenRound, RoundRules
from fedwarden_aggregator.settings import AggregatorSettings

SCHEDULE = RoundRules(
    clients_per_round=3, quorum=2, min_clients=3, deadline_seconds=10, seed=0, max_updates=100
)
ACTIVE = dict.fromkeys("abcdef", Standing.ACTIVE)


def round_of(selected, received=""):
    current = OpenRound(SCHEDULE, 1, "id", selected, now=0)
    for name in received:
        current.receive(name)
    return current


def test_selection_is_even_seeded_and_blind_to_the_order_of_joining():
    selections = [SCHEDULE.select(number, ACTIVE) for number in range(1000)]
    assert selections == [SCHEDULE.select(n, dict(reversed(ACTIVE.items()))) for n in range(1000)]
    assert selections != [replace(SCHEDULE, seed=1).select(n, ACTIVE) for n in range(1000)]
    counts = Counter(name for selected in selections for name in selected)
    assert all(440 < counts[name] < 560 for name in ACTIVE)


def test_probationers_train_in_addition_and_the_excluded_do_not():
    others = {"p": Standing.PROBATION, "x": Standing.EXCLUDED, "z": Standing.BANNED}
    assert SCHEDULE.select(1, ACTIVE | others) == [*SCHEDULE.select(1, ACTIVE), "p"]
    assert "p" not in replace(SCHEDULE, max_updates=3).select(1, ACTIVE | others)


@pytest.mark.parametrize(
    ("received", "now", "closes"),
    [("abc", 1, True), ("ab", 9, False), ("ab", 10, True), ("a", 1000, False)],
)
def test_a_round_closes_when_all_have_sent_or_on_quorum_at_the_deadline(received, now, closes):
    assert round_of("abc", received).may_close(now) is closes


def test_a_probationers_update_makes_no_quorum():
    current = round_of("ap", received="ap")
    current.observe({"p": Standing.PROBATION})
    assert not current.may_close(1000)
    assert len(current.substitutes(ACTIVE, 1)) == 1


def test_a_round_stops_waiting_for_a_banned_worker_and_a_pardon_brings_it_back():
    current = round_of("abc", received="ab")
    current.observe({"c": Standing.BANNED})
    assert current.may_close(1)
    assert current.observe({"c": Standing.ACTIVE})
    assert not current.may_close(1)


def test_substitutes_come_once_in_each_deadlines_length():
    current = round_of("abc", received="a")
    assert current.substitutes(ACTIVE, 9) == []
    (substitute,) = current.substitutes(ACTIVE, 10)
    assert substitute in "def"
    current.invite([substitute], 10)
    assert (current.shortfall(19), current.shortfall(20)) == (0, 1)


@pytest.mark.parametrize(
    ("standing", "present", "now", "lost"),
    [
        ("active", "", 9, False),
        ("active", "b", 10, False),
        ("active", "a", 10, True),
        ("probation", "ab", 1, True),
        ("banned", "ab", 1, True),
    ],
)
def test_the_quorum_is_lost_with_a_standing_or_a_worker_both_overdue_and_absent(
    standing, present, now, lost
):
    current = round_of("ab", received="a")
    current.observe({"b": Standing(standing)})
    advice = current.quorum_problem(present, now)
    assert ("quorum of 2" in advice, "deadline_seconds" in advice) == (lost, lost and now == 10)


def test_too_few_workers_for_the_first_round_are_a_problem_after_a_deadline():
    advice = [SCHEDULE.start_problem(*case) for case in ((2, 9), (3, 10), (2, 10))]
    assert ["min_clients" in each for each in advice] == [False, False, True]


def test_a_silent_worker_is_absent_until_it_calls_again():
    clients = Presence("ab", absent_after=60, now=0)
    clients.mark_seen("b", 30)
    assert (clients.expected(59), clients.expected(60)) == (["a", "b"], ["b"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "mean"}, "trimmed-mean"),
        ({"rule": "krum", "rule_options": {"atackers": 1}}, "atackers"),
        ({"clients_per_round": 2}, r"clients_per_round \(2\) must be from quorum \(3\)"),
        ({"clients_per_round": 9, "limits": {"max_updates": 8}}, r"limits.max_updates \(8\)"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(settings, message):
    with pytest.raises(InputError, match=message):
        load_settings(AggregatorSettings, "aggregator", **settings)
