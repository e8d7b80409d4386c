"""Models and losses that a forward pass takes and a backward pass may not."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedwarden import InputError, LocalGuard, Update
from fedwarden.policies import Policy
from support.tensors import assert_same

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(60, 8, generator=RANDOM)
TOKENS = torch.randint(20, (60, 5), generator=RANDOM)
Y = torch.arange(60) % 2


class Net(nn.Module):
    """Two layers, and what to do with them."""

    def __init__(self, run=lambda net, x: net.head(net.body(x)), body=None):
        super().__init__()
        torch.manual_seed(0)
        self.run, self.body, self.head = run, body() if body else nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.run(self, x)


def gains_of(model, x=X, y=Y, **options):
    """The t statistics of small random updates, which must leave the global model alone."""
    base, random = model.state_dict(), torch.Generator().manual_seed(1)
    before = copy.deepcopy(base)
    steps = [
        {name: w + 0.01 * torch.randn(w.shape, generator=random) for name, w in base.items()}
        for _ in range(3)
    ]
    guard = LocalGuard(model, (x, y), **options)
    ruling = guard.judge(base, [Update(str(k), step) for k, step in enumerate(steps)])
    assert_same(base, before)
    return np.array([verdict.evidence["gain"][0] for verdict in ruling.verdicts.values()])


def assert_alike(found, expected):
    assert expected.all()
    assert found == pytest.approx(expected, abs=0.01)


def test_sparse_gradients_give_what_dense_ones_do():
    sparse, dense = (
        gains_of(Net(body=lambda kind=kind: nn.EmbeddingBag(20, 8, sparse=kind)), TOKENS)
        for kind in (True, False)
    )
    assert_alike(sparse, dense)


def test_a_model_that_writes_to_its_weights_leaves_the_global_model_alone():
    assert gains_of(Net(body=lambda: nn.EmbeddingBag(20, 8, max_norm=1)), TOKENS).all()


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_activations_change_nothing(reentrant):
    model = Net(lambda net, x: checkpoint(net.head, net.body(x), use_reentrant=reentrant))
    assert_alike(gains_of(model), gains_of(Net()))


def test_further_outputs_need_no_row_for_each_sample():
    x, y = X.repeat(9, 1)[:513], Y.repeat(9)[:513]
    model = Net(lambda net, x: (net.head(net.body(x)), x[None]))
    assert_alike(gains_of(model, x, y), gains_of(Net(), x, y))


def test_a_model_that_squeezes_takes_a_small_clean_set():
    model = Net(lambda net, x: net.head(net.body(x)).squeeze().log_softmax(1))
    assert_alike(gains_of(model, X[:20], Y[:20]), gains_of(Net(), X[:20], Y[:20]))


def test_a_normalisation_without_running_statistics_gets_batches_of_all_classes():
    mixed = []

    def run(net, x):
        mixed.append(len(x) >= 10 and len(x[:, 0].unique()) == 2)
        return net.head(net.body(x))

    model = Net(run, lambda: nn.BatchNorm1d(8, track_running_stats=False))
    harm_alone = Policy.of("hardened", without=["backdoor"])
    assert gains_of(model, torch.cat([Y[:, None], X[:, 1:]], 1), policy=harm_alone).all()
    assert all(mixed[-6:])


def test_one_sample_with_an_undefined_gradient_accuses_nobody():
    model = Net(
        lambda net, x: net.head(net.body(x).square().sqrt()), lambda: nn.Linear(8, 8, bias=False)
    )
    assert gains_of(model, X * (torch.arange(60) > 0)[:, None]).all()


@pytest.mark.parametrize(
    "loss",
    [
        lambda rates, y: -torch.distributions.Poisson(rates[:, 0]).log_prob(y),
        lambda rates, y: rates[:, 0] - y * rates[:, 0].log(),
    ],
    ids=["that raises", "that is NaN"],
)
def test_a_loss_for_positive_outputs_alone_still_judges(loss):
    model = Net(lambda net, x: functional.softplus(net.head(net.body(x))))
    assert gains_of(model, y=1.0 * (torch.arange(60) < 3), loss=loss).all()


def test_a_model_that_torch_cannot_differentiate_is_named_as_the_cause():
    with pytest.raises(InputError, match=r"gradient in evaluation mode.*inplace"):
        gains_of(Net(lambda net, x: net.head(net.body(x).sigmoid().mul_(2))))


def test_a_model_that_gives_no_gradient_is_warned_of():
    with pytest.warns(UserWarning, match="no harm can be found"):
        gains_of(Net(lambda net, x: net.head(net.body(x)).detach()))
