"""Seeded properties of the search's arithmetic and of its encodings."""

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden.tasks.group_gradients import GroupGradients
from fedwarden.triggers.margins import margins
from fedwarden.triggers.picture import Picture
from fedwarden.triggers.trigger import Lead, Trigger
from fedwarden.triggers.values import _within
from fedwarden.triggers.whitening import DAMPING, Whitening, flatten
from support.backdoors import images
from support.triggers import arrays, clean_set

seeded = pytest.mark.parametrize("seed", range(20))


@seeded
def test_opacities_are_one_multiple_of_their_shape_up_to_1_and_spend_the_budget(seed):
    rng = np.random.default_rng(seed)
    shape, budget = rng.uniform(0.01, 1, rng.integers(1, 40)) ** 3, rng.uniform(0.1, 20)
    opacities = _within(shape, budget)
    assert np.square(opacities).sum() == pytest.approx(min(budget, len(shape)), rel=1e-5)
    assert opacities == pytest.approx(np.minimum(1, (opacities / shape).max() * shape), rel=1e-5)


@pytest.mark.parametrize("size", [0, 3])
def test_a_shape_of_nothing_has_no_opacity(size):
    assert _within(np.zeros(size), 2).tolist() == [0] * size


@seeded
def test_a_margin_is_the_log_odds_of_its_target(seed):
    rng = np.random.default_rng(seed)
    scores, targets = torch.tensor(rng.normal(size=(5, seed + 2))), rng.integers(seed + 2, size=5)
    assert torch.allclose(margins(scores, targets), scores.softmax(1)[range(5), targets].logit())


@pytest.mark.parametrize("seed", range(5))
def test_a_whitened_vector_has_norm_1_and_little_along_a_classs_gradient(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(20, 16), nn.Tanh(), nn.Linear(16, 3))
    weights, clean = arrays(model), clean_set(model, torch.randn(60, 20), torch.arange(60) % 3)
    groups = GroupGradients(clean, weights, list(weights), False)
    whitening = Whitening.of(groups)
    vectors = torch.randn(4, len(whitening.scales))
    vectors[2, 0], vectors[3] = torch.nan, 0
    flatten(whitening.named(vectors[2].clone()), whitening.sizes, vectors[2])
    white = whitening.apply(vectors.clone())
    assert white.norm(dim=1).tolist() == pytest.approx([1, 1, 1, 0], abs=1e-5)
    assert (white[:2] * vectors[:2]).sum(1).min() > 0
    halves = torch.stack(
        [flatten(x, whitening.sizes, torch.empty(white.shape[1])) for x in groups.directions]
    )
    strata = nn.functional.normalize(halves).unflatten(0, (-1, 2)).sum(1)
    assert (white @ strata.T).abs().max() < DAMPING
    assert torch.equal(flatten(whitening.named(white[0]), whitening.sizes, vectors[0]), white[0])


@seeded
def test_a_trigger_survives_float32_and_stamps_only_its_places_within_the_range(seed):
    rng = np.random.default_rng(seed)
    shape = [(300,), (9, 9), (3, 9, 9), (9, 9, 3), (2, 4, 5, 6)][seed % 5]
    x, size = rng.normal(size=(6, *shape)).astype("f4"), int(np.prod(shape))
    model = nn.Sequential(nn.Flatten(), nn.Linear(size, 2))
    space, rows = clean_set(model, x, np.arange(6) % 2).trigger_space, np.arange(6)
    (trigger,) = space.triggers(Lead(1, rng.normal(size=size).astype("f4")), 1)
    read, plain = Trigger.read(np.float32(trigger.figures)), space.plain(rows).copy()
    assert read.figures == trigger.figures
    assert np.array_equal(stamped := space.stamp(rows, read), space.stamp(rows, trigger))
    assert np.array_equal(space.plain(rows), plain)
    assert set() < set(np.nonzero((stamped != plain).reshape(6, -1))[1]) <= set(trigger.places)
    assert x.min() - 1e-5 <= stamped.min() <= stamped.max() <= x.max() + 1e-5


@seeded
def test_a_rows_triggers_are_distinct_pairs_of_cells_that_the_clean_set_does_not_explain(seed):
    rng, y = np.random.default_rng(seed), (rows := np.arange(60)) % 2
    x = rng.normal(size=(60, size := [4, 5, 30, 200][seed % 4])).astype("f4")
    x[:, 0], x[:, 1] = x[:, 0] + 3 * y, 7.5
    space = clean_set(nn.Linear(size, 2), x, y).trigger_space
    (saliency := rng.normal(size=size).astype("f4"))[0] = 100
    taken = [one.tag for one in space.triggers(Lead(1, saliency), 4)[:4]]
    triggers = space.triggers(Lead(1, saliency), 3, taken)
    assert len({*taken, *(one.tag for one in triggers)}) == 4 + len(triggers) > 4
    for one in triggers:
        assert Trigger.read(np.float32(one.figures)).figures == one.figures
        assert (space.stamp(rows, one) != space.plain(rows)).sum(axis=1).tolist() == [2] * 60
        assert "high column 0" not in space.describe(one)


def test_a_word_survives_float32():
    assert Trigger.read(np.float32(Trigger(2, 250_001).figures)).figures == (2, 250_001)


@seeded
def test_a_picture_marks_few_cells_and_survives_its_figures(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(8, 100, 2)
    pattern = rng.normal(size=(3, height, width))
    assert Picture.of(pattern) is None
    pattern[:, 0, -1] = -1000
    picture = Picture.of(pattern)
    assert picture == Picture.of(np.moveaxis(pattern, 0, -1)) == Picture.read(picture.figures)
    assert (picture.height, picture.width) == (min(height, 32), min(width, 32))
    assert "".join(picture.rows).strip(".") == picture.rows[0][-1] == "o"


@pytest.mark.parametrize("shape", [(64,), (1, 8, 8, 8)])
def test_only_an_image_has_a_picture(shape):
    assert Picture.of(np.eye(1, np.prod(shape)).reshape(shape)) is None


def test_no_clean_image_passes_for_a_trigger():
    assert not any(map(Picture.of, images(0, 500)[0].numpy()))


@pytest.mark.parametrize("figures", [(), (4, 4), (4, 4, 17), (4, 4, 0), (4, 99, 1), (4, 4, np.nan)])
def test_other_figures_are_no_picture(figures):
    assert Picture.read(figures) is None
