"""A site's ledger: its ε is a close upper bound, and nothing but its owner makes it smaller."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedwarden.errors import FormatError, InputError
from fedwarden.wire.privacy import rounded_up
from fedwarden_aggregator.state import read_journal
from fedwarden_worker import Budget, BudgetSpentError, Ledger
from fedwarden_worker.privacy.accounting import epsilon_of, noise_for
from fedwarden_worker.privacy.reporting import PrivacyReporter
from fedwarden_worker.sent_log import SentLog
from support.privacy import reference_epsilon

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCHEDULE = 0.25, 4


def spend(ledger, rounds_left=5, most=1000):
    """Charge rounds until the budget refuses one, and return how many it allowed."""
    for done in range(most):
        try:
            ledger.plan(*SCHEDULE, rounds_left)
            ledger.charge()
        except BudgetSpentError:
            return done
    return most


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    noise=st.floats(0.8, 8),
    rate=st.floats(0.01, 1),
    steps=st.integers(4, 400),
    delta=st.sampled_from([1e-3, 1e-5, 1e-8]),
)
@example(noise=1.1, rate=0.004, steps=15_000, delta=1e-5)
@example(noise=5.0, rate=0.1, steps=1, delta=1e-5)
def test_epsilon_is_never_below_an_independent_accountants_and_is_close(noise, rate, steps, delta):
    reference = reference_epsilon(noise, rate, steps, delta)
    assert reference <= epsilon_of(noise, rate, steps, delta) <= 1.05 * reference


@pytest.mark.parametrize(("epsilon", "rate", "steps"), [(3, 0.05, 800), (0.1, 1, 5), (8, 0.3, 40)])
def test_the_noise_for_a_budget_spends_nearly_all_of_it(epsilon, rate, steps):
    noise = noise_for(epsilon, 1e-5, rate, steps)
    assert 0.97 * epsilon < reference_epsilon(noise, rate, steps, 1e-5) <= epsilon


def test_a_shown_epsilon_is_rounded_up():
    assert [rounded_up(each) for each in (0, 0.001, 2.991, 3)] == ["0.00", "0.01", "3.00", "3.00"]


def test_a_budget_lasts_for_the_planned_rounds_across_restarts(tmp_path):
    assert [spend(Ledger(Budget(3), tmp_path), most=2) for _ in range(4)] == [2, 2, 1, 0]
    assert 2.95 < Ledger(Budget(3), tmp_path).epsilon() <= 3


def test_the_first_round_fixes_the_plan(tmp_path):
    first = Ledger(Budget(3), tmp_path).plan(*SCHEDULE, 20)
    assert Ledger(Budget(9), tmp_path).plan(1.0, 1, 1) == first


def test_a_total_that_lies_buys_no_more_than_the_budget_and_the_sites_own_outranks_it(tmp_path):
    short, own = Ledger(Budget(3), tmp_path / "a"), Ledger(Budget(3, rounds=5), tmp_path / "b")
    assert (spend(short, rounds_left=1), spend(own, rounds_left=1)) == (1, 5)
    assert max(short.epsilon(), own.epsilon()) <= 3
    with pytest.raises(InputError, match="names no total"):
        Ledger(Budget(3), tmp_path / "c").plan(*SCHEDULE, 0)


def test_the_owner_may_raise_or_lower_the_budget(tmp_path):
    assert spend(Ledger(Budget(3), tmp_path), most=3) == 3
    assert spend(Ledger(Budget(1), tmp_path)) == 0
    assert spend(raised := Ledger(Budget(4), tmp_path)) > 2
    assert 3 < raised.epsilon() <= 4


@pytest.mark.slow
def test_processes_on_one_folder_share_one_budget(tmp_path):
    script = (
        "import sys; from fedwarden_worker import *\n"
        "ledger = Ledger(Budget(3), sys.argv[1]); ledger.budget.plan(0.25, 4, 12)\n"
        "print(flush=True); sys.stdin.read()\n"
        "while True: ledger.plan(0.25, 4, 12); ledger.charge(); print('charged', flush=True)"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    runs = [subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) for _ in "ab"]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.close()
        run.stdin = None
    outputs = [run.communicate() for run in runs]
    assert all(b"BudgetSpentError" in error for _, error in outputs)
    assert sum(out.count(b"charged") for out, _ in outputs) == 12
    assert Ledger(Budget(3), tmp_path).read().steps == 48


def test_no_damage_to_the_file_makes_it_say_less(tmp_path):
    spend(ledger := Ledger(Budget(3), tmp_path), most=3)
    whole, truth = ledger.path.read_bytes(), ledger.read()
    cut = [whole[:end] for end in range(len(whole))]
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in range(8)
    ]
    for content in [*cut, *flipped, b"[]", b"null", b"3"]:
        ledger.path.write_bytes(content)
        try:
            found = Ledger(Budget(3), tmp_path).read()
        except FormatError:
            continue
        assert found == truth


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "privacy.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(FormatError, match="format version 2"):
        Ledger(Budget(3), tmp_path).read()


@pytest.mark.parametrize("restored", [False, True])
def test_a_lost_or_older_file_catches_up_with_the_record_of_what_was_sent(tmp_path, restored):
    sent = SentLog(tmp_path / "sent.jsonl")
    spend(ledger := Ledger(Budget(3), tmp_path), most=1)
    older = ledger.path.read_bytes()
    spend(ledger, most=3)
    sent.record("privacy", **PrivacyReporter(ledger, sent).report()[1])
    ledger.path.write_bytes(older) if restored else ledger.path.unlink()
    assert ledger.read().steps == 16
    assert spend(PrivacyReporter(Ledger(Budget(3), tmp_path), sent).ledger) == 1


def test_a_folder_that_cannot_be_written_allows_no_round(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write the privacy ledger"):
        Ledger(Budget(3), tmp_path / "file/site").plan(*SCHEDULE, 5)


@pytest.mark.parametrize(
    "wrong", [{"epsilon": 0}, {"delta": 0.5}, {"rounds": 1.5}, {"also_send": "held_out"}]
)
def test_a_budget_names_its_wrong_value(wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))} must be"):
        Budget(**{"epsilon": 3} | wrong)


def test_a_stored_ledger_of_format_1_agrees_with_a_journal_of_format_6(tmp_path):
    """The site "a" spent a budget of 3 in two rounds of 4 steps."""
    site = FIXTURES / "private-site-1"
    state = shutil.copytree(FIXTURES / "aggregator-6", tmp_path / "state")
    with closing(read_journal(state, "default")) as journal:
        reported = journal.members()["a"].privacy
    assert (reported.steps, reported.rows, reported.exhausted) == (8, 40, True)
    assert Ledger(Budget(3), site).epsilon() == pytest.approx(reported.epsilon, rel=0.01)
    rebuilt = PrivacyReporter(Ledger(Budget(3), tmp_path), SentLog(site / "sent.jsonl"))
    assert rebuilt.ledger.read() == Ledger(Budget(3), site).read()
