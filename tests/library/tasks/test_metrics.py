"""`evaluate` gives the figures that suit the task."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedwarden import Evaluation, InputError, LocalGuard
from fedwarden.tasks.metrics import of_risks
from fedwarden.v1 import evaluation_pb2
from fedwarden.wire.verdicts import EVALUATION
from support.tasks import KINDS, case


def score(outputs, targets, loss="cross-entropy", **options):
    test = np.array(outputs, "f4"), np.array(targets)
    return LocalGuard(nn.Identity(), test=test, loss=loss, **options).evaluate({})


def figures(*arguments):
    return {name: value for name, value in score(*arguments).metrics.items() if name != "loss"}


@pytest.mark.parametrize("loss", ["cross-entropy", "bce"])
def test_two_classes(loss):
    assert figures([-2, -1, 2, 1, 3], [0, 0, 0, 1, 1], loss) == pytest.approx(
        {"accuracy": 0.8, "auc": 5 / 6, "macro_f1": 0.8, "sensitivity": 1, "specificity": 2 / 3}
    )


def test_a_site_that_lacks_classes_gets_only_the_figures_that_it_defines():
    assert figures([1, -1], [1, 1]).keys() == {"accuracy", "macro_f1", "sensitivity"}
    assert figures([[2, 0, 1], [0, 0, 1], [3, 0, 0]], [0, 2, 2]) == pytest.approx(
        {"accuracy": 2 / 3, "macro_f1": 2 / 3, "auc": 0.5}
    )


def test_several_labels():
    assert figures([[1, -1], [-1, 2], [2, 1]], [[1, 0], [0, 1], [0, 1]], "bce") == pytest.approx(
        {"accuracy": 5 / 6, "auc": 0.75, "macro_f1": 5 / 6}
    )


def test_values_have_no_accuracy():
    found = score([1, 2, 5], [1, 3, 5], "mse")
    expected = {"loss": 1 / 3, "mae": 1 / 3, "rmse": 3**-0.5, "r2": 7 / 8}
    assert found.metrics == pytest.approx(expected)
    assert np.isnan(found.accuracy)


def test_masks_and_class_maps():
    logits, mask = np.array([[[1, 1], [-1, -1]]]), [[[1, 0], [0, 0]]]
    expected = pytest.approx({"accuracy": 0.75, "dice": 2 / 3})
    assert figures(logits, mask, "dice") == expected
    assert figures(logits[:, None], mask, "bce") == expected
    assert figures(np.stack([-logits, logits], 1), mask, "dice") == expected
    assert figures(logits[:, None], [[[1, -100], [0, 0]]]) == {"accuracy": 1, "dice": 1}


def test_perplexity_counts_tokens_and_not_samples():
    logits = np.log([[[0.5, 0.25, 0.25]] * 2] * 2)
    assert figures(logits, [[0, 0], [1, -100]]) == pytest.approx(
        {"accuracy": 2 / 3, "perplexity": 16 ** (1 / 3)}
    )


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 1)), min_size=1))
def test_concordance_is_the_share_of_comparable_pairs_in_order(patients):
    pairs = [
        (np.sign(risk - other) + 1) / 2
        for risk, time, event in patients
        for other, until, failed in patients
        if event and (until > time or (until == time and not failed))
    ]
    expected = {"concordance": np.mean(pairs)} if pairs else {}
    assert of_risks(*np.array(patients).T) == pytest.approx(expected)


def test_the_cox_loss_of_a_large_set_has_everyone_at_risk():
    times = np.stack([np.arange(1500), np.ones(1500)], 1)
    assert score(np.zeros(1500), times, "cox").loss == pytest.approx(np.log(times[:, 0] + 1).mean())


@pytest.mark.parametrize("kind", KINDS)
def test_a_ruined_model_has_no_finite_loss_and_raises_nothing(kind):
    model, x, y, loss = case(kind)
    ruined = {name: torch.full_like(each, torch.nan) for name, each in model.state_dict().items()}
    assert np.isnan(LocalGuard(model, test=(x, y), loss=loss).evaluate(ruined).loss)


def test_the_users_metrics_see_the_whole_set_in_the_models_own_form():
    model, x, y, _ = case("tokens", count=1200)

    def metrics(outputs, targets):
        assert outputs["logits"].shape == (1200, 5, 7)
        assert torch.equal(targets, torch.from_numpy(y))
        return {"first": outputs["hidden"][:, 0].mean()}

    found = LocalGuard(model, test=(x, y), metrics=metrics).evaluate({}).metrics
    assert found.keys() == {"accuracy", "first", "loss", "perplexity"}
    assert found["first"] == pytest.approx(y[:, 0].mean())


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [(lambda z, y: 0.5, "must be a mapping"), (lambda z, y: {"all": z}, "The metrics failed")],
)
def test_faulty_metrics_are_refused_at_the_start(metrics, cause):
    with pytest.raises(InputError, match=cause):
        LocalGuard(nn.Identity(), test=([1.0, 2.0], [0, 1]), metrics=metrics)


def test_scoring_needs_no_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert figures([1, -1], [1, 1]) == {"accuracy": 0.5, "macro_f1": 1 / 3, "sensitivity": 0.5}


def test_the_figures_travel_and_a_message_without_them_has_two():
    found = score([-2, 2, 1], [0, 0, 1])
    assert EVALUATION.decode(EVALUATION.encode(found)) == found
    plain = EVALUATION.decode(evaluation_pb2.Evaluation(accuracy=0.5, loss=2, num_examples=3))
    assert plain == Evaluation(0.5, 2, 3, {"accuracy": 0.5, "loss": 2})


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/how-to/tasks.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert re.findall(r"'(\w+)':", capsys.readouterr().out) == ["loss", "worst"]
