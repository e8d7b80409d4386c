import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.errors import FormatError, InputError
from fedwarden.recipe import METHODS
from fedwarden.waffle import Recipe, embed
from fedwarden.waffle.corruptions import noise
from support.fashion import fashion

POOLED = Recipe("pooled", 28, 28)
X = fashion("test").x[:30]


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_the_images_gives_one_embedding(method):
    recipe, colour = Recipe(method, 28, 28), np.stack([X] * 3, axis=-1)
    expected = embed(recipe, X)
    forms = (X / 255, X.astype(float), X[:, None], colour, colour.transpose(0, 3, 1, 2), X[::-1])
    results = [embed(recipe, form) for form in forms]
    results.append(embed(recipe, X / 127.5 - 1, pixel_range=(-1, 1)))
    results.append(embed(recipe, X.astype(np.uint16) * 257))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-3)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    method=st.sampled_from(METHODS),
    height=st.integers(16, 35),
    width=st.integers(16, 35),
    scales=st.integers(2, 4),
    brightest=st.sampled_from([0, 255]),
)
def test_an_embedding_is_finite_and_of_the_recipes_size(method, height, width, scales, brightest):
    recipe = Recipe(method, height, width, scales=scales, angles=2)
    images = np.random.default_rng(0).integers(0, brightest + 1, (20, height, width), np.uint8)
    embedding = embed(recipe, images)
    assert (embedding.shape, embedding.dtype) == ((recipe.embedding_size,), np.float64)
    assert np.isfinite(embedding).all()


def test_a_large_site_is_sampled_across_its_whole_order():
    halves = np.concatenate([np.zeros_like(X), X]).repeat(20, axis=0)
    embedding = embed(Recipe("pooled", 28, 28, max_images=200), halves)
    assert embedding[0] == 200
    assert embedding[1] == pytest.approx(embed(POOLED, halves[::20])[1], abs=0.15)


@pytest.mark.parametrize("sigma", [0.5, 2, 20])
def test_noise_is_not_taken_for_another_scale(sigma):
    noisy = noise(X, sigma, rng=np.random.default_rng(0))
    np.testing.assert_array_equal(embed(POOLED, noisy), embed(POOLED, noisy, pixel_range=(0, 1)))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (X[:19], "at least 20 images.*got 19"),
        (X[:0], "at least 20 images.*got 0"),
        (X[:, :20], "are 20 x 28, and the screen is for 28 x 28"),
        (X.reshape(30, -1), "must be N x H x W"),
        (X / 127.5 - 1, "not on the scale from 0 to 1"),
        ((X - X.mean()) / X.std(), "not on the scale from 0 to 1"),
        (X + 0.5, "not on the scale from 0 to 1"),
        (X.astype(np.uint16) * 16, "not on the scale from 0 to 1"),
        (np.where(X == 255, np.nan, X / 255), "NaN"),
    ],
)
def test_unusable_images_are_refused_with_the_cause(images, message):
    with pytest.raises(InputError, match=message):
        embed(POOLED, images)


@pytest.mark.parametrize(
    "change",
    [
        {"method": "dct"},
        {"height": 7},
        {"width": 10**6},
        {"scales": 40},
        {"angles": 0},
        {"min_images": 1},
        {"max_images": 10**9},
        {"version": 0},
        {"height": 28.0},
    ],
    ids=str,
)
def test_a_recipe_out_of_bounds_is_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Recipe(**vars(POOLED) | change)


def test_a_newer_recipe_is_refused_by_name():
    with pytest.raises(FormatError, match="recipe has format version 2"):
        Recipe("future", 28, 28, version=2)


def test_importing_needs_no_extra_and_judging_neither_torch_nor_scikit_learn():
    program = """
import sys, numpy
from fedwarden.errors import MissingExtraError
from fedwarden.waffle import Recipe, Screen, embed
assert not {"kymatio", "scipy", "safetensors", "PIL"} & set(sys.modules)
arguments = Recipe("pooled", 8, 8), numpy.zeros((20, 8, 8))
sys.modules["scipy"] = None
try:
    embed(*arguments)
except MissingExtraError as error:
    print(error)
del sys.modules["scipy"]
embed(*arguments)
screen = Screen.load(sys.argv[1])
screen.judge(screen.embed(numpy.zeros((20, 14, 14))))
assert not {"torch", "sklearn"} & set(sys.modules)
"""
    screen = Path(__file__).parents[2] / "fixtures/screens-1373b56/wst.safetensors"
    done = subprocess.run([sys.executable, "-c", program, screen], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "[waffle] extra" in done.stdout
