"""Each loss is the usual one, however the model shapes or ends its outputs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from fedwarden import InputError, LocalGuard
from fedwarden.config.factories import LOSS_NAMES
from fedwarden.tasks.objectives import OBJECTIVES
from support.tasks import KINDS, Bigram, case, evaluator

quickly = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def soft_dice(p, y):
    return 1 - ((2 * (p * y).sum((2, 3)) + 1) / ((p + y).sum((2, 3)) + 1)).mean(1)


def cox(z, y):
    at_risk = y[None, :, 0] >= y[:, None, 0]
    return y[:, 1] * ((z[:, 0].exp() * at_risk).sum(1).log() - z[:, 0])


EXPECTED = {
    "classes": lambda z, y: F.cross_entropy(z, y, reduction="none"),
    "binary": lambda z, y: F.binary_cross_entropy(z[:, 0].sigmoid(), y.float(), reduction="none"),
    "labels": lambda z, y: F.binary_cross_entropy(z.sigmoid(), y.float(), reduction="none").mean(1),
    "values": lambda z, y: (z[:, 0] - y) ** 2,
    "survival": cox,
    "tokens": lambda z, y: F.cross_entropy(z["logits"][:, :-1].mT, y[:, 1:], reduction="none").mean(
        1
    ),
    "pixels": lambda z, y: F.cross_entropy(z, y, reduction="none").mean((1, 2)),
    "mask": lambda z, y: soft_dice(z.sigmoid(), y[:, None]),
    "mask by bce": lambda z, y: F.softplus(torch.where(y, -z, z)).mean((1, 2, 3)),
    "regions": lambda z, y: soft_dice(z.softmax(1), F.one_hot(y).movedim(-1, 1)),
    "own": lambda z, y: (z - y).abs().mean(1),
}


def test_the_settings_know_every_named_loss():
    assert tuple(OBJECTIVES) == LOSS_NAMES


@pytest.mark.parametrize("kind", KINDS)
def test_the_losses_and_their_gradients_are_those_of_the_formula(kind):
    model, x, y, _ = case(kind)
    bound, everyone = evaluator(*case(kind)), slice(None)
    inputs = torch.from_numpy(x["input_ids"] if kind == "tokens" else x)
    expected = EXPECTED[kind](model(inputs), torch.from_numpy(y))
    tensors = {name: each.detach().requires_grad_() for name, each in model.named_parameters()}

    outputs = bound.runner.forward(tensors, bound.samples, everyone)
    losses = bound.objective.losses(outputs, bound.runner.targets(bound.samples, everyone))

    torch.testing.assert_close(losses, expected.float())
    torch.testing.assert_close(
        torch.autograd.grad(losses.mean(), list(tensors.values())),
        torch.autograd.grad(expected.mean(), list(model.parameters())),
    )


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "tokens"])
def test_an_offset_on_the_scores_acts_as_one_on_the_last_bias(kind):
    model = case(kind)[0]
    bound, offset = evaluator(*case(kind)), torch.linspace(0.5, 1.5, len(model.bias))
    outputs = bound.runner.forward({}, bound.samples, slice(None))
    padded = F.pad(offset, (1, 0)) if kind == "binary" else offset
    scores = bound.objective.scores(outputs) + padded
    losses = bound.objective.losses(outputs, torch.from_numpy(bound.samples.targets), scores)
    moved = bound.losses({"bias": (model.bias + offset).detach().numpy()})
    np.testing.assert_allclose(losses, moved, atol=1e-5)


class ByHand(nn.Module):
    def forward(self, z):
        return 1 / (1 + (-z).exp())


ENDINGS = [
    *[(kind, nn.Softmax(1)) for kind in ("classes", "pixels", "regions")],
    *[(kind, nn.Sigmoid()) for kind in ("classes", "binary", "labels", "mask", "mask by bce")],
    ("classes", nn.LogSoftmax(1)),
    ("binary", nn.Sequential(ByHand(), nn.Flatten(0))),
]


@pytest.mark.parametrize(("kind", "ending"), ENDINGS)
def test_a_model_that_ends_in_probabilities_scores_as_its_logits_do(kind, ending):
    model, *rest = case(kind)
    logits, ended = evaluator(model, *rest), evaluator(nn.Sequential(model, ending), *rest)
    np.testing.assert_allclose(ended.losses({}), logits.losses({}), atol=1e-5)
    assert ended.evaluate({}).metrics == pytest.approx(logits.evaluate({}).metrics, abs=1e-5)


def test_logits_that_lie_between_0_and_1_are_still_logits():
    model, x, y, loss = case("binary")
    nn.init.zeros_(model.weight), nn.init.constant_(model.bias, 0.5)
    np.testing.assert_allclose(evaluator(model, x, y, loss).scores({})[:, 1], 0.5)


def test_a_function_gets_the_probabilities_that_the_model_gives():
    model, x, y, _ = case("labels")

    def own(outputs, targets):
        return F.binary_cross_entropy(outputs, targets, reduction="none").mean(1)

    ended, logits = (
        evaluator(nn.Sequential(model, nn.Sigmoid()), x, y * 1.0, own),
        evaluator(*case("labels")),
    )
    np.testing.assert_allclose(ended.losses({}), logits.losses({}), atol=1e-5)
    np.testing.assert_allclose(ended.scores({}), logits.scores({}), atol=1e-5)


def test_padding_and_ignored_tokens_do_not_count():
    tokens, mask = np.array([[1, 2, 3, 0], [0, 0, 4, 5]]), np.array([[1, 1, 1, 0], [0, 0, 1, 1]])
    inputs = {"input_ids": tokens, "attention_mask": mask}
    shifted = [[2, 3, -100, -100], [-100, -100, 5, -100]]
    for targets in (tokens, np.where(mask, tokens, -100), shifted):
        assert (
            evaluator(Bigram(), inputs, targets, "cross-entropy").samples.targets.tolist()
            == shifted
        )


@quickly
@given(st.integers(0, 2**32), st.integers(2, 30))
def test_cox_takes_ties_any_order_and_either_column_first(seed, count):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((count, 1), "f4")
    y = np.stack([1e9 + rng.integers(5, size=count), rng.integers(2, size=count)], 1)
    expected = cox(torch.from_numpy(z), torch.from_numpy(y))
    for targets in (y, y[:, ::-1]):
        losses = evaluator(nn.Identity(), z, targets, "cox").losses({})
        np.testing.assert_allclose(losses, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("values", {"loss": "cross-entropy"}, "whole numbers from 0. For a task other"),
        ("values", {"loss": "huber"}, "a function or one of .*'cox'.*got 'huber'"),
        ("values", {"loss": "bce"}, "needs targets from 0 to 1"),
        ("values", {"loss": "dice"}, "an output for each pixel"),
        ("values", {"loss": "cox"}, "a time and an event"),
        ("values", {"y": np.zeros((60, 2))}, r"output of shape \(1,\).*target has shape \(2,\)"),
        ("values", {"y": np.full(60, np.nan)}, "NaN"),
        ("values", {"x": np.zeros((60, 5))}, "cannot be run on the clean set"),
        ("values", {"x": np.zeros((3, 4)), "y": np.zeros(3)}, "at least 4 samples, and has 3"),
        ("values", {"loss": F.l1_loss, "y": np.zeros((60, 1))}, 'got \\(\\).*reduction="none"'),
        ("values", {"loss": lambda z, y: (z - y) ** 2}, r"got \(3, 3\)"),
        ("values", {"loss": lambda z, y: z[:, 0].detach() - y}, "no gradient"),
        ("values", {"loss": lambda z, y: z["logits"]}, "The loss fails on the clean set"),
        ("values", {"policy": "triguard"}, "needs one class a sample"),
        ("survival", {"y": np.full((60, 2), 5)}, "Neither target .* is an event"),
        ("survival", {"y": np.tile([5, 0], (60, 1))}, "at least 2 events, and has 0"),
        ("pixels", {"y": np.full((60, 8, 9), 255)}, "the label 255; the model has 3 classes"),
        ("pixels", {"y": np.zeros((60, 9, 8))}, "a class for each sample, token or pixel"),
        ("pixels", {"y": np.full((60, 8, 9), -100)}, "none counts"),
    ],
)
def test_what_does_not_fit_is_refused_at_the_start_with_its_cause(kind, change, cause):
    given = dict(zip(("model", "x", "y", "loss"), case(kind), strict=True)) | change
    with pytest.raises(InputError, match=cause):
        LocalGuard(clean=(given.pop("x"), given.pop("y")), **given)


def test_a_recurrent_model_is_run_without_its_dropout():
    model, tokens = nn.GRU(4, 3, 2, batch_first=True, dropout=0.5), torch.randn(6, 5, 4)
    scores = evaluator(model, tokens, np.zeros((6, 5)), "cross-entropy").scores({})
    np.testing.assert_allclose(scores, model.eval()(tokens)[0].detach(), atol=1e-6)
