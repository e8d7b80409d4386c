"""The report, opened from its file in headless Chromium."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from fedwarden import LocalGuard, admin
from fedwarden.stores import SqliteStore
from fedwarden.verdicts import Evaluation, Screening
from fedwarden.wire.progress import Phase, Status, Summary
from fedwarden_operator import Overview, write_report
from fedwarden_operator.embeddings import project
from support import backdoors
from support.commands import fedwarden
from support.detector import small_round
from support.fashion import binary, fashion, pooled_screen
from support.hardened import hardened
from support.histories import BLURRED, HONEST, POISONER, ROUNDS, crowd
from support.pages import map_extent, open_file, painted, point_at, row_labels, traces
from support.waiting import wait_until


def show(page, overview, **options):
    write_report("report.html", overview, **options)
    open_file(page)


def test_ids_and_names_stay_text_and_nothing_is_fetched(page, played):
    overview = Overview.read(played)
    overview = Overview("<i>f</i>", overview.snapshot, overview.entries, problems=("<u>p</u>",))
    show(page, overview, classes=["<s>c</s>", *"bcdefghij"], notes={HONEST[0]: "<q>n</q>"})
    labels = row_labels(page)
    assert {POISONER, "=1+1", "18446744073709551615", "__proto__", "Hôpital Nord (<q>n</q>)"} < {
        *labels
    }
    assert page.locator("#classes .xtick").first.text_content() == "0 <s>c</s>"
    assert POISONER in page.locator("#curves .legendtext").all_text_contents()
    point_at(page, POISONER, 1)
    expect(page.locator("#tip")).to_contain_text("<b>x</b>, round 1")
    page.select_option("#client", BLURRED)
    expect(page.locator("#standing")).to_contain_text("too blurred")
    assert page.locator("body").locator("b, i, u, s, q, img, a").count() == 0
    expect(page.locator("#not-searched")).to_contain_text("did not search for backdoors")
    assert page.title() == "<i>f</i> · fedwarden"
    assert [url for url in page.requested if not url.startswith(("data:", "blob:"))] == [page.url]


def test_a_site_from_another_source_is_drawn_as_passed_with_its_remark(page):
    with LocalGuard(screen=pooled_screen()) as guard:
        guard.screen("other", pooled_screen().embed(binary(fashion("test").x[:100])))
        show(page, Overview.read(guard.store))
    expect(page.locator("#standing")).to_contain_text("passed the screen. Its images are unlike")
    drawn = traces(page, "#scores")
    assert (drawn["Passed"], "Refused" in drawn) == ([[1], [1]], False)


def test_a_backdoors_sender_comes_with_its_trigger_and_the_round_to_roll_back_to(page):
    model = backdoors.learnt(backdoors.dense)
    with hardened(model, backdoors.images(0, 500)) as guard:
        backdoors.play(guard, model, backdoors.checkered, 24)
        show(page, Overview.read(guard.store))
    expect(page.locator("#standing")).to_contain_text("the model from before round 1.")
    expect(page.locator("#verdict")).to_contain_text("clean samples into class 3")
    expect(page.locator("#verdict figcaption")).to_contain_text("% of other classes' clean")
    expect(page.locator("#alerts")).to_contain_text("has a backdoor, taught by '0'.")
    expect(page.locator("#not-searched")).to_be_empty()
    assert page.get_by_alt_text("The suspected trigger").evaluate("image => image.naturalWidth")
    page.select_option("#client", "1")
    expect(page.locator("#verdict img")).to_have_count(0)


def test_a_cell_gives_its_reasons_on_hover_and_its_evidence_on_a_click(page, played):
    show(page, overview := Overview.read(played))
    verdicts = [ruling.verdicts.get(POISONER) for _, ruling in overview.reviews()]
    column, verdict = next((i, each) for i, each in enumerate(verdicts) if not each.accepted)
    page.select_option("#client", HONEST[0])
    place = point_at(page, POISONER, column + 1)
    for reason in verdict.reasons:
        expect(page.locator("#tip")).to_contain_text(reason.message)
    page.mouse.click(*place)
    expect(page.locator("#client")).to_have_value(POISONER)
    expect(page.locator("#round")).to_have_value(str(column + 1))
    drawn = traces(page, "#classes .js-plotly-plot")
    assert drawn["Its loss"][1] == pytest.approx(verdict.evidence["class_losses"], rel=1e-3)
    assert len(drawn["The others' loss"][1]) == 10
    expect(page.locator("#deciding")).to_contain_text("Suspect below `cosine_threshold`")
    point_at(page, POISONER, ROUNDS)
    expect(page.locator("#tip")).to_contain_text("It gets no trial: only a pardon ends that.")

    sent = list(filter(None, verdicts))
    curve = traces(page, "#curves")["&lt;b&gt;x&lt;/b&gt;"][1][:-1]
    assert curve == pytest.approx([each.reputation for each in sent], rel=1e-3)
    page.select_option("#figure", label="Cosine")
    curve = traces(page, "#curves")["&lt;b&gt;x&lt;/b&gt;"][1][:-1]
    assert curve == pytest.approx([each.evidence["cosine"][0] for each in sent], rel=5e-3)
    embeddings = traces(page, "#embeddings")
    assert (len(embeddings["Passed"][0]), len(embeddings["Refused"][0])) == (7, 1)
    expect(page.locator("#no-accuracy")).to_be_visible()


def test_accuracy_stays_with_its_review_after_a_rollback(page, played):
    rulings = [ruling for _, ruling in Overview.read(played).reviews()]
    kept = [*rulings[:2], *rulings[5:]]
    history = tuple(
        Summary(number, ruling.request_id, 7, 7, Evaluation(ruling.round / 20, 1.0, 100))
        for number, ruling in enumerate(kept, 1)
    )
    progress = Status("default", Phase.FINISHED, len(kept), len(kept), "", "", 8, 0, 0, 0, history)
    show(page, Overview.read(played, progress=progress), baseline=[0.1, 0.2])
    drawn = traces(page, "#accuracy")
    numbers = [ruling.round for ruling in kept]
    assert drawn["With the defence"] == [numbers, [number / 20 for number in numbers]]
    assert drawn["Without"][1] == [0.1, 0.2]


def test_a_gap_is_shown_as_kept_out_from_a_ban_to_a_pardon(page):
    with closing(SqliteStore()) as store:
        guard = LocalGuard(policy="none", store=store)
        guard.review(*small_round("a", "b"))
        for action in (admin.ban, admin.pardon):
            guard.review(*small_round("b"))
            action(store, "default", "a", operator="me", reason="why")
        guard.review(*small_round("b"))
        show(page, Overview.read(store))
    assert painted(page, "a") == ["accepted", "absent", "banned", "absent"]


def test_two_hundred_clients_over_two_hundred_rounds_stay_readable(page):
    with closing(SqliteStore("crowd.sqlite")) as store:
        crowd(store)
        last = store.history("default", 199)[0].event
    assert "200 clients over 200 rounds" in fedwarden("report --store crowd.sqlite").out
    assert Path("report.html").stat().st_size < 10e6
    open_file(page)
    assert map_extent(page) == (200, 1, 200)
    assert page.locator("#map").bounding_box()["height"] < 700
    assert len(traces(page, "#scores")["Refused"][0]) == 4
    frame = page.locator("#scores .nsewdrag").bounding_box()
    for point in page.locator("#scores .trace").nth(1).locator(".point").all():
        assert frame["y"] < point.bounding_box()["y"] < frame["y"] + frame["height"]

    page.check("#tall")
    page.select_option("#order", "id")
    labels = row_labels(page)
    assert labels[:4] == [POISONER, "site-1", "site-2", "site-3"]
    tops = page.locator("#rows li").evaluate_all("all => all.map(each => each.offsetTop)")
    assert len(tops) == 200
    assert set(np.diff(tops)) == {page.locator("#cells").bounding_box()["height"] / 200} == {14}
    name = next(each for each in labels if each in last.verdicts and last.verdicts[each].accepted)
    point_at(page, name, 200)
    expect(page.locator("#tip")).to_contain_text(f"{name}, round 200")

    page.set_viewport_size({"width": 420, "height": 800})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 420)


def test_embeddings_keep_their_distances_and_odd_ones_are_left_out():
    def screened(*embedding):
        return Screening(True, (), 0, 1, embedding)

    flat = {"a": screened(20, 0.5, 0.5), "b": screened(900, 3.5, 0.5), "c": screened(50, 0.5, 4.5)}
    points = project(flat | {"short": screened(0.5), "malformed": screened()})
    a, b, c = map(np.array, points.values())
    assert list(points) == ["a", "b", "c"]
    assert [np.linalg.norm(each) for each in (a - b, a - c, b - c)] == pytest.approx([3, 4, 5])
    assert (
        project({"alone": screened(20, 0.5)})
        == project({"alone": screened(20)})
        == {"alone": (0, 0)}
    )
