"""Whether joining paid: what a site finds at the end, and what of that it reports."""

import json
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from torch import nn

from fedwarden.data import Dataset
from fedwarden.errors import LimitError
from fedwarden.tasks.disclosure import withheld_metrics
from fedwarden.tasks.evaluator import Outcomes
from fedwarden.tasks.intervals import Bootstrap, wilson
from fedwarden.tasks.objectives import BinaryCrossEntropy, Cox, CrossEntropy, Dice
from fedwarden.tasks.reliability import calibration_bins
from fedwarden.wire.site_metrics import FinalEvaluation, SiteReport
from fedwarden_aggregator.site_evaluation import aggregate_reports
from fedwarden_aggregator.state import StateFolder, read_journal
from fedwarden_worker.builtin import run_site
from fedwarden_worker.comparison import compare, describe
from fedwarden_worker.settings import WorkerSettings
from support.federation import InProcess, in_background

HEADER = FinalEvaluation(1, 10)
OF_CLASSES = {"auc", "macro_f1", "sensitivity", "specificity"}


def outcomes(negatives, positives, signal=1.0, shift=0.0, seed=0):
    labels = np.repeat([0, 1], [negatives, positives])
    score = signal * (2 * labels - 1) + shift + np.random.default_rng(seed).normal(size=len(labels))
    logits = np.stack([0 * score, score], axis=1)
    losses = np.logaddexp(0, score) - labels * score
    return Outcomes(CrossEntropy(classes=2), losses, logits, labels)


def withheld(found):
    return withheld_metrics(found, found.metrics(), 10)


def test_a_rare_class_withholds_every_figure_that_would_give_its_count():
    assert withheld(outcomes(10, 10)) == set()
    assert withheld(outcomes(60, 3, signal=0.1)) == withheld(outcomes(3, 60, 0.1)) == OF_CLASSES
    assert withheld(outcomes(60, 0, signal=0.1)) == OF_CLASSES
    # This model calls every row negative, so its accuracy is 60/63.
    assert withheld(outcomes(60, 3, shift=-9)) == OF_CLASSES | {"accuracy"}


def test_other_tasks_rest_on_events_foregrounds_and_labels():
    few = np.arange(50) < 3
    targets = {
        Cox(): np.stack([np.arange(50), few], axis=1),
        Dice(): few[:, None, None] * np.ones((50, 4, 4)),
        BinaryCrossEntropy(): np.stack([np.arange(50) % 2, few], axis=1),
    }
    found = [
        withheld_metrics(Outcomes(objective, few, few, y), ["loss", "other"], 10)
        for objective, y in targets.items()
    ]
    assert found == [{"loss", "other"}, {"other"}, {"other"}]


def test_the_site_sees_all_and_releases_only_what_rests_on_enough():
    rare = compare(HEADER, outcomes(60, 3, 0.1), outcomes(60, 3, 0.1, seed=1), None)
    assert rare.whole.class_counts == (60, 3)
    assert "auc" in rare.whole.shared
    assert rare.whole.gain_metric == "loss"
    assert set(rare.released.shared) == set(rare.released.local) == {"accuracy", "loss"}
    assert (rare.released.class_counts, rare.released.calibration) == ((), ())
    single = compare(HEADER, outcomes(0, 1), outcomes(0, 1), outcomes(0, 1))
    assert single.released == FinalEvaluation(1, 10, withheld=("num_examples",))
    assert "These rows are too few to tell which model is better." in describe(single)


def test_only_a_difference_beyond_chance_is_called_one():
    good, alike, bad = outcomes(50, 50), outcomes(50, 50, seed=3), outcomes(50, 50, 0.1, seed=2)
    text = " ".join(describe(compare(HEADER, good, bad, alike)))
    assert "The shared model is better than one trained here alone, beyond chance" in text
    assert "The adapted model and the shared one differ by no more than chance" in text
    assert "is worse than one trained here" in " ".join(describe(compare(HEADER, bad, good, None)))


def test_intervals_agree_with_scipy_and_never_claim_certainty():
    for right, rows in ((0, 10), (7, 12), (30, 30)):
        expected = binomtest(right, rows).proportion_ci(method="wilson")
        found = wilson(right / rows, rows)
        assert (found.low, found.high) == pytest.approx(tuple(expected))
    scored = outcomes(40, 30, 0.5)
    auc = Bootstrap(scored).estimates()["auc"]
    assert auc.value == pytest.approx(roc_auc_score(scored.targets, scored.summaries[:, 1]))
    assert auc.low < auc.value < auc.high
    assert Bootstrap(outcomes(12, 12, 9)).estimates()["auc"].low < 0.8


@pytest.mark.parametrize("shift", np.linspace(-4, 4, 17))
def test_no_bin_and_no_remainder_beside_the_threshold_is_small(shift):
    scored = outcomes(40, 33, shift=shift)
    bins = calibration_bins(scored.summaries, scored.targets, 10)
    sizes = [each.num_examples for each in bins]
    assert min(sizes) >= 10
    assert sum(each.observed * each.num_examples for each in bins) == pytest.approx(33)
    gaps = np.abs(np.cumsum(sizes)[:-1] - (scored.summaries[:, 1] <= 0).sum())
    assert ((gaps == 0) | (gaps >= 10)).all()


def test_sites_that_withhold_a_figure_leave_its_median_to_three_others():
    def overall(giving):
        reports = {f"w{n}": SiteReport(20, {}, withheld=("auc",)) for n in range(5)}
        reports |= {f"g{n}": SiteReport(90, {"auc": 0.75}) for n in range(giving)}
        return aggregate_reports(reports, reports, 3).overall

    assert (overall(3), overall(2)) == ({"auc": 0.75}, {})


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 40), np.float32)
    return Dataset(x, (x.sum(axis=1) > 0).astype(np.int64), ("no", "yes"))


def test_a_small_site_learns_that_joining_paid_and_the_aggregator_keeps_its_figures(tmp_path):
    initial = {"weight": np.zeros((2, 40), np.float32), "bias": np.zeros(2, np.float32)}
    sites = {"large": (600, 300, 600), "small": (20, 200, 600), "hurried": (100, 4, 0)}
    turn = threading.RLock()
    with InProcess(tmp_path, initial=initial, rounds=3, min_clients=3) as federation:

        def start(name):
            train, test, seconds = sites[name]
            settings = WorkerSettings(
                aggregator=federation.address,
                client_id=name,
                data=tmp_path,
                state_dir=tmp_path / "sites",
                compare_seconds=seconds,
            )
            data = rows(train, train), rows(test, test + 1)
            return lambda: run_site(settings, nn.Linear(40, 2), *data, turn)

        runs = {name: in_background(start(name)) for name in sites}
        text = {name: "\n".join(run.result(240)) for name, run in runs.items()}
        assert "\n".join(start("small")()) == text["small"]
        worker, run = federation.run_worker("small")
        run.result(120)
        assert not worker.report(FinalEvaluation(2, 10))
        with pytest.raises(LimitError, match="1000 classes"):
            worker.report(FinalEvaluation(3, 10, class_counts=(10,) * 1001))
        final = federation.checkpoint(3)
    assert "The shared model is better than one trained here alone" in text["small"]
    assert "was not trained: it needs a worker.compare_seconds above" in text["hurried"]

    folder, test = tmp_path / "sites/small", rows(200, 201)
    with closing(read_journal(federation.state_dir, "default")) as journal:
        stored = journal.final_evaluations()
    assert stored["hurried"] == FinalEvaluation(3, 10, withheld=("num_examples",))
    assert np.array_equal(load_file(folder / "shared.safetensors")["weight"], final["weight"])
    alone, train = nn.Linear(40, 2), rows(20, 20)
    alone.load_state_dict({name: torch.tensor(array) for name, array in initial.items()})
    for _ in range(3):  # Twenty rows are one batch.
        optimizer = torch.optim.SGD(alone.parameters(), 0.05)
        optimizer.zero_grad()
        nn.functional.cross_entropy(alone(torch.tensor(train.x)), torch.tensor(train.y)).backward()
        optimizer.step()
    models = {name: load_file(folder / f"{name}.safetensors") for name in ("shared", "adapted")}
    models["local"] = {name: each.numpy() for name, each in alone.state_dict().items()}
    saved = json.loads((folder / "comparison.json").read_text())
    for name, model in models.items():
        logits = torch.tensor(test.x @ model["weight"].T + model["bias"])
        loss = float(nn.functional.cross_entropy(logits, torch.tensor(test.y)))
        assert getattr(stored["small"], name)["loss"].value == pytest.approx(loss, rel=1e-5)
        assert saved[name]["loss"]["value"] == pytest.approx(loss, rel=1e-5)

    with StateFolder(federation.state_dir, "default") as state:
        state.roll_back(2)
        assert state.journal.final_evaluations() == {}
