"""Each cell of the report says what happened in its own round, in headless Chromium."""

import csv
import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fedwarden.policies.hardened.signals.norm import GARBAGE
from fedwarden.policies.hardened.signals.sign_balance import IMBALANCE
from fedwarden.stores import SqliteStore
from support.commands import fedwarden
from support.pages import click_cell, map_extent, open_file, painted, row_labels
from support.rounds import BLURRED, POISONER, SITES, Rounds


@pytest.fixture
def rounds(page):
    with closing(SqliteStore("s.sqlite")) as store:
        yield Rounds(store)


def run(command, *more):
    result = fedwarden(f"{command} --store s.sqlite", *more)
    assert result.code == 0, result
    return result


def report(page, options=""):
    run(f"report {options}")
    open_file(page)


def until_excluded(rounds):
    """Play on until the poisoner is out. Returns that round, and the round of its first trial."""
    while (review := rounds.play()).verdicts[POISONER].standing == "active":
        assert review.round < 10
    return review.round, rounds.store.read("default", [POISONER]).client(POISONER).probation_from


def test_observe_only_tells_what_was_merged_apart_from_what_would_be_enforced(page, rounds):
    rounds.sites += ["nan", "gone"]
    rounds.act("ban", "gone")
    rounds.play(6, observe=True, broken=["nan"], uninvited=["gone"])
    report(page)
    expect(page.locator("#alerts")).to_contain_text("Observe-only: every well-formed update")
    expect(page.locator("#summary")).to_contain_text("10 of 12 updates merged, 9 would be accepted")
    expect(page.locator("#summary")).to_contain_text("would be excluded, 1 banned")
    assert painted(page, POISONER)[::5] == ["would_reject", "would_keep_out"]
    merged = "Merged in full, with a share of 10%. If enforced, it would have been"
    assert f"{merged} rejected." in click_cell(page, POISONER, 1)
    assert f"{merged} kept out by the policy." in click_cell(page, POISONER, 6)
    assert f"{merged} accepted" in click_cell(page, SITES[0], 6)
    for name, outcome in (("nan", "rejected"), ("gone", "banned")):
        assert painted(page, name) == [outcome] * 6
        told = click_cell(page, name, 6)
        assert "its update was not used. Observe-only mode enforces this too." in told
        assert "would have been" not in told


def test_the_round_in_which_enforcement_began_is_marked(page, rounds):
    rounds.play(8, observe=True)
    rounds.play(8)
    report(page)
    bands = page.locator("#modes span")
    expect(bands).to_have_text(["Observe-only", "Enforced from round 9"])
    frame = page.locator("#cells").bounding_box()
    for mark in (bands.last, page.locator("#cells .boundary")):
        assert mark.bounding_box()["x"] == pytest.approx(frame["x"] + frame["width"] / 2, abs=5)
    expect(page.locator("#alerts")).to_be_empty()
    assert "since enforcement began in round 9" in click_cell(page, POISONER, 10)
    assert "From round 9 the federation enforced its verdicts." in run("explain", POISONER).out


def test_evidence_has_meanings_limits_and_the_others_range_with_the_deciding_first(page, rounds):
    verdicts = rounds.play(2).verdicts
    report(page)
    click_cell(page, POISONER, 2)
    sizes = sorted(verdicts[name].evidence["size"][0] for name in SITES)
    size = page.locator(
        "#deciding .measurement", has_text="Its L2 norm, as a multiple of the median"
    )
    expect(size.locator("p").first).to_have_text(
        f"L2 normdecisive{verdicts[POISONER].evidence['size'][0]:.3g}"
    )
    expect(size).to_contain_text(f"rejects from {GARBAGE:g} times")
    expect(size).to_contain_text(f"Others: {sizes[0]:.3g} to {sizes[-1]:.3g}.")
    lean = page.locator("#figures .measurement", has_text="Sign imbalance")
    expect(lean).to_contain_text(f"rejects beyond ±{IMBALANCE[1]:g}")
    assert size.bounding_box()["y"] < lean.bounding_box()["y"]

    click_cell(page, max(SITES, key=lambda name: verdicts[name].evidence["size"]), 2)
    expect(page.locator("#figures")).to_contain_text(f"Others: {sizes[0]:.3g} to {sizes[-2]:.3g}.")


def test_a_round_spent_out_says_since_when_why_and_the_next_trial(page, rounds):
    last, trial = until_excluded(rounds)
    rounds.play(trial + 1 - last)
    report(page)
    told = click_cell(page, POISONER, last + 2)
    expect(page.locator("#round")).to_have_value(str(last + 2))
    assert f"Kept out by the policy since round {last + 1}. The verdict of round {last} " in told
    assert f"Its next trial came in round {trial}." in told
    assert "times the median. outsized" in told
    assert page.locator(".measurement").count() == 0
    later = rounds.store.read("default", [POISONER]).client(POISONER).probation_from
    told = click_cell(page, POISONER, trial + 1)
    assert f"It failed a trial in round {trial}. Its next trial is from round {later}." in told


def test_a_refusal_by_the_screen_outlasts_the_screening_that_passes(page, rounds):
    rounds.screen(SITES[0], passes=False)
    rounds.play(6)
    rounds.screen(SITES[0], passes=True)
    rounds.play(2)
    report(page)
    assert painted(page, SITES[0]) == ["screened_out"] * 6 + ["accepted"] * 2
    told = click_cell(page, SITES[0], 3)
    assert "Kept out by the screen since round 1." in told
    assert "It passed before round 7." in told
    assert BLURRED.message in told


@pytest.mark.parametrize("retention", [1000, 25])
def test_a_ban_before_the_first_round_shown_keeps_who_when_and_why(page, retention):
    with closing(SqliteStore("s.sqlite", retention=retention)) as store:
        (rounds := Rounds(store)).play(3)
        rounds.act("ban", SITES[0], "Left the study.")
        rounds.play(37)
    report(page, "--rounds 20")
    assert (map_extent(page), painted(page, SITES[0])) == ((10, 21, 40), ["banned"] * 20)
    told = click_cell(page, SITES[0], 30)
    assert re.search(r"banned by Zoë at \d{4}-.+ UTC\. Reason: Left the study\.", told)
    assert ("Banned since round 4." in told) == (retention > 40)
    expect(page.locator("#standing")).to_contain_text("banned by Zoë. Reason: Left the study.")


def test_a_mistyped_id_that_was_banned_and_pardoned_is_no_client(page, rounds):
    rounds.play()
    assert "check its spelling" in run("ban stie-1 --reason left").out
    assert "has never joined" in run("pardon stie-1 --reason typo").out
    report(page)
    assert sorted(row_labels(page)) == sorted(rounds.sites)
    expect(page.locator("#summary")).to_contain_text("10 active")
    assert run("status --json").json["clients"]["active"] == 10
    assert "stie-1" not in run("clients").out
    assert "No client of this id has joined." in run("explain stie-1").out
    assert "check its spelling" in run("ban stie-1 --reason again").out


def test_the_page_explain_and_the_csv_say_the_same_of_every_cell(page, rounds):
    rounds.screen(SITES[0], passes=False)
    rounds.play(5, observe=True, absent=SITES[1:2])
    rounds.act("ban", SITES[1])
    rounds.play(2, broken=SITES[2:3], uninvited=[POISONER, SITES[1]])
    rounds.act("vouch", SITES[0])
    rounds.play(3)
    report(page)
    run("history")
    with Path("history.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {(row["client"], row["round"]): row for row in csv.DictReader(file)}
    for name in (POISONER, *SITES[:3]):
        page.select_option("#client", name)
        for number, outcome in enumerate(painted(page, name), 1):
            page.select_option("#round", str(number))
            told = page.locator("#verdict .outcome").text_content()
            assert f"Round {number}: {told}\n" in run(f"explain --round {number}", name).out
            row = rows.get((name, str(number)), {"event": "absent", "explanation": "No update."})
            assert (row["event"], row["explanation"][: len(told)]) == (outcome, told)


def test_a_sites_own_page_has_its_evidence_and_names_no_other_client(page, rounds):
    name = "<b>x</b><script>document.title = 'taken'</script>"
    rounds.sites.append(name)
    rounds.poisoners.add(name)
    rounds.screen(SITES[0], passes=False)
    last, _ = until_excluded(rounds)
    rounds.play(2)
    rounds.act("ban", name, "<i>Enough.</i>")
    rounds.act("ban", SITES[1], "Another's reason.")
    rounds.play()
    assert "names no other client" in run("explain --out site.html", name).out
    source = Path("site.html").read_text(encoding="utf-8")
    assert not any(other in source for other in (*SITES, POISONER, "Another"))
    open_file(page, "site.html")
    assert (page.title(), page.requested) == (f"{name} · fedwarden", [page.url])
    assert page.locator("b, i, script").count() == 0
    expect(page.locator(".legend li")).to_have_text(
        ["Rejected", "Kept out by the policy", "Banned"]
    )
    expect(page.locator(".decided", has_text="Its L2 norm")).to_contain_text("Others: ")
    expect(page.locator("body")).to_contain_text(f"Kept out by the policy since round {last + 1}.")
    expect(page.locator("body")).to_contain_text("Reason: <i>Enough.</i>")
