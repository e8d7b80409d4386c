"""Repairs, lost weight and the takeover warning, as an operator reads them."""

import csv
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from fedwarden import LocalGuard, Update
from fedwarden.policies import Hardened
from fedwarden.stores import SqliteStore
from fedwarden.verdicts import Reason
from fedwarden_operator.client_history import VerdictEvent, paragraphs
from fedwarden_operator.repairs import RepairTally
from support.commands import fedwarden
from support.pages import click_cell, open_file, painted
from support.records import review_change, review_entry
from support.rounds import Rounds

ROUNDS = 3
ROUTINE = "Repairs are routine, and cost no weight."
SUMMARY_ONLY = "A reputation only sums up past verdicts, and decides nothing."


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fedwarden.toml").write_text('[operator]\nclasses = ["cat", "dog", "hen"]\n')


def play(**options):
    """Five sites learn, and one that has only cats raises the other classes' loss."""
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    x = np.float32(rng.normal(size=(90, 30)) + 2 * np.eye(30)[y] + 0.5)
    weights = {"weight": np.zeros((3, 30), np.float32)}
    weights["weight"][0] = 0.05

    def step(rows):
        scores = np.exp(x[rows] @ weights["weight"].T)
        errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(3)[y[rows]]
        gradient = errors.T @ x[rows]  # Of one length for all, so that nobody is clipped.
        return {
            "weight": np.float32(weights["weight"] - 0.01 * gradient / np.linalg.norm(gradient))
        }

    with closing(SqliteStore("s.sqlite")) as store:
        task, policy = (torch.nn.Linear(30, 3, bias=False), (x, y)), Hardened(key="test")
        guard, reviews = LocalGuard(*task, policy=policy, store=store, **options), []
        for _ in range(ROUNDS):
            rows = {name: rng.permutation(90)[:45] for name in "abcde"}
            rows["cats"] = np.flatnonzero(y == 0)
            reviews.append(guard.review(weights, [Update(k, step(v), 45) for k, v in rows.items()]))
            weights = reviews[-1].weights
    return [review.verdicts["cats"] for review in reviews]


def told(command):
    return " ".join(fedwarden(f"{command} --store s.sqlite").out.split())


def csv_rows(client):
    told(f"history --client {client}")
    with Path("history.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_repair_is_told_in_amounts_and_classes_and_never_as_a_suspicion():
    shares = [verdict.repaired for verdict in play()]
    text = told("explain cats")
    assert (
        f"3 of 3 accepted updates were repaired, by {np.mean(shares):.0%} of their L2 norm on "
        f"average and {max(shares):.0%} at most, mainly for class "
    ) in text
    assert "1 dog" in text or "2 hen" in text
    assert ROUTINE in text
    assert SUMMARY_ONLY in text
    assert [word for word in ("decisive", "suspect", "vouch", "0 cat") if word in text] == []
    assert "Validation gain" in told("explain cats --round 2")
    assert f"1 of 6 accepted updates was repaired, by {shares[-1]:.0%} of its" in told("status")
    status = fedwarden("status --json --store s.sqlite")
    assert (status.code, status.json["last_review"]["repaired"]) == (0, 1)
    rows = [(row["event"], float(row["ruled_repair"])) for row in csv_rows("cats")]
    assert rows == [("accepted", share) for share in shares]
    assert "repaired" not in told("explain a")


def test_a_repair_is_no_reason_to_roll_back():
    play()
    told("ban cats --reason left")
    assert fedwarden("explain cats --json --store s.sqlite").json["advice"] == ""


def test_a_federation_that_only_observes_claims_no_repair():
    play(observe_only=True)
    assert "3 of 3 accepted updates would have been repaired" in told("explain cats")
    assert "1 of 6 accepted updates would have been repaired" in told("status")


def test_the_page_shows_a_repaired_update_as_accepted(page):
    verdicts = play()
    told("report")
    open_file(page)
    assert painted(page, "cats") == ["accepted"] * ROUNDS
    assert verdicts[1].reasons[-1].message in click_cell(page, "cats", 2)
    expect(page.locator("#standing")).to_contain_text("3 of 3 accepted updates were repaired")
    expect(page.locator("#repairs")).to_contain_text(ROUTINE)
    expect(page.locator("#reputation-note")).to_have_text(SUMMARY_ONLY)
    expect(page.locator(".decided")).to_have_count(0)


def test_later_repairs_do_not_hide_a_verdict_that_cost_weight():
    def event(number, code):
        entry = review_entry(number)
        verdict = replace(entry.event.verdicts["a"], accepted=True, reasons=(Reason(code, ""),))
        return VerdictEvent.of("a", entry, replace(entry.event, verdicts={"a": verdict}))

    (paragraph,) = paragraphs(map(event, (1, 2, 3), ("repaired", "downweighted", "repaired")))
    assert paragraph.example.round == 2


def test_the_classes_named_are_those_most_often_the_worst():
    tally, verdict = RepairTally(), review_entry(1).event.verdicts["a"]
    for worst in (2, 0, 2, 1, 1, 2):
        evidence = {"class_gains": tuple(-np.eye(3)[worst])}
        tally.add(replace(verdict, accepted=True, repaired=0.001, evidence=evidence))
    assert tally.text(True).endswith(f"under 1% at most, mainly for class 2 and class 1. {ROUTINE}")


def test_a_client_that_only_loses_weight_is_listed_first():
    class Flipped(Rounds):
        def _update(self, name, broken):
            weights, sent = self._weights["w"], super()._update(name, broken).weights["w"]
            return Update(name, {"w": 2 * weights - sent if name == "z" else sent}, 100)

    with closing(SqliteStore("s.sqlite")) as store:
        Flipped(store, "abcdez").play(3)
    first, *others = fedwarden("clients --json --store s.sqlite").json["clients"]
    assert (first["client_id"], first["standing"], first["rejected"]) == ("z", "active", 0)
    assert first["downweighted"] >= 2
    assert [each["downweighted"] for each in others] == [0] * 5
    assert SUMMARY_ONLY in told("clients")


def test_a_takeover_is_shown_by_status_explain_and_the_csv():
    change, warning = review_change(1), Reason("takeover", "Several clients push one way.")
    (entry,) = change.entries
    entry = replace(entry, event=replace(entry.event, warnings=(warning,)))
    with closing(SqliteStore("s.sqlite")) as store:
        store.commit("default", replace(change, entries=(entry,)))
    assert f"Warning {warning.message}" in told("status")
    assert f"{warning.message} [takeover]" in told("explain a --round 1")
    assert [row["warnings"] for row in csv_rows("a")] == ["takeover"]
