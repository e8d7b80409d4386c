"""One model is trained, scored and written, whatever rounds carry and by which name or dtype."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrizations, prune

from fedwarden import InputError, LocalGuard, Update
from fedwarden.config.factories import build_model
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensor_names import match_names
from fedwarden.tensors import as_arrays, as_torch
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer
from support.tasks import case
from support.tensors import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*frozen base seems never", "ignore::FutureWarning")
SGD = partial(torch.optim.SGD, lr=0.3)
X = np.random.default_rng(0).normal(1, 2, (128, 8)).astype("f4")
Y = (X[:, 0] > 1).astype(np.int64)
TOKENS = np.random.default_rng(0).integers(8, size=(128, 1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def copied(weights, keep=lambda name: True):
    return {name: array.copy() for name, array in as_arrays(weights).items() if keep(name)}


def mlp(*middle):
    return nn.Sequential(nn.Linear(8, 16), *middle, nn.Tanh(), nn.Linear(16, 2))


def tied():
    model = nn.Sequential(nn.Embedding(8, 4), nn.Flatten(), nn.Linear(4, 8, bias=False))
    model[2].weight = model[0].weight
    return model


def tied_by_memory():
    model = tied()
    model[2].weight = nn.Parameter(model[0].weight.data)
    return model


def one_model(build, weights, folder, x=X, y=Y, optimizer=SGD):
    """Train for three rounds. The site, the guard and the written file must agree on the loss."""
    model = build()
    site = TorchTrainer(model, x, y, optimizer, test=(x, y))
    guard = LocalGuard(model, test=(x, y), policy="none")
    before = guard.evaluate(weights).loss
    for number in range(1, 4):
        update, count = site(Task(number, weights, number))
        weights = guard.review(weights, [Update("a", copied(update), count)]).weights
    loss = guard.evaluate(weights).loss
    assert loss < before
    assert site.evaluate(Task(3, weights, 0))[1]["loss"] == pytest.approx(loss, abs=1e-5)
    site.save(folder / "site.safetensors")
    written = load_file(folder / "site.safetensors")
    assert guard.evaluate(written).loss == pytest.approx(loss, abs=1e-5)
    build().load_state_dict(written)
    return weights, written


@pytest.mark.parametrize("names", [["0.weight"], ["2.weight"], ["0.weight", "2.weight"]])
@pytest.mark.parametrize(
    "build",
    [
        tied,
        tied_by_memory,
        partial(build_model, f"{__file__}:tied_by_memory", None, extra="worker"),
    ],
)
def test_a_tied_embedding_trains_under_any_of_its_names(build, names, tmp_path):
    start = copied(build().state_dict(), names.__contains__)
    weights, written = one_model(build, start, tmp_path, TOKENS, (TOKENS[:, 0] + 1) % 8)
    assert_same(as_arrays(written), dict.fromkeys(written, weights[names[0]]))


def test_a_guard_ties_by_memory_in_its_own_copy_alone():
    model, weights = tied_by_memory(), {"0.weight": X[:8, :4]}
    ours, plain = (LocalGuard(each, test=(TOKENS, TOKENS[:, 0])) for each in (model, tied()))
    assert ours.evaluate(weights).loss == plain.evaluate(weights).loss
    assert model[2].weight is not model[0].weight


def test_the_file_of_save_model_starts_a_tied_model(tmp_path):
    model = nn.Sequential()
    model.words, model.flat, model.head = tied()
    save_model(model, tmp_path / "first.safetensors")
    start = copied(load_file(tmp_path / "first.safetensors"))
    assert list(start) == ["head.weight"]
    one_model(partial(copy.deepcopy, model), start, tmp_path, TOKENS, TOKENS[:, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_where_tied_copies_differ_all_start_from_the_one_that_torch_loads(dtype):
    weights = {"2.weight": np.ones((8, 4), "f4"), "0.weight": np.zeros((8, 4), "f4")}
    site = TorchTrainer(tied().to(dtype), TOKENS, TOKENS[:, 0], partial(SGD, lr=0))
    expected = dict.fromkeys(weights, weights["2.weight"])
    assert_same(as_arrays(site(Task(1, weights, 0))[0]), expected)
    assert_same(Runner(tied()).retied(weights), expected)


class Centre(nn.Module):
    """A running mean of one's own, whose buffer is replaced and not written to."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(16))

    def forward(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        return x - self.mean


STATISTICS = {
    "batch norm": lambda: nn.BatchNorm1d(16),
    "instance norm": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 8)), nn.InstanceNorm1d(2, track_running_stats=True), nn.Flatten()
    ),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(16, 16)),
    "one's own": Centre,
}


@pytest.mark.parametrize("layer", STATISTICS.values(), ids=STATISTICS)
def test_a_head_is_trained_on_the_base_that_is_scored_and_the_base_never_changes(layer, tmp_path):
    model = mlp(layer())
    head = copied(model.state_dict(), lambda name: name.startswith("3."))
    weights, written = one_model(partial(copy.deepcopy, model), head, tmp_path)
    expected = copied(model.state_dict()) | weights
    torch.testing.assert_close(as_arrays(written), expected, rtol=0, atol=0)

    features = model[:3].eval()(torch.from_numpy(X)).detach().numpy()
    alone = nn.Sequential(nn.Identity(), nn.Identity(), nn.Identity(), model[3])
    expected, _ = one_model(partial(copy.deepcopy, alone), head, tmp_path, features)
    torch.testing.assert_close(weights, expected)


def test_an_observer_that_is_not_carried_is_put_back(tmp_path):
    model = mlp(torch.ao.quantization.MinMaxObserver())
    one = copied(model.state_dict(), lambda name: not name.startswith("1."))
    _, written = one_model(partial(copy.deepcopy, model), one, tmp_path)
    assert written["1.min_val"] == torch.inf


def test_statistics_that_are_carried_are_trained_even_without_their_counter(tmp_path):
    model = mlp(nn.BatchNorm1d(16))
    floats = copied(model.state_dict(), lambda name: "tracked" not in name)
    weights, _ = one_model(partial(copy.deepcopy, model), floats, tmp_path)
    assert weights["1.running_mean"].all()


def test_the_detector_uses_batch_statistics_only_where_the_sites_do():
    model = mlp(nn.BatchNorm1d(16), nn.BatchNorm1d(16))
    runner, weights = Runner(model), copied(model[2:].state_dict())
    found = runner.forward(runner.tensors(weights), Samples.of((X, Y), "data"), slice(None), True)
    model[1].eval()
    torch.testing.assert_close(found, model(torch.from_numpy(X)))


def step_of(model, optimizer, x=X, y=Y, **options):
    start = copied(model.state_dict())
    update, _ = TorchTrainer(model, x, y, optimizer, epochs=3, **options)(Task(1, start, 0))
    return torch.cat([(update[k].float() - as_torch(v).float()).ravel() for k, v in start.items()])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (partial(torch.optim.AdamW, lr=2e-5), {}),
        (partial(SGD, lr=1e-4, momentum=0.9), {"proximal_mu": 500.0}),
        # Gradients below the smallest float16, and then too large to be scaled up.
        (partial(SGD, lr=1e3), {"loss": lambda z, y: 1e-7 * (z[:, 0] - y).square()}),
        (partial(SGD, lr=1e-6), {"loss": lambda z, y: 1e2 * (z[:, 0] - y).square()}),
    ],
)
def test_a_model_in_half_precision_steps_as_in_float32(dtype, optimizer, options):
    half = mlp().to(dtype)
    expected = step_of(copy.deepcopy(half).float(), optimizer, **options)
    step = step_of(half, optimizer, **options)
    assert (step != 0).sum() >= 0.99 * (expected != 0).sum() > 0
    assert (step - expected).norm() < 0.03 * expected.norm()
    assert {each.dtype for each in half.parameters()} == {dtype}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_float32_head_is_trained_and_scored_on_a_half_base_as_it_is_written(dtype, tmp_path):
    model = mlp()
    model[0].to(dtype).requires_grad_(False)
    bases = set()
    model[0].register_forward_pre_hook(lambda layer, _: bases.add(layer.weight.data_ptr()))
    site = TorchTrainer(
        model, X, Y, SGD, test=(X, Y), metrics=lambda z, _: {"top": z.numpy().max()}
    )
    start = Task(0, copied(model[2:].state_dict()), 0)
    trained = Task(1, copied(site(start)[0]), 0)
    before, loss = (site.evaluate(task)[1]["loss"] for task in (start, trained))
    assert loss < before
    assert bases == {model[0].weight.data_ptr()}  # The site never ran a copy of the base.

    site.save(tmp_path / "site.safetensors")
    written = load_file(tmp_path / "site.safetensors")
    assert model[0].weight.dtype == written["0.weight"].dtype == dtype
    (loaded := mlp()).load_state_dict(written, assign=True)
    with torch.autocast("cpu", dtype):
        logits = loaded(torch.from_numpy(X).to(dtype)).float()
    assert loss == pytest.approx(cross_entropy(logits, torch.from_numpy(Y)).item(), abs=1e-6)
    # The guard runs the same tensors in float32.
    guard = LocalGuard(model, test=(X, Y), policy="none")
    assert guard.evaluate(trained.weights).loss == guard.evaluate(written).loss
    assert guard.evaluate(written).loss == pytest.approx(loss, rel=torch.finfo(dtype).eps)


def test_a_frozen_tensor_goes_back_with_all_the_bits_that_it_came_with():
    model = mlp()
    start = copied(model.state_dict())
    model.bfloat16()[0].requires_grad_(False)
    update, _ = TorchTrainer(model, X, Y, SGD)(Task(1, start, 0))
    assert_same(as_arrays(update), as_arrays(update) | {"0.weight": start["0.weight"]})


@pytest.mark.parametrize(
    "optimizer", [partial(SGD, weight_decay=0.1, momentum=0.5), torch.optim.AdamW]
)
def test_a_sparse_embedding_trains_as_a_dense_one(optimizer):
    def step(sparse):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 4, sparse=sparse), nn.Flatten(), nn.Linear(4, 2))
        return step_of(model, optimizer, TOKENS, TOKENS[:, 0] % 2, proximal_mu=0.1)

    torch.testing.assert_close(step(True), step(False))


def test_sparse_adam_moves_the_rows_that_were_looked_up():
    model = nn.Sequential(nn.EmbeddingBag(9, 2, sparse=True))
    step = step_of(model, torch.optim.SparseAdam, TOKENS, TOKENS[:, 0] % 2)
    assert step.view(9, 2).all(1).tolist() == [True] * 8 + [False]


def test_a_lazy_model_that_was_never_run_is_refused_with_that_cause():
    with pytest.raises(InputError, match="LazyModule"):
        TorchTrainer(nn.LazyLinear(2), X, Y, SGD)


REPARAMETRISED = {
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "pruned by rows": lambda layer: prune.ln_structured(layer, "weight", 0.25, 2, 0),
    "hooked weight norm": nn.utils.weight_norm,
    "hooked spectral norm": nn.utils.spectral_norm,
    "weight norm": parametrizations.weight_norm,
    "orthogonal": parametrizations.orthogonal,
}


@pytest.mark.parametrize("change", REPARAMETRISED.values(), ids=REPARAMETRISED)
def test_a_pruned_or_reparametrised_model_is_trained_and_reviewed(change, tmp_path):
    def build():
        torch.manual_seed(0)
        change((model := mlp())[0])
        return model

    start = copied(build().state_dict())
    weights, _ = one_model(build, start, tmp_path)
    assert all(np.array_equal(weights[k], start[k]) for k in start if k.endswith("mask"))
    review = LocalGuard(build(), (X, Y)).review(start, [Update("a", weights)])
    assert (review.mode, review.verdicts["a"].accepted) == ("clean_set", True)


def test_weights_from_before_the_pruning_are_refused_with_that_cause():
    model = mlp()
    plain = copied(model.state_dict())
    prune.l1_unstructured(model[0], "weight", 0.5)
    with pytest.raises(InputError, match=r"no tensor '0\.weight': pruning"):
        TorchTrainer(model, X, Y, SGD)(Task(1, plain, 0))


@pytest.mark.parametrize("wrap", [nn.DataParallel, partial(torch.compile, backend="eager")])
def test_a_wrapped_model_trains_its_head_and_is_written_under_its_own_names(wrap, tmp_path):
    model = mlp(nn.BatchNorm1d(16))
    head = copied(model[3:].state_dict())
    expected, _ = one_model(lambda: copy.deepcopy(model), head, tmp_path)
    weights, _ = one_model(lambda: wrap(copy.deepcopy(model)), head, tmp_path)
    torch.testing.assert_close(weights, expected)


def test_one_of_two_adapters_is_never_guessed_and_wrappers_still_match():
    model = ["q.lora_A.one.weight", "q.lora_A.two.weight"]
    assert match_names(["q.lora_A.weight"], model) == {"q.lora_A.weight": "q.lora_A.weight"}
    assert list(match_names([f"module.{name}" for name in model], model).values()) == model


def test_base_weights_may_have_a_wrappers_names(tmp_path):
    save_file({"module.2.weight": torch.ones(8, 4)}, base := tmp_path / "base.safetensors")
    assert build_model(f"{__file__}:tied", base, extra="worker")[0].weight.eq(1).all()


def test_cox_refuses_batches_of_one_from_the_site_or_the_round():
    model, x, y, loss = case("survival")
    with pytest.raises(InputError, match=r"'cox'.*batch_size of 1"):
        TorchTrainer(model, x, y, SGD, loss=loss, batch_size=1)
    task = Task(1, copied(model.state_dict()), 0, {"batch_size": 1})
    with pytest.raises(InputError, match=r"'cox'.*batch_size of 1"):
        TorchTrainer(model, x, y, SGD, loss=loss)(task)


def test_cox_is_never_given_a_last_batch_of_one():
    model, x, y, loss = case("survival")
    whole, but_one = (
        step_of(copy.deepcopy(model), SGD, x, y, loss=loss, batch_size=size)
        for size in (len(y), len(y) - 1)
    )
    torch.testing.assert_close(but_one, whole)


def test_batch_normalisation_with_batches_of_one_is_refused_unless_it_is_frozen():
    model = mlp(nn.BatchNorm1d(16))
    site = TorchTrainer(model, X, Y, SGD, batch_size=1)
    assert site(Task(1, copied(model[3:].state_dict()), 0))[1] == len(Y)
    with pytest.raises(InputError, match="cannot train on a batch of 1"):
        site(Task(1, copied(model.state_dict()), 0))
