"""What is measured of shares is what would be measured of the updates."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.measurable import Sums
from fedwarden.secure.checks import check
from fedwarden.secure.masking import mask_update
from fedwarden.secure.opening import Opener
from fedwarden.secure.packing import MASKED, SEALED, Packing
from fedwarden.secure.projections import GAIN, PROJECTIONS, Projections
from fedwarden.secure.sealing import SealingKey
from fedwarden.secure.shared_deltas import SharedDeltas
from fedwarden.secure.shares import Mask, Upload

QUICK = settings(max_examples=25, deadline=None, derandomize=True)
SEED = bytes(range(32))


def shared(base, members):
    key, packing = SealingKey(), Packing.of(base, ())
    uploads = [mask_update(base, one, (), key.public, b"") for one in members]

    def ask(query):
        pieces = query.answer([Upload(one) for one in uploads])
        return lambda: np.concatenate([piece.ravel() for piece in pieces])

    opener = Opener(packing, [key.unseal(one[SEALED].tobytes(), b"") for one in uploads], ask)
    stats, faults = check(opener, lambda _: SEED)
    assert not faults
    return SharedDeltas(base, packing.layout, opener, stats, np.arange(len(members)))


@QUICK
@given(st.integers(0, 3000), st.integers(0, 3000))
def test_any_part_of_a_mask_is_that_part_of_the_key_stream(start, length):
    stream = Cipher(algorithms.AES(SEED), modes.CTR(bytes(16))).encryptor().update(bytes(48_000))
    expected, mask = np.frombuffer(stream, "<u8")[start : start + length], Mask(SEED)
    np.testing.assert_array_equal(mask.read(slice(start, start + length)), expected)
    np.testing.assert_array_equal(mask.at(np.arange(start, start + length)), expected)


@QUICK
@given(
    st.lists(st.lists(st.integers(0, 200), max_size=2), min_size=1, max_size=4),
    st.integers(-9, 6),
    st.sampled_from([np.float32, np.float64]),
)
def test_linear_measurements_and_the_sum_are_those_of_the_plain_updates(shapes, power, dtype):
    rng = np.random.default_rng(len(shapes))
    shapes = {"w": (40, 9), "n.running_mean": (7,)} | {f"t{k}": s for k, s in enumerate(shapes)}
    base = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    members = [
        {
            name: np.asarray(rng.normal(0, size * 10.0**power, s), dtype)
            for name, s in shapes.items()
        }
        for size in (1, 30, 0, 0.01)
    ]
    hidden = shared(base, members)
    plain = Deltas(base, members, hidden.layout)
    norms = plain.norms(hidden.layout.parameters)[:, None]
    vectors = [{name: rng.normal(size=base[name].size) for name in ("w", "t0")} for _ in range(3)]
    assert (abs(hidden.dot(vectors) - plain.dot(vectors)) <= 1e-4 * norms).all()
    sums = Sums({"w": rng.integers(0, 360, 50)}, rng.normal(size=50), np.arange(50) % 7, 9)
    assert (abs(hidden.sums(sums) - plain.sums(sums)) <= 1e-6 * norms).all()
    coefficients = np.array([0.5, 0.01, 0.2, 0.29])
    step = hidden.opener.merge(dict.fromkeys(base, coefficients), base)
    for name, expected in plain.weighted_sum(shapes, coefficients).items():
        assert (step[name].shape, step[name].dtype) == (base[name].shape, dtype)
        np.testing.assert_allclose(step[name].ravel(), expected, atol=1e-4 * 10.0**power)


@pytest.mark.parametrize("kind", ["normal", "constant", "one value", "repeated rows"])
def test_a_norm_is_estimated_without_bias_whatever_the_updates_form(kind):
    rng, size = np.random.default_rng(0), 40_000
    values = {
        "normal": rng.normal(0, 1e6, size),
        "constant": np.full(size, 1e6),
        "one value": 1e9 * (np.arange(size) == 777),
        "repeated rows": np.tile(rng.normal(0, 1e6, 3), size)[:size],
    }[kind].astype(np.int64)
    share, ratios = Upload({MASKED: values.view(np.uint64)}), []
    for _ in range(60):
        query = Projections(np.frombuffer(rng.bytes(32), np.uint8), np.array([0, size]))
        (found,) = next(query.answer([share])).view(np.int64).astype(float)
        ratios.append(np.sqrt(np.mean(found[:PROJECTIONS] ** 2) / GAIN) / np.linalg.norm(values))
    assert np.mean(np.square(ratios)) == pytest.approx(1, abs=0.1)
    assert np.std(ratios) < 0.09


def test_a_tensor_of_several_pieces_is_projected_whole():
    size = 2**21 + 12_345
    for place in (0, 2**21 - 1, size - 1):
        share = Upload({MASKED: (np.arange(size) == place).astype(np.uint64)})
        query = Projections(np.frombuffer(SEED, np.uint8), np.array([0, size]))
        assert next(query.answer([share])).any()
