"""Finding a client and a cell, in a crowd and on a phone, in headless Chromium."""

from contextlib import closing

from playwright.sync_api import expect

from fedwarden import LocalGuard
from fedwarden.stores import SqliteStore
from fedwarden_operator import Overview, write_report
from support.detector import small_round
from support.histories import POISONER, ROUNDS
from support.pages import (
    click_cell,
    map_extent,
    open_file,
    point_at,
    row_labels,
    traces,
    x_range,
    zoom_chart,
    zoom_map,
)
from support.waiting import wait_until

TWINS = [f"spiffe://example.org/sites/{town}/workers/radiology-1" for town in ("lille", "lyon")]
_COUNT_PLOTS = """() => {
    const react = Plotly.react;
    window.plots = 0;
    Plotly.react = (...given) => (window.plots++, react(...given));
}"""


def test_three_hundred_clients_are_searched_labelled_and_told_apart(page):
    names = ["Hôpital Nord", *TWINS, *(f"site-{number}" for number in range(297))]
    with closing(SqliteStore()) as store:
        for _ in range(3):
            LocalGuard(policy="none", store=store).review(*small_round(*names))
        write_report("report.html", Overview.read(store))
    open_file(page)
    assert len(row_labels(page)) == 1

    # Labels are plain text beside a map that keeps its few shapes, and no chart is drawn again.
    page.evaluate(_COUNT_PLOTS)
    page.check("#tall")
    labels = row_labels(page)
    assert (len(set(labels)), page.evaluate("plots")) == (300, 0)
    assert page.locator("#cells *").count() < 20
    for town in ("lille", "lyon"):
        (label,) = (each for each in labels if town in each)
        text = page.locator("#rows li", has_text=town)
        assert text.evaluate("label => label.scrollWidth <= label.clientWidth")
        click_cell(page, label, 2)
        expect(page.locator("#standing")).to_contain_text(f"sites/{town}/workers")

    for wanted in ("Nord", "PITAL n", "hopital"):
        page.fill("#search", wanted)
        assert row_labels(page) == ["Hôpital Nord"]
        expect(page.locator("#client")).to_have_value("Hôpital Nord")
    page.fill("#search", "/workers/")
    expect(page.locator("#map-note")).to_contain_text("2 of 300 clients match.")
    page.fill("#search", "nobody")
    expect(page.locator("#map-note")).to_contain_text("0 of 300 clients match.")
    page.fill("#search", "")
    assert map_extent(page) == (300, 1, 3)


def test_a_double_click_zooms_out_and_keeps_the_chosen_client(page, played):
    write_report("report.html", Overview.read(played))
    open_file(page)
    click_cell(page, POISONER, 2)
    zoom_map(page, 2, 4)
    assert (map_extent(page)[1:], x_range(page, "curves")) == ((2, 4), [1.5, 4.5])
    page.mouse.dblclick(*point_at(page, "=1+1", 3), delay=50)
    expect(page.locator("#unzoom")).to_be_hidden()
    assert map_extent(page)[1:] == (1, ROUNDS)

    zoom_chart(page, "curves")
    wait_until(lambda: x_range(page, "curves")[0] > 1)
    # On the honest clients' curves, where a single click would choose one of them.
    page.mouse.dblclick(*point_on_curves(page), delay=50)
    wait_until(lambda: x_range(page, "curves") == [0.5, ROUNDS + 0.5])
    expect(page.locator("#client")).to_have_value(POISONER)
    expect(page.locator("#round")).to_have_value("2")
    page.wait_for_timeout(600)  # Or it would be a third click.
    page.mouse.click(*point_on_curves(page))
    expect(page.locator("#client")).not_to_have_value(POISONER)


def point_on_curves(page):
    """Move the mouse to round 6 of an active client's curve."""
    frame = page.locator("#curves .nsewdrag").bounding_box()
    (left, right), (x, y) = x_range(page, "curves"), traces(page, "#curves")["Active"]
    place = (
        frame["x"] + frame["width"] * (6 - left) / (right - left),
        frame["y"] + frame["height"] * (1.02 - y[x.index(6)]) / 1.04,
    )
    page.mouse.move(*place)
    expect(page.locator("#tip")).to_contain_text("round 6")
    return place


def test_on_a_phone_a_click_brings_the_evidence_into_view(page, played):
    page.set_viewport_size({"width": 390, "height": 700})
    write_report("report.html", Overview.read(played))
    open_file(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    point_at(page, POISONER, 3)
    expect(page.locator("#deciding")).not_to_be_in_viewport()
    click_cell(page, POISONER, 3)
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#deciding .measurement")).to_be_in_viewport()


def test_a_search_chooses_the_client_of_that_very_name_however_it_is_accented(page):
    accented = {"lodz": "Łódź", "tromso": "Tromsø", "giessen": "Gießen", "igdir": "Iğdır"}
    names = [*accented.values(), "Site-2", *(f"site-{number}" for number in range(295))]
    with closing(SqliteStore()) as store:
        LocalGuard(policy="none", store=store).review(*small_round(*names))
        write_report("report.html", Overview.read(store))
    open_file(page)
    exact = {"site-1": "site-1", "SITE-12 ": "site-12", "Site-2": "Site-2", "site-2": "site-2"}
    for wanted, name in (exact | accented).items():
        page.fill("#search", wanted)
        assert (page.input_value("#client"), name in page.inner_text("#rows")) == (name, True)


def test_choices_outlast_a_reload_and_one_button_resets_every_zoom(page, played):
    write_report("report.html", Overview.read(played))
    open_file(page)
    whole, scores = x_range(page, "curves"), x_range(page, "embeddings")
    zoom_chart(page, "curves")
    expect(page.locator("#unzoom")).to_be_visible()
    zoom_chart(page, "embeddings")
    wait_until(lambda: x_range(page, "embeddings") != scores)
    click_cell(page, "=1+1", 3)
    zoom_map(page, 2, 9)
    page.select_option("#order", "id")

    def shown():
        values = [page.input_value(each) for each in ("#client", "#round", "#order")]
        charts = [x_range(page, each) for each in ("curves", "embeddings")]
        return values, charts, map_extent(page), row_labels(page)

    before = shown()
    page.reload()
    assert (shown(), before[0]) == (before, ["=1+1", "3", "id"])
    page.click("#unzoom")
    page.reload()
    assert (x_range(page, "curves"), map_extent(page)[1:]) == (whole, (1, ROUNDS))
    assert page.is_hidden("#unzoom")

    for chart in ("curves", "embeddings"):
        zoom_chart(page, chart)
    wait_until(lambda: x_range(page, "embeddings") != scores)
    page.click("#unzoom")
    assert x_range(page, "curves") == whole
    assert page.evaluate("$('embeddings').layout.xaxis.autorange") is True
