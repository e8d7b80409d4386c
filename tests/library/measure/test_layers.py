"""Which values of a layer are sampled, and what their comparison tells apart."""

import numpy as np
import pytest

from fedwarden.layout import Layout
from fedwarden.measure.layers import LayerComparison, LayerSample, principal_subspace, random_basis
from fedwarden.numerics.deltas import Deltas

LAYOUTS = {
    "PyTorch": ("fc.weight", "fc.bias", False),
    "Keras": ("dense/kernel:0", "dense/bias:0", True),
    "Flax": ("Dense_0.kernel", "Dense_0.bias", True),
    "named twice": ("weight_net.weight", "weight_net.bias", False),
    "a list": ("9", "10", False),
    "a padded list from Keras": ("09", "10", True),
}


def deltas_of(layers, layout="PyTorch"):
    """From pairs of a weight, outputs first, and a bias."""
    weight, bias, last = LAYOUTS[layout]
    members = [
        {weight: np.ascontiguousarray(np.moveaxis(w, 0, -1) if last else w), bias: b}
        for w, b in layers
    ]
    base = {name: np.zeros_like(one) for name, one in members[0].items()}
    return Deltas(base, members, Layout.of(base))


def site(seed, flipped=False, other_inputs=False):
    """One step of softmax regression from zero, on inputs that span 8 of 100 dimensions."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(100 + other_inputs)
    hidden = rng.normal(size=(400, 8))
    x = hidden @ mixing.normal(size=(8, 100)) + 0.3 * rng.normal(size=(400, 100)) + 1
    labels = hidden.argmax(axis=1)
    errors = np.eye(8)[7 - labels if flipped else labels] - 1 / 8
    return errors.T @ x / 400, errors.mean(axis=0)


def compared(layers, layout="PyTorch"):
    deltas = deltas_of(layers, layout)
    return LayerComparison.of(deltas, np.arange(len(layers)), np.random.default_rng(0))


@pytest.mark.parametrize("shape", [(5, 7), (40, 600), (6, 3, 3, 2)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sampled_row_is_one_outputs_weights_and_comes_with_its_bias(layout, shape):
    outputs = np.arange(1.0, shape[0] + 1)
    deltas = deltas_of([(np.multiply.outer(outputs, np.ones(shape[1:])), outputs)], layout)
    sample = LayerSample.of(deltas, LAYOUTS[layout][0], np.random.default_rng(0))
    (weights,), (biases,) = sample.read(np.array([0]))
    assert sample.bias == LAYOUTS[layout][1]
    assert weights.shape == (min(shape[0], 16), min(np.prod(shape[1:]), 512))
    assert weights == pytest.approx(np.broadcast_to(biases[:, None], weights.shape))
    assert np.linalg.norm(weights) == pytest.approx(1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_wrong_labels_turn_the_cosines_and_only_other_inputs_are_unexplained(layout):
    found = compared(
        [site(0, flipped=True), site(1, other_inputs=True), *map(site, range(2, 8))], layout
    )
    assert found.cosines[2:, 2:].min() > 0.8
    assert found.cosines[0, 2:].max() < 0
    usual = np.median(found.unexplained)
    assert abs(found.unexplained[0] - usual) < 0.3
    assert found.unexplained[1] - usual > 1


def test_a_mix_of_labels_does_not_turn_the_cosines():
    rng = np.random.default_rng(0)
    lesson, mean_input, mix = rng.normal(size=(8, 100)), rng.normal(size=100), rng.normal(size=8)
    layers = [(lesson + np.outer(k * mix, mean_input), k * mix) for k in (-9, -3, 3, 9)]
    assert np.vdot(layers[0][0], layers[-1][0]) < 0
    assert compared(layers).cosines.min() > 0.999


@pytest.mark.parametrize("first_peer", [0, 2])
def test_so_it_is_among_many_peers_and_for_an_update_that_is_no_peer(first_peer):
    layers = [site(0, flipped=True), site(1, other_inputs=True), *map(site, range(2, 50))]
    peers = np.arange(first_peer, len(layers))
    found = LayerComparison.of(deltas_of(layers), peers, np.random.default_rng(0))
    novelty = found.unexplained - np.median(found.unexplained)
    assert found.cosines[0, 2:].max() < 0
    assert np.abs(np.delete(novelty, 1)).max() < 0.5 < 1 < novelty[1]


@pytest.mark.parametrize("rank", [0, 1, 7, 40])
@pytest.mark.parametrize("inputs", [40, 300])
def test_the_principal_subspace_holds_rows_of_any_lower_rank_and_adds_no_energy(rank, inputs):
    rng = np.random.default_rng(rank)
    strengths = np.geomspace(1, 0.02, rank)
    rows = (rng.normal(size=(90, rank)) * strengths @ rng.normal(size=(rank, inputs))).astype("f4")
    basis = principal_subspace(rows, random_basis(inputs, 48, rng))
    assert np.square(rows @ basis).sum() == pytest.approx(np.square(rows).sum(), rel=1e-5)
    assert np.linalg.norm(basis, 2) <= 1 + 1e-2
