"""The page and the commands say what happened: observing, clipping, rollbacks and revocations."""

import csv
import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fedwarden import LocalGuard, Update, admin
from fedwarden.stores import SqliteStore
from fedwarden.triggers.picture import Picture
from fedwarden_operator import Overview, write_report
from support.commands import fedwarden
from support.federation import InProcess, honest
from support.pages import click_cell, open_file, painted, row_labels
from support.records import review_change
from support.rounds import SITES, Rounds
from support.waiting import wait_until

STORE = "--store", "s.sqlite"


def review(rounds, *, factors, observe=False):
    """Seven sites, of which "odd" multiplies its tensors' changes by `factors`."""
    rng = np.random.default_rng(0)
    weights = {"bias": np.zeros(10, np.float32), "weight": np.zeros(1000, np.float32)}
    with LocalGuard(store="s.sqlite", observe_only=observe) as guard:
        for _ in range(rounds):
            updates = []
            for name in ("odd", *"uvwxyz"):
                scales = factors if name == "odd" else {}
                steps = {k: 0.01 * (1 + rng.standard_normal(w.shape)) for k, w in weights.items()}
                sent = {k: np.float32(w + scales.get(k, 1) * steps[k]) for k, w in weights.items()}
                updates.append(Update(name, sent, 100))
            result = guard.review(weights, updates)
            weights = result.weights
    return result


def open_report(page, *options):
    assert fedwarden("report", *options).code == 0
    open_file(page)


def audit(*options):
    assert fedwarden("history", *options).code == 0
    with Path("history.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_observing_marks_what_would_be_cut_and_says_would(page):
    result = review(3, factors={"bias": 14, "weight": 14}, observe=True)
    open_report(page, *STORE)
    assert painted(page, "odd") == ["would_reduce"] * 3
    assert painted(page, "u") == ["accepted"] * 3
    assert "Merged, but would be reduced" in page.inner_text("#legend")
    for told in (
        click_cell(page, "odd", 2),
        " ".join(fedwarden("explain odd", *STORE).out.split()),
        " ".join(reason.message for reason in result.verdicts["odd"].reasons),
    ):
        assert "would be scaled by" in told
        assert "It would have" in told
        assert "was scaled" not in told
    assert {row["event"] for row in audit(*STORE) if row["client"] == "odd"} == {"would_reduce"}


def test_the_mode_is_true_as_soon_as_the_detector_restarts(page, tmp_path):
    settings = {"policy": "none", "observe_only": True}
    with InProcess(tmp_path, detector=settings) as federation:
        for site in federation.sites("abc"):
            site.play()
        federation.wait_for_round(1)
        federation.stop_aggregator()
        where = "--address", federation.detector_address
        for observes, entries in ((True, 1), (False, 2), (False, 2), (True, 3)):
            federation.stop_detector()
            federation.start_detector(observe_only=observes)
            wait_until(lambda n=entries: len(federation.store.history("default")) == n)
            open_report(page, *where)
            assert ("Observe-only" in page.inner_text("#alerts")) == observes
            assert ("; observe-only" in fedwarden("status", *where).out) == observes
            assert ("; enforced from the next" in page.inner_text("#summary")) != observes
            assert page.inner_text("#modes") == "Observe-only"
        assert [row["event"] for row in audit(*where)][-2:] == ["enforce", "observe"]


@pytest.mark.parametrize(
    ("factors", "why"),
    [
        ({"bias": 20}, "its change to 'bias' is"),
        ({"bias": 5, "weight": 5}, "4 times the median"),
    ],
)
def test_a_clipped_update_lies_beyond_the_limit_that_applied(page, factors, why):
    verdict = review(1, factors=factors).verdicts["odd"]
    open_report(page, *STORE)
    assert why in click_cell(page, "odd", 1)
    limit = f"limit was {verdict.evidence['size'][0] * verdict.scale:.3g}"
    assert limit in page.inner_text("#deciding")
    assert limit in " ".join(fedwarden("explain odd", *STORE).out.split())
    dot, mark = (page.locator(f"#deciding .{each}").bounding_box() for each in ("dot", "limit"))
    assert dot["x"] > mark["x"]


def test_a_downweighted_site_stands_out(page):
    review(6, factors={"bias": 14, "weight": 14})
    header, first, second, *_ = fedwarden("clients", *STORE).out.splitlines()
    assert first.split()[:3] == ["odd", "active,", "downweighted"]
    assert ("Downweighted" in header, "downweighted" in second) == (True, False)
    listed = fedwarden("clients --json", *STORE).json["clients"][0]
    assert (listed["downweighted"], listed["clipped"], listed["downweighted_now"]) == (6, 6, True)
    open_report(page, *STORE)
    assert (row_labels(page)[0], painted(page, "odd")) == ("odd", ["reduced"] * 6)
    assert "downweighted in 6 rounds, most recently in round 6" in page.inner_text("#standing")


def test_after_a_rollback_rounds_have_the_workers_numbers_and_undone_ones_are_marked(
    page, tmp_path
):
    seen = []

    def train(task):
        seen.append(task.round)
        return honest(task)

    def run():
        for done in [federation.run_worker(name, train)[1] for name in "abc"]:
            done.result(120)

    with InProcess(tmp_path, rounds=6) as federation:
        Path("fedwarden.toml").write_text(
            f'[operator]\naddress = "{federation.detector_address}"\n'
            f'aggregator = "{federation.address}"\n[aggregator]\nstate_dir = "state"\nrounds = 6\n'
        )
        run()
        federation.stop_aggregator()
        assert fedwarden("rollback 2").code == 0
        # No review has told the store of it yet.
        open_report(page)
        bands = page.locator("#stretches span")
        assert bands.all_text_contents() == ["Rounds 1 to 2", "Rounds 3 to 6 (undone)"]
        assert "The aggregator is not running" in page.inner_text("#summary")

        federation.start_aggregator(rounds=4)
        run()
        federation.ban("c")
        assert seen[-1] == 4
        open_report(page)
        assert bands.all_text_contents()[1:] == ["Rounds 3 to 6 (undone)", "Rounds 3 to 4"]
        assert page.locator("#ticks span").all_text_contents() == list("12345634")
        assert page.locator("#curves .xtick").all_text_contents() == list("12345634")
        assert "A rollback undid this round" in click_cell(page, "a", 4)
        expect(page.locator("#tip")).to_contain_text("a, round 4 (undone)")
        assert "rollback" not in click_cell(page, "a", 8)
        assert page.inner_text("#round option:checked") == "Round 4: accepted"
        assert "Round 4: 3 of 3 updates" in fedwarden("status").out

        told = fedwarden("explain a").out
        assert "Rounds 3 to 6 (undone): accepted 4 times" in told
        assert "Rounds 3 to 4: accepted 2 times" in told
        (third,) = fedwarden("explain a --round 3 --json").json["history"]
        assert (third["round"], third["review"], third["superseded"]) == (3, 7, None)
        rows = [(row["round"], row["superseded"]) for row in audit("--client", "a")]
        assert rows == [(n, "undone" * (2 <= at < 6)) for at, n in enumerate("12345634")]


def test_a_revoked_member_shows_as_revoked_until_it_is_reinstated(page):
    name = SITES[0]
    with closing(SqliteStore("s.sqlite")) as store:
        rounds = Rounds(store, SITES)
        rounds.play(2)
        admin.record_revocations(store, "default", {name: True})
        rounds.play(uninvited=[name])
        rounds.play(observe=True)
        assert fedwarden("clients", *STORE).out.splitlines()[1].split()[:2] == [name, "revoked"]
        assert "8 active, 1 revoked" in fedwarden("status", *STORE).out
        assert "Its certificate is revoked" in fedwarden("explain", name, *STORE).out
        admin.record_revocations(store, "default", {name: False})
        rounds.play()
    events = [row["event"] for row in audit("--client", name, *STORE)]
    assert events[2:] == ["revoke", "revoked", "revoked", "reinstate", "accepted"]
    open_report(page, *STORE)
    assert painted(page, name)[1:] == ["accepted", "revoked", "revoked", "accepted"]
    assert "Revoked since round 3." in click_cell(page, name, 4)


def test_a_white_trigger_in_a_corner_is_told_from_the_page(page):
    change = review_change(1)
    (entry,) = change.entries
    evidence = {"trigger": Picture(4, 4, (1, 16)).figures, "trigger_success": (0.9,)}
    verdicts = {"a": replace(entry.event.verdicts["a"], evidence=evidence)}
    entry = replace(entry, event=replace(entry.event, verdicts=verdicts))
    with closing(SqliteStore()) as store:
        store.commit("default", replace(change, entries=(entry,)))
        write_report("report.html", Overview.read(store))
    open_file(page)
    shot = page.locator("#verdict img").screenshot()
    white = np.asarray(Image.open(io.BytesIO(shot)).convert("L"))[2:-2, 2:-2] > 240
    assert white.mean() == pytest.approx(2 / 36, abs=0.01)
    assert not white[[0, -1]].any()
    assert not white[:, [0, -1]].any()
