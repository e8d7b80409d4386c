from functools import cache

import numpy as np
import pytest

from fedwarden.data import Dataset
from fedwarden.errors import InputError
from fedwarden_lab.datasets import Data
from fedwarden_lab.experiment import Overrides, load_experiment, presets
from fedwarden_lab.models import MODELS
from support.fashion import fashion
from support.lab import watch

CASES = {
    "triguard-table2": ["lenet", "alexnet", "vgg11", "vgg16", "resnet18"],
    "triguard-table3": ["32 clients", "64 clients"],
    "triguard-table4": ["4 attackers", "5 attackers", "6 attackers"],
    "waffle-table4": ["fashion-mnist", "cifar10", "cifar100"],
}
# The model, the clients and the attack stay. A round is cut to what one core trains in seconds.
ONE_ROUND = {
    "rounds": 1,
    "per_round": 3,
    "local_steps": 1,
    "batch_size": 8,
    "clean_per_class": 2,
    "auxiliary_per_class": 0,
    "screen": "off",
}


@cache
def shaped_like(dataset):
    """The demo's images, with the size, channels and number of classes of a data set."""

    def part(split, size):
        x, y = fashion(split).x[:size], fashion(split).y[:size]
        if dataset != "fashion-mnist":
            x = np.pad(x, [(0, 0), (2, 2), (2, 2)])[..., None].repeat(3, axis=3)
        classes = 100 if dataset == "cifar100" else 10
        y = y + 10 * (np.arange(size) % (classes // 10))
        return Dataset(x, y, tuple(map(str, range(classes))))

    return Data(part("train", 1500), part("test", 8))


@pytest.mark.parametrize("name", presets())
def test_every_preset_is_valid(name):
    assert load_experiment(name).points


def test_the_papers_presets_have_every_cell_and_both_reference_rows():
    table2 = load_experiment("triguard-table2").points
    assert len(table2) == 5 * (5 + 2) * 6 * 3
    assert {point.spec.model for point in table2} == set(MODELS) - {"mlp", "convnet"}
    assert len(load_experiment("waffle-table4").points) == 3 * (5 + 1) * 3 * 3
    for name, cases in CASES.items():
        assert {point.place["case"] for point in load_experiment(name).points} == set(cases)


@pytest.mark.parametrize(("name", "case"), [(k, case) for k, v in CASES.items() for case in v])
def test_each_case_of_the_papers_presets_trains_for_a_round(name, case):
    points = load_experiment(name, Overrides(ONE_ROUND, seeds=[100], cases=[case])).points
    spec = next(p.spec for p in points if p.spec.defence.name in ("triguard", "geomed"))
    outcome, (seen,) = watch(spec, shaped_like(spec.dataset))
    step = seen.decision.weights - seen.round.weights
    assert np.isfinite(step).all()
    assert step.any()
    assert np.isfinite(outcome.loss)


def test_a_label_that_several_cases_share_is_offered_once():
    with pytest.raises(InputError, match=r"choose from Fashion-MNIST, CIFAR-10\.$"):
        load_experiment("backdoors-conv", Overrides(cases=["LeNet"]))
