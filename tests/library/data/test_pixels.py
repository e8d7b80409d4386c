"""The same pixels give the same input from any container, and what is changed is told."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fedwarden.data import as_model_input, load_dataset
from fedwarden.errors import DataWarning, InputError, LimitError
from fedwarden.waffle.pixels import Images

pytestmark = pytest.mark.filterwarnings("error::fedwarden.errors.DataWarning")

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (9, 12), dtype=np.uint8)
COLOUR = RNG.integers(0, 256, (9, 12, 3), dtype=np.uint8)
DEEP = RNG.integers(0, 2**16, (9, 12), dtype=np.uint16)
INK = GREY > 127


def folder(root, *images, suffix="png", **options):
    (root / "a").mkdir(parents=True)
    for number, image in enumerate(images):
        image = image if isinstance(image, Image.Image) else Image.fromarray(image)
        image.save(root / f"a/{number}.{suffix}", **options)
    return root


def npz(root, *images):
    np.savez(root / "data.npz", x=np.stack(images), y=np.zeros(len(images)))
    return root / "data.npz"


def inputs(path, **options):
    return as_model_input(load_dataset(path, **options).x)


def drawing(shade):
    return np.dstack([np.full_like(COLOUR, shade), INK.astype(np.uint8) * 255])


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "pgm", "gif"])
def test_grey_is_the_same_in_every_format(tmp_path, suffix):
    result = inputs(folder(tmp_path, GREY, suffix=suffix))
    np.testing.assert_array_equal(result, as_model_input(GREY[None]))


@pytest.mark.parametrize(
    ("image", "suffix", "shown"),
    [
        (Image.fromarray(INK), "png", INK[..., None] * 255),
        (Image.fromarray(INK), "tif", INK[..., None] * 255),
        (Image.fromarray(GREY).convert("LA"), "png", GREY[..., None]),
        (Image.fromarray(GREY).convert("P"), "png", GREY[..., None]),
        (Image.fromarray(COLOUR).quantize(), "png", COLOUR),
        (Image.fromarray(COLOUR).convert("RGBA"), "png", COLOUR),
        (Image.fromarray(COLOUR).convert("CMYK"), "tif", COLOUR),
        (Image.fromarray(COLOUR), "ppm", COLOUR),
    ],
    ids=["1-bit", "fax", "opaque grey", "grey palette", "palette", "opaque", "CMYK", "PPM"],
)
def test_every_mode_gives_the_pixels_that_are_shown(tmp_path, image, suffix, shown):
    result = inputs(folder(tmp_path, image, suffix=suffix))
    np.testing.assert_array_equal(result, as_model_input(shown[None]))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    pixels=st.sampled_from([GREY, COLOUR, DEEP]),
    size=st.none() | st.tuples(st.integers(8, 20), st.integers(8, 20)),
    channels=st.sampled_from([None, 1, 3]),
    bit_depth=st.sampled_from([None, 16]),
)
def test_a_folder_and_a_file_agree(tmp_path_factory, pixels, size, channels, bit_depth):
    root = tmp_path_factory.mktemp("agree")
    options = {"size": size, "channels": channels, "bit_depth": bit_depth}
    result = inputs(folder(root / "images", pixels), **options)
    assert result.shape == (1, channels or np.atleast_3d(pixels).shape[2], *(size or (9, 12)))
    for stored in (pixels, np.atleast_3d(pixels).transpose(2, 0, 1)):
        np.testing.assert_array_equal(inputs(npz(root, stored), **options), result)


@pytest.mark.parametrize("stored", [COLOUR.astype(np.int64), COLOUR.astype(float), COLOUR / 255])
def test_a_files_images_are_made_grey_and_small_as_pillow_does(tmp_path, stored):
    shown = Image.fromarray(COLOUR).convert("L").resize((8, 9), Image.Resampling.LANCZOS)
    result = inputs(npz(tmp_path, stored), size=(9, 8), channels=1)
    np.testing.assert_allclose(result[0, 0], np.asarray(shown) / 255, atol=1.5 / 255)


def test_a_fourth_channel_of_a_file_is_kept_unless_colour_is_asked_for(tmp_path):
    path = npz(tmp_path, np.dstack([COLOUR, GREY]))
    assert inputs(path, size=(8, 8)).shape == (1, 4, 8, 8)


def test_masks_are_not_parted_from_their_images_by_a_size(tmp_path):
    np.savez(path := tmp_path / "masks.npz", x=GREY[None], y=INK[None])
    assert load_dataset(path, as_classes=False, size=(9, 12), channels=3).x.shape == (1, 9, 12, 3)
    with pytest.raises(InputError, match="cannot be resized"):
        load_dataset(path, as_classes=False, size=(8, 8))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept(tmp_path, suffix):
    x = load_dataset(folder(tmp_path, DEEP, suffix=suffix)).x
    np.testing.assert_array_equal(x[0], DEEP)
    np.testing.assert_allclose(as_model_input(x)[0, 0], DEEP / 65535, atol=1e-7)
    np.testing.assert_allclose(Images.of(x).signed(), as_model_input(x) * 2 - 1, atol=1e-6)


def test_a_deep_negative_is_inverted(tmp_path):
    path = folder(tmp_path, DEEP, suffix="tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(load_dataset(path).x[0], 65535 - DEEP)


def test_twelve_bits_need_their_depth_and_then_share_one_scale(tmp_path):
    bright, dark = DEEP >> 4, DEEP >> 6
    sites = folder(tmp_path / "1", bright), folder(tmp_path / "2", dark), npz(tmp_path, bright)
    for path, pixels in zip(sites, (bright, dark, bright), strict=True):
        with pytest.raises(InputError, match=rf"brightest pixel is {pixels.max()} .*bit_depth"):
            load_dataset(path)
        np.testing.assert_allclose(inputs(path, bit_depth=12)[0, 0], pixels / 4095, atol=1e-7)
    with pytest.raises(InputError, match=r"a/0\.png run from .* allows 0 to 1023"):
        load_dataset(sites[0], bit_depth=10)


def test_twelve_bits_in_memory_are_told_of():
    with pytest.warns(DataWarning, match="nearly black"):
        np.testing.assert_allclose(as_model_input(DEEP[None] >> 4)[0, 0], (DEEP >> 4) / 65535)


def test_mixed_depths_keep_their_own_white(tmp_path):
    full, part = folder(tmp_path / "1", GREY, DEEP), folder(tmp_path / "2", GREY, DEEP >> 4)
    np.testing.assert_allclose(inputs(full)[:, 0], [GREY / 255, DEEP / 65535], atol=1e-7)
    expected = [GREY / 255, (DEEP >> 4) / 4095]
    np.testing.assert_allclose(inputs(part, bit_depth=12)[:, 0], expected, atol=1e-7)
    with pytest.raises(InputError, match="nearly black"):
        load_dataset(part)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


DEEP_PNG = (
    b"\x89PNG\r\n\x1a\n"
    + chunk(b"IHDR", struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0))
    + chunk(b"IDAT", zlib.compress(b"\0" + b"\x0f\xff" * 3))
    + chunk(b"IEND", b"")
)


@pytest.mark.parametrize("content", [DEEP_PNG, b"P6 1 1 4095 " + b"\x0f\xff" * 3])
def test_deep_colour_is_not_cut_to_bytes(tmp_path, content):
    (folder(tmp_path) / "a/deep.png").write_bytes(content)
    with pytest.raises(InputError, match=r"deep\.png .* more than 8 bits a channel"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (GREY.astype(np.float32), "floats of unknown scale"),
        (GREY.astype(np.int32) - 1000, "outside 0 to 65535"),
        (GREY.astype(np.int32) << 16, "outside 0 to 65535"),
    ],
)
def test_pixels_of_no_known_scale_are_refused(tmp_path, pixels, message):
    with pytest.raises(InputError, match=message):
        load_dataset(folder(tmp_path, pixels, suffix="tif"))


def test_ink_on_a_transparent_ground_is_ink_on_white(tmp_path):
    indexed = Image.fromarray(INK.astype(np.uint8)).convert("P")
    indexed.putpalette([0] * 6)
    for path in (
        folder(tmp_path / "colour", drawing(0)),
        folder(tmp_path / "grey", drawing(0)[..., 2:]),
        folder(tmp_path / "palette", indexed, transparency=0),
        folder(tmp_path / "keyed", ~INK * np.uint8(9), transparency=9),
        npz(tmp_path, drawing(0)),
    ):
        with pytest.warns(DataWarning, match="Transparent parts are read as white"):
            np.testing.assert_array_equal(inputs(path, channels=1)[0, 0], ~INK)


def test_a_drawing_that_would_vanish_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a/0\.png is white on a transparent ground"):
        load_dataset(folder(tmp_path, drawing(255)))
    with pytest.raises(InputError, match="fourth channel alone"):
        Images.of(drawing(0)[None])


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_further_frames_are_told_of(tmp_path, suffix):
    folder(tmp_path, GREY, suffix=suffix, save_all=True, append_images=[Image.fromarray(~GREY)])
    with pytest.warns(DataWarning, match=f"Only the first frame .*'a/0.{suffix}'"):
        np.testing.assert_array_equal(load_dataset(tmp_path).x[0], GREY)


@pytest.mark.parametrize(("pixels", "suffix"), [(GREY, "tif"), (DEEP, "tif"), (DEEP, "png")])
def test_orientation_is_applied_once(tmp_path, pixels, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    folder(tmp_path, np.rot90(pixels), suffix=suffix, exif=exif)
    np.testing.assert_array_equal(load_dataset(tmp_path).x[0], pixels)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm", "gif", "jpg", "webp"])
def test_a_file_that_is_cut_short_is_named_or_whole(tmp_path, suffix):
    whole = load_dataset(folder(tmp_path, COLOUR, suffix=suffix)).x
    content = (file := tmp_path / f"a/0.{suffix}").read_bytes()
    for length in range(0, len(content), 13):
        file.write_bytes(content[:length])
        try:
            outcome = np.array_equal(load_dataset(tmp_path).x, whole)
        except InputError as error:
            outcome = f"0.{suffix} cannot be read" in str(error)
        assert outcome, length


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 8}, InputError, "height and width"),
        ({"size": (8.5, 8)}, InputError, "height and width"),
        ({"size": (8, 10**6)}, LimitError, "16384"),
        ({"channels": True}, InputError, "1 for grey"),
        ({"bit_depth": 17}, InputError, "from 1 to 16"),
    ],
)
def test_options_are_checked_for_every_container(tmp_path, options, error, message):
    for path in (folder(tmp_path / "images", GREY), npz(tmp_path, GREY)):
        with pytest.raises(error, match=message):
            load_dataset(path, **options)
