"""Every built-in metric has scikit-learn's value, whatever the layout or the logits' size."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk
from torch import nn

from fedwarden import InputError, LocalGuard
from support.tasks import evaluator

seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)
IGNORED = -100


class Logits(nn.Module):
    """Gives its inputs. Its parameter shows that they are no probabilities, even from 0 to 1."""

    def __init__(self, dtype):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros((), dtype=dtype))

    def forward(self, x):
        return x + self.shift


def scored(outputs, targets, loss="cross-entropy", dtype=torch.float32):
    test = torch.tensor(np.array(outputs), dtype=dtype), targets
    return LocalGuard(Logits(dtype), test=test, loss=loss).evaluate({}).metrics


def figures(*arguments):
    return {name: value for name, value in scored(*arguments).items() if name != "loss"}


def normal(rng, *shape):
    return rng.standard_normal(shape, "f4").astype("f8")


def with_ignored(rng, targets, share):
    return np.where(rng.random(targets.shape) < share, IGNORED, targets)


def mean_auc(problems):
    areas = [sk.roc_auc_score(y, z) for y, z in problems if len(set(y)) == 2]
    return {"auc": np.mean(areas)} if areas else {}


def of_two_classes(z, y):
    recalls = sk.recall_score(y, z > 0, labels=[0, 1], average=None, zero_division=0)
    return {
        "accuracy": sk.accuracy_score(y, z > 0),
        "macro_f1": sk.f1_score(y, z > 0, average="macro", zero_division=0),
        **{("specificity", "sensitivity")[label]: recalls[label] for label in set(y)},
        **mean_auc([(y, z)]),
    }


@seeded
@given(generators, st.integers(1, 40), st.sampled_from([0, 62, -62, 3000]), st.booleans())
def test_two_classes_in_every_layout_and_at_any_size_of_logit(rng, count, offset, tied):
    z = (normal(rng, count).round(0 if tied else 3) + offset).astype("f4")
    y = rng.integers(2, size=count)
    expected, pair = pytest.approx(of_two_classes(z, y)), np.stack([-z / 2, z / 2], 1)
    assert figures(z, y) == expected
    assert figures(z[:, None], y[:, None] * 1.0, "bce") == expected
    assert figures(z[:, None, None, None], y == 1, "bce") == expected
    assert figures(z, 0.1 + 0.8 * y, "bce") == expected
    assert figures([*z, 9], [*y, IGNORED], "bce") == expected
    assert figures(pair, y) == expected
    assert figures(pair, np.eye(2)[y]) == expected


@seeded
@given(generators, st.integers(1, 40), st.integers(3, 6))
def test_many_classes_in_every_layout(rng, count, classes):
    z, y = normal(rng, count, classes), rng.integers(classes, size=count)
    expected = {
        "accuracy": sk.accuracy_score(y, z.argmax(1)),
        "loss": sk.log_loss(y, softmax(z, 1), labels=range(classes)),
        "macro_f1": sk.f1_score(y, z.argmax(1), average="macro", zero_division=0),
        **mean_auc((y == c, softmax(z, 1)[:, c]) for c in range(classes)),
    }
    for outputs, targets in [(z, y), (z, np.eye(classes)[y]), (z[..., None, None], y[:, None])]:
        assert scored(outputs, targets) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("low", [60, 800, 1e5])
@pytest.mark.parametrize("classes", [1, 2, 3])
def test_a_perfect_ranking_has_an_auc_of_1_however_sure_the_model_is(low, classes):
    z = np.pad(low + np.arange(6.0)[:, None], ((0, 0), (classes - 1, 0)))
    y = np.repeat([0, max(1, classes - 1)], 3)
    assert (figures(z, y)["auc"], figures(z, y[::-1])["auc"]) == (1, 0)


def test_a_class_that_the_model_rules_out_leaves_the_metrics_defined():
    class Masked(nn.Module):
        def forward(self, z):
            return z.masked_fill(z == 0, -torch.inf)

    z, y = np.array([[3, 0, 0], [0, 2, -1], [-1, 0, 2]], "f4"), np.arange(3)
    found = evaluator(Masked(), z, y, "cross-entropy").evaluate({}).metrics
    assert (found["accuracy"], found["auc"], found["macro_f1"]) == (1, 1, 1)


@seeded
@given(generators, st.integers(4, 40), st.sampled_from([0, 62]), st.sampled_from([0, 0.3]))
def test_several_labels_of_which_some_are_ignored(rng, count, offset, share):
    z = normal(rng, count, 4).round(1) + offset
    y = with_ignored(rng, (rng.random((count, 4)) < [0, 0.2, 0.5, 0.5]) * 1, share)
    counted = y != IGNORED
    labels = [(y[rows, at], z[rows, at]) for at, rows in enumerate(counted.T) if rows.any()]
    expected = {
        "accuracy": sk.accuracy_score(y[counted], z[counted] > 0),
        "macro_f1": np.mean([sk.f1_score(t, s > 0, zero_division=0) for t, s in labels]),
        **mean_auc(labels),
    }
    assert figures(z, y, "bce") == pytest.approx(expected)


@seeded
@given(generators, st.integers(2, 30), st.sampled_from([(1, 1), (1, 3), (4, 5)]))
def test_values_in_every_layout(rng, count, shape):
    z, y = normal(rng, count, np.prod(shape)), normal(rng, count, np.prod(shape)) - 100
    expected = {
        "loss": sk.mean_squared_error(y, z),
        "mae": sk.mean_absolute_error(y, z),
        "rmse": sk.root_mean_squared_error(y.ravel(), z.ravel()),
        "r2": sk.r2_score(y.astype("f4"), z),
    }
    for layout in [(-1,), shape, (1, *shape), (*shape, 1)]:
        found = scored(z.reshape(count, *layout), y.reshape(count, *layout), "mse")
        assert found == pytest.approx(expected, rel=1e-3)


def test_r2_leaves_out_a_constant_target():
    assert figures([[1, 7], [2, 7], [5, 7]], [[1, 0], [3, 0], [5, 0]], "mse")["r2"] == 7 / 8


def test_a_model_in_double_precision_is_scored_in_it():
    z, y = 1e9 + np.array([1, 2, 5]), 1e9 + np.array([1, 3, 5])
    assert figures(z, y, "mse", torch.float64)["r2"] == pytest.approx(sk.r2_score(y, z))


@seeded
@given(generators, st.integers(2, 4), st.sampled_from([0, 0.3]), st.sampled_from([0, 50]))
def test_a_map_of_classes_and_its_one_hot_masks_in_every_layout(rng, classes, share, background):
    z, y = normal(rng, 3, 5, 6, classes), rng.integers(classes, size=(3, 5, 6))
    z[..., 0] += background
    y = with_ignored(rng, y, share)
    truth, guess = y[y != IGNORED], z.argmax(-1)[y != IGNORED]
    foreground = sorted({*truth, *guess} - {0})
    expected = {
        "accuracy": sk.accuracy_score(truth, guess),
        "dice": sk.f1_score(truth, guess, labels=foreground, average="macro", zero_division=0),
    }
    assert not (background and expected["dice"])
    masks = np.where(y[..., None] == IGNORED, IGNORED, np.eye(classes)[y.clip(0)])
    for axis in (1, -1):
        outputs, one_hot = np.moveaxis(z, -1, axis), np.moveaxis(masks, -1, axis)
        for loss in ("cross-entropy", "dice"):
            assert figures(outputs, y, loss) == pytest.approx(expected)
            assert figures(outputs, y[:, None], loss) == pytest.approx(expected)
        for loss in ("cross-entropy", "dice", "bce"):
            assert figures(outputs, one_hot, loss) == pytest.approx(expected)
        assert scored(outputs, one_hot) == scored(outputs, y)
    signals = (np.moveaxis(each.reshape(3, 30, classes), -1, 1) for each in (z, masks))
    assert figures(*signals, "dice") == pytest.approx(expected)


@seeded
@given(generators, st.sampled_from([0, 0.3]), st.sampled_from(["bce", "dice", "cross-entropy"]))
def test_one_mask_in_every_layout(rng, share, loss):
    z, y = normal(rng, 3, 5, 6), with_ignored(rng, rng.integers(2, size=(3, 5, 6)), share)
    truth, guess = y[y != IGNORED], z[y != IGNORED] > 0
    expected = {"accuracy": sk.accuracy_score(truth, guess), "dice": sk.f1_score(truth, guess)}
    expected["loss"] = scored(z[:, None], y[:, None], loss)["loss"]
    for outputs in (z, z[:, None], z[..., None]):
        for targets in (y, y[:, None], y[..., None]):
            assert scored(outputs, targets, loss) == pytest.approx(expected, rel=1e-5)


@seeded
@given(generators, st.sampled_from([0, 0.3]), st.sampled_from(["bce", "dice"]))
def test_masks_that_overlap_with_their_channels_first_or_last(rng, share, loss):
    z, y = normal(rng, 2, 5, 6, 3), (rng.random((2, 5, 6, 3)) < [0.2, 0.5, 0.8]) * 1
    y = with_ignored(rng, y, share)
    counted = y != IGNORED
    channels = [(y[..., c][counted[..., c]], z[..., c][counted[..., c]] > 0) for c in range(3)]
    first = scored(np.moveaxis(z, -1, 1), np.moveaxis(y, -1, 1), loss)
    assert first["accuracy"] == pytest.approx(sk.accuracy_score(y[counted], z[counted] > 0))
    assert first["dice"] == pytest.approx(np.mean([sk.f1_score(*each) for each in channels]))
    assert scored(z, y, loss) == pytest.approx(first, rel=1e-5)


@pytest.mark.parametrize("loss", ["bce", "dice", "cross-entropy"])
def test_ignored_pixels_are_as_good_as_absent_and_have_no_gradient(loss):
    rng = np.random.default_rng(0)
    z, y = normal(rng, 4, 1, 5, 8), rng.integers(2, size=(4, 1, 5, 8))
    y[..., 6:] = y[3] = IGNORED
    assert scored(z, y, loss) == pytest.approx(scored(z[:3, ..., :6], y[:3, ..., :6], loss))
    bound, outputs = evaluator(nn.Identity(), z, y, loss), torch.tensor(z, requires_grad=True)
    bound.objective.losses(outputs, torch.from_numpy(bound.samples.targets)).sum().backward()
    np.testing.assert_array_equal(outputs.grad == 0, y == IGNORED)
    with pytest.raises(InputError, match="none counts"):
        scored(z, np.full_like(y, IGNORED), loss)


@seeded
@given(generators, st.sampled_from([0, 0.3]))
def test_tokens_in_every_layout(rng, share):
    z, y = normal(rng, 4, 6, 9), with_ignored(rng, rng.integers(9, size=(4, 6)), share)
    truth, logits = y[y != IGNORED], z[y != IGNORED]
    expected = {
        "accuracy": sk.accuracy_score(truth, logits.argmax(1)),
        "perplexity": np.exp(sk.log_loss(truth, softmax(logits, 1), labels=range(9))),
    }
    one_hot = np.where(y[..., None] == IGNORED, IGNORED, np.eye(9)[y.clip(0)])
    for outputs, targets in [(z, y), (z.swapaxes(1, 2), y), (z, y[..., None]), (z, one_hot)]:
        assert figures(outputs, targets) == pytest.approx(expected, rel=1e-5)


@seeded
@given(generators, st.integers(8, 40), st.sampled_from([0, 3000]))
def test_concordance_is_the_auc_of_each_failure_against_those_who_outlive_it(rng, count, offset):
    z, times = normal(rng, count).round() + offset, rng.integers(2, 8, size=count)
    events, areas, pairs = rng.random(count) < 0.7, [], []
    times[0], events[0] = 1, True
    for time in set(times[events]):
        failed = ((times == time) & events)[times >= time]
        if not failed.all():
            areas.append(sk.roc_auc_score(failed, z[times >= time]))
            pairs.append(failed.sum() * (~failed).sum())
    expected = pytest.approx({"concordance": np.average(areas, weights=pairs)})
    assert figures(z, np.stack([times, events], 1), "cox") == expected
    assert figures(z[:, None], np.stack([events, times], 1), "cox") == expected


@pytest.mark.parametrize(("order", "which"), [(1, "second"), (-1, "first")])
def test_a_status_of_1_or_2_is_refused_by_name(order, which):
    y = np.array([[30, 1], [45, 2], [12, 2], [80, 1]])[:, ::order]
    with pytest.raises(InputError, match=f"the {which}, which looks like the status, holds 1, 2. "):
        scored([1, 2, 3, 4], y, "cox")
