"""The search for backdoors, in a review and in a scan, on models that are written otherwise."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedwarden import InputError, Update
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.dense import DenseLayer
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tasks.scanning import scan
from support.hardened import hardened

X = torch.randn(30, 1, 12, 12, generator=torch.Generator().manual_seed(0))
Y = torch.arange(30) % 3


class Net(nn.Module):
    """A narrow layer, a wide one and a head, and how to get from flat images to the head."""

    def __init__(self, run=lambda net, x: net.wide(net.norm(x))):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.wide, self.head = nn.LayerNorm(144), nn.Linear(144, 32), nn.Linear(32, 3)
        self.run = run

    def forward(self, x):
        return self.head(self.run(self, x.flatten(1)).relu())


def aliased():
    net = Net()
    net.again = net.wide
    return net


def recomputing(reentrant):
    return Net(lambda net, x: net.wide(checkpoint(net.norm, x, use_reentrant=reentrant)))


def with_numpy():
    return Net(lambda net, x: net.wide(torch.from_numpy(np.tanh(x.numpy()))))


def of_two_classes(outputs, labels):
    gaps = torch.cdist(outputs, outputs)[labels[:, None] != labels]
    return functional.cross_entropy(outputs, labels, reduction="none") - gaps.min()


def balanced(outputs, labels):
    rarest = labels.bincount(minlength=3).min()
    return functional.cross_entropy(outputs, labels, reduction="none") / rarest


def evidence_of(model, base=None, **options):
    base, random = base or model.state_dict(), torch.Generator().manual_seed(1)
    steps = [
        {k: w + (0.01 * torch.randn(w.shape, generator=random)).to(w) for k, w in base.items()}
        for _ in range(3)
    ]
    updates = [Update(str(k), step) for k, step in enumerate(steps)]
    return hardened(model, (X, Y), **options).judge(base, updates).verdicts["0"].evidence


def task_of(model, x=X, y=Y, loss="cross-entropy"):
    """The model's clean set, and other weights than its own."""
    weights = {k: w.flip(0).numpy() + 0.01 * (w.ndim == 1) for k, w in model.state_dict().items()}
    weights |= {"norm.weight": np.linspace(-2, 2, 144, dtype="f4")}
    return CleanSet(Runner(model), Samples.of((x, y), "clean set"), loss), weights


def layer_of(model):
    clean, weights = task_of(model)
    return DenseLayer.of(clean, weights, weights, False)


@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.compile(Net(), backend="eager"),
        lambda: Net(lambda net, x: net.wide(input=net.norm(x))),
    ],
    ids=["compiled", "by keyword"],
)
def test_the_imprint_does_not_depend_on_how_the_layer_is_called(build):
    assert evidence_of(build())["imprint"] == evidence_of(Net())["imprint"]


def test_of_a_layer_with_two_names_the_one_that_is_run_is_read():
    layer = layer_of(aliased())
    assert (layer.weight, layer.bias) == ("again.weight", "again.bias")
    assert layer.response(np.arange(32), np.ones(32)).any()


@pytest.mark.parametrize(
    "run",
    [
        lambda net, x: x[:, :32],
        lambda net, x: net.wide(x.repeat(4, 1))[: len(x)],
        lambda net, x: net.wide(x[:0]).sum() + x[:, :32],
    ],
    ids=["never run", "flattened tokens", "an idle expert"],
)
def test_a_layer_without_one_row_for_each_image_has_no_imprint(run):
    assert {"push", "imprint"} & set(evidence_of(Net(run))) == {"push"}


@pytest.mark.filterwarnings("ignore:The model's frozen base")
def test_rounds_that_carry_no_float_layer_or_no_parameter_are_reviewed():
    base = Net().state_dict()
    assert "imprint" not in evidence_of(Net(), base | {"wide.weight": base["wide.weight"].char()})
    model = nn.Sequential(nn.BatchNorm2d(1), Net())
    assert "push" not in evidence_of(model, {"0.running_mean": torch.zeros(1)})


def test_a_diverged_model_in_double_precision_leaves_every_figure_finite():
    base = Net().double().state_dict()
    evidence = evidence_of(Net().double(), base | {"head.weight": 1e200 * base["head.weight"]})
    assert np.isfinite(np.concatenate(list(evidence.values()))).all()


@pytest.mark.parametrize("loss", [of_two_classes, balanced])
def test_a_loss_that_is_undefined_for_one_class_is_stood_in_for(loss):
    found, expected = evidence_of(Net(), loss=loss), evidence_of(Net())
    assert found["push"] == expected["push"]
    assert found["class_gains"] == pytest.approx(expected["class_gains"])
    assert scan(*task_of(Net(), loss=loss)).changes.any()


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_activations_change_neither_a_picture_nor_a_scan(reentrant):
    found, expected = (
        layer_of(one).pixels(np.eye(144)[0]) for one in (recomputing(reentrant), Net())
    )
    assert expected.any()
    assert found == pytest.approx(expected)
    found, expected = (scan(*task_of(one)).changes for one in (recomputing(reentrant), Net()))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "build",
    [
        with_numpy,
        lambda: Net(lambda net, x: net.wide(x.detach())),
        lambda: Net(lambda net, x: net.wide(x.sigmoid().mul_(2))),
    ],
    ids=["NumPy", "detached", "in place"],
)
def test_without_a_gradient_in_the_inputs_there_is_no_picture_and_a_scan_says_so(build):
    assert not layer_of(build()).pixels(np.ones(144)).any()
    with pytest.raises(InputError, match="gradient in its inputs"):
        scan(*task_of(build()))


def test_a_scan_warns_of_a_base_that_was_never_loaded():
    clean, weights = task_of(Net())
    with pytest.warns(UserWarning, match="newly initialised"):
        scan(clean, {"head.bias": weights["head.bias"]})


def test_a_scan_finds_rare_classes_wherever_they_lie_in_the_clean_set():
    x, y = X.repeat(20, 1, 1, 1), torch.zeros(600, dtype=torch.long)
    y[Samples(x.numpy(), np.arange(600)).shuffled().targets[-4:]] = torch.tensor([1, 1, 2, 2])
    assert len(scan(*task_of(Net(), x, y)).sizes) == 3
