import numpy as np
import pytest

from fedwarden.errors import InputError
from fedwarden.waffle import Recipe, spectra
from fedwarden.waffle.classifier import synthetic_clients
from fedwarden.waffle.corruptions import blur, noise
from support.fashion import fashion


@pytest.mark.parametrize("count", [12, 90])
def test_the_representant_is_the_weighted_sum_of_principal_components(count):
    images = np.random.default_rng(0).normal(size=(count, 8, 8))
    values, vectors = np.linalg.eigh(np.cov(images.reshape(count, 64), rowvar=False))
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(64)])
    expected = (vectors @ values / values.sum()).reshape(8, 8)
    np.testing.assert_allclose(spectra.representant(images), expected, atol=1e-9)


def test_identical_images_have_a_blank_representant():
    assert not spectra.representant(np.ones((20, 8, 8))).any()


def test_the_fourier_window_is_the_central_half():
    wave = np.tile(np.cos(2 * np.pi * 2 * np.arange(16) / 16), (16, 1))
    expected = np.zeros((8, 8))
    expected[4, [2, 4, 6]] = 128, 256, 128
    np.testing.assert_allclose(spectra.fourier(1 + wave[None])[0], expected, atol=1e-9)


def test_energies_are_kymatios_first_order_averaged_over_space():
    images = np.random.default_rng(0).normal(size=(4, 64, 48))
    recipe = Recipe("pooled", 64, 48)
    expected = spectra.scatter(recipe, images)[:, 1:].mean(axis=(2, 3)).reshape(4, 3, 6)
    result = spectra.energies(recipe, images)
    np.testing.assert_allclose(result.mean(axis=0), expected.mean(axis=0), rtol=0.06)


def test_blur_spreads_a_point_into_the_stated_kernel():
    point = np.zeros((1, 21, 21))
    point[0, 10, 10] = 1
    kernel = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 2.0**2))
    expected = np.pad(np.outer(kernel, kernel) / kernel.sum() ** 2, 5)
    np.testing.assert_allclose(blur(point, 11)[0], expected, atol=1e-7)


def test_blur_keeps_channels_apart_and_takes_a_size_for_each_image():
    x = np.zeros((2, 28, 28, 3), np.uint8)
    x[..., 1] = fashion("test").x[:2]
    result = blur(x, [1, 7])
    assert not result[..., [0, 2]].any()
    np.testing.assert_allclose(result[0], x[0] / 255, atol=1e-7)
    np.testing.assert_allclose(result[1, ..., 1], blur(x[1:, ..., 1], 7)[0], atol=1e-7)
    with pytest.raises(InputError, match="odd"):
        blur(x, 4)


def test_noise_is_on_the_signed_scale_and_unclipped():
    white = np.ones((50, 28, 28), np.float32)
    signed = 2 * noise(white, 0.5, rng=np.random.default_rng(0)) - 1
    assert signed.mean() == pytest.approx(1, abs=0.01)
    assert signed.std() == pytest.approx(0.5, abs=0.01)
    assert (white == 1).all()


def test_half_of_the_synthetic_clients_are_corrupted():
    images = np.random.default_rng(0).normal(size=(8000, 8, 8)).astype(np.float32)
    clients = list(synthetic_clients(images, 1.0, np.random.default_rng(1)))
    assert {x.shape for x, _ in clients} == {(100, 8, 8)}
    kinds = [(bad, int(np.digitize(x.std(), (0.9, 1.1)))) for x, bad in clients]
    assert set(kinds) == {(True, 0), (False, 1), (True, 2)}
    assert kinds.count((False, 1)) == pytest.approx(40, abs=2)
    assert kinds.count((True, 0)) == pytest.approx(20, abs=2)
