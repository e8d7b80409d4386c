"""The default screen lets honest images from another source train, and says that they differ."""

from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from fedwarden import LocalGuard
from fedwarden.data import as_model_input
from fedwarden.waffle import Screen, texture
from fedwarden.waffle.corruptions import blur, noise
from fedwarden_lab.image_sources import EQUIPMENT
from support.fashion import binary, fashion, pooled_screen

TRAIN, TEST = fashion("train"), fashion("test")
SOURCES = {
    "usual": lambda x: x / 255,
    "binary": binary,
    "soft": lambda x: blur(x, 3),
    "dim": lambda x: x / 255 * 0.05,
    "grainy": lambda x: noise(x, 0.15, rng=np.random.default_rng(0)),
}


@cache
def fitted_on(source):
    return Screen.fit(SOURCES[source](TRAIN.x[:500]), TRAIN.y[:500])


def judged(images, screen=None):
    screen = screen or pooled_screen()
    screening = screen.judge(screen.embed(images))
    return screening.accepted, [reason.code for reason in screening.reasons]


@pytest.mark.parametrize(("clean", "site"), list(permutations(SOURCES, 2)))
def test_a_site_from_another_source_is_accepted_and_reported(clean, site):
    # Clean clients in black and white vary so much that the usual images are no surprise.
    remarks = [] if (clean, site) == ("binary", "usual") else ["unfamiliar"]
    assert judged(SOURCES[site](TEST.x[:400]), fitted_on(clean)) == (True, remarks)


@pytest.mark.parametrize("equipment", EQUIPMENT)
def test_other_equipment_is_accepted_and_does_not_hide_a_fault(equipment):
    images = EQUIPMENT[equipment](as_model_input(TEST.x[:100], images=True))
    assert judged(images)[0]
    assert judged(blur(images)) == (False, ["too_blurred"])
    assert judged(noise(images, rng=np.random.default_rng(0))) == (False, ["too_noisy"])


@pytest.mark.parametrize("beta", [9, 11, 15, 19])
def test_blur_is_refused_at_every_harmful_strength(beta):
    assert judged(blur(TEST.x[:100], beta)) == (False, ["too_blurred"])


@pytest.mark.parametrize("sigma", [0.5, 1, 2, 10])
def test_noise_is_refused_at_every_harmful_strength(sigma):
    noisy = noise(TEST.x[:100], sigma, rng=np.random.default_rng(0))
    assert judged(noisy) == (False, ["too_noisy"])


def test_strong_noise_is_refused_when_it_was_stored_as_bytes():
    noisy = noise(TEST.x[:100], 1, rng=np.random.default_rng(0)).clip(0, 1)
    assert judged(np.uint8(noisy * 255)) == (False, ["too_noisy"])


def test_a_refusal_says_how_many_of_the_images_are_faulty():
    screen, images = pooled_screen(), TEST.x[:400] / 255
    images[:200] = 0.5
    (reason,) = screen.judge(screen.embed(images)).reasons
    assert reason.message.startswith("About 50% of its images are blank: ")


def test_the_remark_gives_the_threshold_at_which_it_would_end():
    screen = pooled_screen()
    embedding = screen.embed(binary(TEST.x[:100]))
    screening = screen.judge(embedding)
    distance = screen.with_threshold(100).judge(embedding).score
    assert screening.score == screening.threshold < distance
    assert f"they are {distance:.2f} times as far" in screening.reasons[0].message


def test_a_guard_keeps_the_remark_and_records_no_refusal():
    guard = LocalGuard(screen=pooled_screen())
    screening = guard.screen("a", pooled_screen().embed(binary(TEST.x[:100])))
    stored = guard.store.read("default", ["a"]).screenings["a"]
    assert (stored.reasons, stored.refusals) == (screening.reasons, ())
    assert list(guard.eligible(["a"])) == ["a"]


@pytest.mark.parametrize("stored", ["screen-v1-", "screens-239a561/", "screens-1373b56/"])
def test_a_stored_screen_accepts_another_source_too(stored):
    screen = Screen.load(Path(__file__).parents[2] / f"fixtures/{stored}pooled.safetensors")
    step = 28 // screen.recipe.height
    images = TEST.x[:400, ::step, ::step]
    assert judged(SOURCES["soft"](images), screen) == (True, ["unfamiliar"])
    assert judged(blur(images), screen) == (False, ["too_blurred"])


@pytest.mark.parametrize("share", [0, 0.2, 0.7, 1])
def test_the_statistics_of_a_mix_follow_from_those_of_its_parts(share):
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, (10_000, 6)), rng.normal(range(6), 0.3, (10_000, 6))
    count = round(share * 10_000)
    mixed = texture.mix(texture.pool(first), texture.pool(second)[None], np.array([share]))
    actual = texture.pool(np.concatenate([second[:count], first[count:]]))
    np.testing.assert_allclose(mixed[0, 0], actual, atol=0.03)
