"""The report's metrics, from a federation with a liar, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from support.commands import fedwarden
from support.federation import InProcess
from support.pages import open_file, traces
from support.study import AUC, broken, liar, run_study


def test_it_draws_each_site_and_the_median_and_marks_the_best(page, tmp_path):
    with InProcess(tmp_path, rounds=5, min_clients=5, best_metric="auc") as federation:
        run_study(federation, **{"<i>d</i>": liar, "e": broken})
        services = "--address", federation.detector_address, "--aggregator", federation.address
        assert fedwarden("report", *services).code == 0
    open_file(page)
    expect(page.locator("#summary")).to_contain_text("Round 3, by the sites' auc of 0.775")
    page.select_option("#client", "b")
    drawn = traces(page, "#metric-curves")
    assert drawn["b"][1][:-1] == [AUC[number] for number in range(1, 6)]
    assert drawn["Median"] == [[1, 2, 3, 4, 5], pytest.approx([0.625, 0.675, 0.775, 0.765, 0.755])]
    assert drawn["Best"] == [[3], [0.775]]
    low, high = page.evaluate("$('metric-curves').layout.yaxis.range")
    assert 0.5 < low < high < 0.9
    best = page.locator("#site-tables table").first
    assert best.locator("tr").nth(4).locator("td").all_text_contents() == [
        "c",
        "40",
        "-",
        "0.850",
        "",
    ]
    expect(best).to_contain_text("<b>made up</b>")
    assert page.locator("body").locator("b, i").count() == 0
    page.select_option("#metric", "training loss")
    assert traces(page, "#metric-curves")["Median"][1] == [1, 0.5, 0.3333, 0.25, 0.2]


def test_it_names_the_positive_class_wherever_sensitivity_is(page, tmp_path):
    def score(task):
        return 40, {"sensitivity": task.round / 4}

    (config := tmp_path / "f.toml").write_text('[operator]\nclasses = ["survived", "<b>died</b>"]')
    with InProcess(tmp_path, rounds=2, min_clients=3) as federation:
        run_study(federation, a=score, b=score, c=score)
        services = "--address", federation.detector_address, "--aggregator", federation.address
        assert fedwarden("report", *services, "--config", config).code == 0
    open_file(page)
    for place in ("#summary", "#site-tables", "#metric"):
        expect(page.locator(place)).to_contain_text("(positive class: <b>died</b>)")
