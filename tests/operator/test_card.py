"""The model card of a real federation, in a browser."""

import math
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from fedwarden.wire.site_metrics import CalibrationBin, Estimate, FinalEvaluation, SiteReport
from fedwarden_aggregator.state import StateFolder
from fedwarden_operator.card.calibration import pooled
from fedwarden_operator.card.intervals import auc_interval, wilson
from fedwarden_operator.card.scores import of_report
from support.commands import fedwarden
from support.federation import InProcess, honest

HOSTILE = "<img src=x onerror=alert(1)>$style</table>"
AUC = {1: 0.70, 2: 0.90, 3: 0.80}
SETTINGS = """
[aggregator]
state_dir = "state"
rounds = 3
best_metric = "auc"
task_config = {{ learning_rate = 0.05, token = "hunter2" }}
mlflow.tracking_uri = "http://user:hunter2@127.0.0.1:1"
[detector.federations.default]
classes = ["well", "<i>ill</i>"]
policy_options = {{ key = "hunter2", without = ["copied"] }}
[reputation]
sqlite_path = "reputation.sqlite"
redis_password = "hunter2"
[operator]
address = "{detector}"
"""
FINAL = FinalEvaluation(
    round=3,
    min_rows=10,
    num_examples=100,
    class_counts=(60, 40),
    shared={"auc": Estimate(0.8, 0.71, 0.88), "accuracy": Estimate(0.78, 0.69, 0.85)},
    local={"auc": Estimate(0.7, 0.6, 0.8)},
    adapted={"auc": Estimate(0.79, 0.7, 0.87)},
    calibration=(CalibrationBin(50, 0.2, 0.1), CalibrationBin(50, 0.6, 0.7)),
    gain_metric="auc",
    shared_gain=Estimate(0.1, 0.02, 0.18),
    adapted_gain=Estimate(-0.01, -0.03, 0.01),
)
FINALS = {
    "north": FINAL,
    HOSTILE: replace(
        FINAL,
        shared={**FINAL.shared, "<script>": Estimate(math.inf, math.nan, 1)},
        calibration=(CalibrationBin(100, math.nan, 1e300),),
    ),
    # These two sites allow figures from fewer cases than the card does.
    "rare": replace(
        FINAL,
        min_rows=1,
        class_counts=(97, 3),
        shared={"auc": Estimate(0.617, 0.3, 0.9), "accuracy": Estimate(0.91, 0.84, 0.95)},
    ),
    "tiny": replace(
        FINAL,
        min_rows=1,
        num_examples=7,
        class_counts=(4, 3),
        shared={"accuracy": Estimate(0.714, 0.3, 0.9)},
    ),
}


def scorer(task):
    return 100, {"auc": AUC[task.round], "accuracy": 0.78, "sensitivity": 0.6, "specificity": 0.9}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """Finished, and still running."""
    monkeypatch.chdir(tmp_path)
    judging = {"policy": "hardened", "policy_options": {"key": "hunter2"}}
    with InProcess(tmp_path, detector=judging, rounds=3, min_clients=5) as running:
        Path("fedwarden.toml").write_text(SETTINGS.format(detector=running.detector_address))
        runs = {
            name: running.run_worker(name, honest, evaluate=None if name == "tiny" else scorer)
            for name in FINALS
        }
        _, broken = running.run_worker(
            "broken", lambda task: ({k: v * np.nan for k, v in task.weights.items()}, 50)
        )
        broken.result(120)
        for name, (worker, run) in runs.items():
            run.result(120)
            worker.report(FINALS[name])
        yield running


def open_card(page, flags=""):
    result = fedwarden(f"card card.html {flags}")
    assert result.code == 0, result
    page.goto(Path("card.html").resolve().as_uri())


def row(page, section, name):
    heading = page.get_by_role("rowheader", name=name, exact=True)
    return " ".join(page.locator(f"#{section} tr").filter(has=heading).inner_text().split())


def test_it_shows_each_site_and_withholds_what_rests_on_few_cases(page, federation):
    open_card(page)
    assert "100 well: 60, <i>ill</i>: 40 3 of 3" in row(page, "sites", "north")
    assert "100 classes withheld" in row(page, "sites", "rare")
    assert row(page, "performance", "north").startswith("north 100 0.800 0.710 to 0.880 0.780")
    assert row(page, "performance", "rare").startswith("rare 100 withheld 0.910")
    assert row(page, "performance", "tiny") == "tiny withheld: too few held-out rows"
    assert "+0.100 +0.020 to +0.180 clearly better −0.010" in row(page, "benefit", "north")
    assert row(page, "benefit", "rare") == "rare withheld: too few cases"
    assert not any(figure in page.content() for figure in ("0.617", "0.714", "well: 97"))
    expect(page.locator("#calibration svg")).to_have_count(1)
    low, high = (each.bounding_box() for each in page.locator("#calibration circle").all())
    assert (high["x"] - low["x"]) / (low["y"] - high["y"]) == pytest.approx(0.4 / 0.6, abs=0.01)

    open_card(page, "--min-cases 41")
    assert row(page, "performance", "north").startswith("north 100 withheld 0.780")
    expect(page.locator("#calibration svg")).to_have_count(0)


def test_it_says_what_the_defence_did_and_did_not_look_for(page, federation):
    open_card(page)
    looked, skipped = page.locator("#defence table").first, page.locator("#defence ul").last
    expect(looked).to_contain_text("updates rejected as “non_finite” (broken: ")
    expect(looked).to_contain_text("(without copied)")
    expect(looked).not_to_contain_text("Backdoors")
    expect(skipped).to_contain_text("force a prediction. The federation has no clean set.")
    assert " 0 of " in row(page, "sites", "broken")
    expect(page.locator("#disclosure")).to_contain_text("did not encrypt the connections")
    expect(page.locator("body")).not_to_contain_text("rehearsal")


def test_it_is_one_printable_file_in_which_text_stays_text(page, federation, tmp_path):
    open_card(page)
    assert page.requested == [Path("card.html").resolve().as_uri()]
    expect(page.locator("script, img, i")).to_have_count(0)
    assert row(page, "performance", HOSTILE).startswith(f"{HOSTILE} 100 0.800")
    assert "learning_rate = 0.05" in page.content()
    assert not any(secret in page.content() for secret in ("hunter2", str(tmp_path)))
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 1000})  # A4, within the margins.
    assert page.evaluate("document.documentElement.scrollWidth") == 672


def test_it_describes_the_file_that_export_writes_with_the_services_stopped(page, federation):
    federation.stop_aggregator()
    federation.stop_detector()
    for flags in ("", "--round 1", "--best"):
        assert fedwarden(f"export out.safetensors {flags}").code == 0
        open_card(page, flags)
        checksum = sha256(Path("out.safetensors").read_bytes()).hexdigest()
        expect(page.locator("#sha256")).to_have_text(checksum)
    assert row(page, "model", "Round") == "Round 2 of 3, the best by the sites' median auc"
    assert row(page, "performance", "north").startswith("north 100 0.900 0.8")
    assert row(page, "performance", "rare").startswith("rare 100 withheld withheld withheld 0.780")
    assert "2 of 2" in row(page, "sites", "north")
    expect(page.locator("#benefit")).to_contain_text("about the model of the last round, 3")

    with StateFolder(federation.state_dir, "default") as state:
        state.roll_back(1)
    open_card(page)
    assert "1 of 1" in row(page, "sites", "north")
    expect(page.locator("header")).to_contain_text("Training has not finished.")
    expect(page.locator("#benefit")).to_contain_text("No site has sent a comparison.")


def test_a_card_needs_a_model_and_replaces_no_other_kind_of_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fedwarden("card card.html").refusal.startswith("No round has finished in state")
    assert "ends in .html" in fedwarden("card model.safetensors").refusal
    assert (
        fedwarden("card card.html --best --round 1").refusal == "Give --round or --best, not both."
    )
    assert list(tmp_path.iterdir()) == []


def test_figures_that_reveal_a_rare_class_are_withheld():
    metrics = {"accuracy": 0.89, "sensitivity": 1 / 2, "specificity": 88 / 98, "auc": 0.7}
    assert list(of_report(SiteReport(100, metrics), 10).figures) == ["accuracy"]
    assert of_report(SiteReport(100, metrics), 2).class_counts == (98, 2)
    one_class = {"accuracy": 0.9, "specificity": 0.9}
    assert list(of_report(SiteReport(100, one_class), 10).figures) == ["accuracy"]


def test_wilson_s_interval_is_that_of_scipy():
    from scipy.stats import binomtest

    for hits, cases in ((0, 10), (81, 263), (29, 29)):
        found, known = (
            wilson(hits / cases, cases),
            binomtest(hits, cases).proportion_ci(0.95, "wilson"),
        )
        assert (found.low, found.high) == pytest.approx(tuple(known), abs=1e-6)


def test_the_interval_of_an_auc_covers_the_true_one():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [45, 15])
    true = 0.5 + math.erf(1.5 / 2) / 2
    aucs = (roc_auc_score(labels, rng.normal(1.5 * labels)) for _ in range(500))
    intervals = [auc_interval(each, 45, 15) for each in aucs]
    assert 0.93 < np.mean([each.low < true < each.high for each in intervals]) < 0.99


def test_pooled_bins_are_weighted_by_their_rows():
    bins = [CalibrationBin(10, 0.12, 0.0), CalibrationBin(30, 0.16, 0.2), CalibrationBin(10, 1, 1)]
    first, last = pooled(bins)
    assert (first.num_examples, first.predicted, first.observed) == pytest.approx((40, 0.15, 0.15))
    assert last == bins[2]
