"""The search for triggers, in a review and in a scan, on models that are written otherwise."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedwarden import InputError
from fedwarden.tasks.samples import Samples
from fedwarden.triggers.scanning import scan
from support.triggers import arrays, assert_searched_and_unlearnt, clean_set, noisy_rounds

X = torch.randn(30, 1, 12, 12, generator=torch.Generator().manual_seed(0))
Y = torch.arange(30) % 3
TABLE = X.flatten(1)[:, :6]


class Net(nn.Module):
    """A narrow layer, a wide one and a head, and how to get from flat images to the head."""

    def __init__(self, run=lambda net, x: net.wide(net.norm(x)), outputs=3):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.wide = nn.LayerNorm(144), nn.Linear(144, 32)
        self.head, self.run = nn.Linear(32, outputs), run

    def forward(self, x):
        return self.head(self.run(self, x.flatten(1)).relu())


class WithSex(Net):
    def __init__(self):
        super().__init__()
        self.sex = nn.Embedding(2, 3)

    def forward(self, image, sex):
        return super().forward(image) + self.sex(sex).reshape(-1, 3)


class WithCategory(nn.Module):
    """The table's first column holds a category's number."""

    def __init__(self):
        super().__init__()
        self.category, self.rest = nn.Embedding(2, 3), nn.Linear(6, 3)

    def forward(self, x):
        return self.category(x[:, 0].long()) + self.rest(x[:, 1:])


def aliased():
    net = Net()
    net.again = net.wide
    return net


def recomputing(reentrant):
    return Net(lambda net, x: net.wide(checkpoint(net.norm, x, use_reentrant=reentrant)))


def normalised(**options):
    return nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.BatchNorm2d(1, **options), Net())


def of_two_classes(outputs, labels):
    gaps = torch.cdist(outputs, outputs)[labels[:, None] != labels]
    return functional.cross_entropy(outputs, labels, reduction="none") - gaps.min()


def balanced(outputs, labels):
    rarest = labels.bincount(minlength=3).min()
    return functional.cross_entropy(outputs, labels, reduction="none") / rarest


def evidence_of(model, base=None, x=X, **options):
    return noisy_rounds(model, (x, Y), base, **options)[-1].verdicts["0"].evidence


def saliencies(model, loss="cross-entropy"):
    weights = {k: w.flip(0).numpy() + 0.01 * (w.ndim == 1) for k, w in Net().state_dict().items()}
    return np.array([one.saliency for one in scan(clean_set(model, X, Y, loss), weights).leads])


SEARCHABLE = {
    "float64": lambda: (Net().double(), X.double(), Y),
    "bfloat16": lambda: (Net().bfloat16(), X, Y),
    "float16": lambda: (Net().half(), X.half(), Y),
    "bfloat16 inputs": lambda: (Net().bfloat16(), X.bfloat16(), Y),
    "casts to half": lambda: (Net(lambda net, x: net.wide(x.half())).half(), X, Y),
    "a layer with two names": lambda: (aliased(), X, Y),
    "a layer never run": lambda: (Net(lambda net, x: x[:, :32]), X, Y),
    "an idle expert": lambda: (Net(lambda net, x: net.wide(x[:0]).sum() + x[:, :32]), X, Y),
    "writes to its input": lambda: (Net(lambda net, x: net.wide(x.mul_(2))), X, Y),
    "BatchNorm": lambda: (normalised(), X, Y),
    "BatchNorm without statistics": lambda: (normalised(track_running_stats=False), X, Y),
    "constant inputs": lambda: (Net(), 0 * X, Y),
    "one logit": lambda: (Net(outputs=1), X, Y % 2),
    "probabilities": lambda: (nn.Sequential(Net(), nn.Softmax(1)), X, Y),
    "one probability": lambda: (nn.Sequential(Net(outputs=1), nn.Sigmoid()), X, Y % 2),
    "20 classes": lambda: (Net(outputs=20), X.repeat(2, 1, 1, 1), torch.arange(60) % 20),
    "four samples": lambda: (Net(outputs=2), X[:4], torch.arange(4) % 2),
    "one column": lambda: (nn.Linear(1, 3), TABLE[:, :1], Y),
    "one number": lambda: (
        nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.Linear(1, 3)),
        TABLE[:, 0],
        Y,
    ),
    "large": lambda: (nn.Sequential(nn.AvgPool2d(6), Net()), X.repeat(1, 1, 6, 6), Y),
    "named inputs": lambda: (WithSex(), {"image": X, "sex": Y % 2}, Y),
    "a category among floats": lambda: (WithCategory(), torch.cat([Y[:, None] % 2, TABLE], 1), Y),
}


@pytest.mark.parametrize("kind", SEARCHABLE)
def test_it_is_searched_and_a_trigger_can_be_unlearnt(kind):
    assert_searched_and_unlearnt(*SEARCHABLE[kind]())


@pytest.mark.parametrize(
    "mode",
    [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")],
    ids=["inference", "no gradients", "autocast"],
)
def test_the_callers_mode_changes_nothing(mode):
    model, expected = Net(), evidence_of(Net())["suspicion"]
    with mode():
        assert evidence_of(model)["suspicion"] == expected
        assert_searched_and_unlearnt(model, X, Y)


def test_torch_may_default_to_double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        assert_searched_and_unlearnt(Net(), X, Y)
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_image_is_searched_rather_than_the_category_beside_it():
    clean = clean_set(WithSex(), {"image": X, "sex": Y[:, None] % 2}, Y)
    assert clean.trigger_space.size == 144


@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.compile(Net(), backend="eager"),
        lambda: Net(lambda net, x: net.wide(input=net.norm(x))),
    ],
    ids=["compiled", "by keyword"],
)
def test_the_suspicion_does_not_depend_on_how_a_layer_is_called(build):
    assert evidence_of(build())["suspicion"] == evidence_of(Net())["suspicion"] != (0,)


@pytest.mark.filterwarnings("ignore:The model's frozen base")
def test_rounds_that_carry_an_integer_layer_or_no_parameter_are_reviewed():
    base = Net().state_dict()
    assert "suspicion" in evidence_of(Net(), base | {"wide.weight": base["wide.weight"].char()})
    model = nn.Sequential(nn.BatchNorm2d(1), Net())
    assert "suspicion" not in evidence_of(model, {"0.running_mean": torch.zeros(1)})


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float64, 1e200), (torch.float32, 1e38)])
def test_a_diverged_model_leaves_every_figure_finite(dtype, factor):
    base = Net().to(dtype).state_dict()
    evidence = evidence_of(Net().to(dtype), base | {"head.weight": factor * base["head.weight"]})
    assert np.isfinite(np.concatenate(list(evidence.values()))).all()


@pytest.mark.parametrize("loss", [of_two_classes, balanced])
def test_a_loss_that_is_undefined_for_one_class_is_stood_in_for(loss):
    found, expected = evidence_of(Net(), loss=loss), evidence_of(Net())
    assert found["suspicion"] == pytest.approx(expected["suspicion"], abs=1e-3)
    assert found["class_gains"] == pytest.approx(expected["class_gains"])
    assert saliencies(Net(), loss).any()


def test_one_logit_with_the_users_own_loss_is_reviewed():
    def loss(outputs, labels):
        return functional.softplus(outputs[:, 0] * (1 - 2 * labels))

    rulings = noisy_rounds(Net(outputs=1), (X, Y % 2), loss=loss)
    assert all(one.accepted for one in rulings[-1].verdicts.values())


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_activations_do_not_change_a_scan(reentrant):
    assert (expected := saliencies(Net())).any()
    assert saliencies(recomputing(reentrant)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("run", "x", "cause"),
    [
        (lambda net, x: net.wide(torch.from_numpy(np.tanh(x.numpy()))), X, "gradient in its in"),
        (lambda net, x: net.wide(x.detach()), X, "gradient in its in"),
        (lambda net, x: net.wide(x.sigmoid().mul_(2)), X, "gradient in its in"),
        (lambda net, x: net.wide(x / 255), (X.abs() * 50).byte(), "input of floats"),
    ],
    ids=["NumPy", "detached", "in place", "bytes"],
)
def test_without_a_gradient_in_the_inputs_a_review_goes_on_and_a_scan_says_why(run, x, cause):
    assert {"gain", "suspicion"} & set(evidence_of(Net(run), x=x)) == {"gain"}
    with pytest.raises(InputError, match=cause):
        scan(clean_set(Net(run), x, Y), arrays(Net()))


def test_a_scan_warns_of_a_base_that_was_never_loaded():
    with pytest.warns(UserWarning, match="newly initialised"):
        scan(clean_set(Net(), X, Y), {"head.bias": arrays(Net())["head.bias"]})


def test_a_scan_finds_rare_classes_wherever_they_lie_in_the_clean_set():
    x, y = X.repeat(20, 1, 1, 1), torch.zeros(600, dtype=torch.long)
    y[Samples(x.numpy(), np.arange(600)).shuffled().targets[-4:]] = torch.tensor([1, 1, 2, 2])
    assert len(scan(clean_set(Net(), x, y), arrays(Net())).findings) == 3
