"""A frozen base is held once, in its own dtype. These tests count bytes, and never time."""

import copy
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from fedwarden import LocalGuard, Update
from fedwarden.config.base_weights import load_base_weights
from fedwarden.stores.sqlite import SqliteStore
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tasks.saving import write_tensors
from fedwarden.tasks.widening import Widened
from fedwarden.tensors import DTYPES, as_arrays
from fedwarden_detector.federations import build_guard
from fedwarden_detector.settings import FederationSettings
from fedwarden_worker import Task, builtin
from fedwarden_worker.settings import WorkerSettings
from fedwarden_worker.trainer import TorchTrainer
from support.tensors import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*frozen base seems never")
WIDTH, LAYERS = 320, 16
BASE_BYTES = 2 * LAYERS * WIDTH**2
X = np.random.default_rng(0).normal(size=(8, 4)).astype("f4")
Y = np.arange(8) % 2


class TensorBytes(TorchDispatchMode):
    """The most bytes that the tensors made within the block held at one time."""

    def __init__(self, *known):
        super().__init__()
        self.peak = 0
        self._alive = {StorageWeakRef(each.untyped_storage()): 0 for each in known}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if Widened in types:
            return NotImplemented  # The subclass goes first, and its own operations come here.
        result = operation(*args, **(kwargs or {}))
        self._alive = {key: size for key, size in self._alive.items() if not key.expired()}
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor):
                storage = each.untyped_storage()
                self._alive.setdefault(StorageWeakRef(storage), storage.nbytes())
        self.peak = max(self.peak, sum(self._alive.values()))
        return result


def build(*ending):
    """Trained layers at both ends, so that the backward pass crosses the whole base."""
    torch.manual_seed(0)
    linear = partial(nn.Linear, dtype=torch.bfloat16)
    base = nn.Sequential(*(linear(WIDTH, WIDTH) for _ in range(LAYERS))).requires_grad_(False)
    return nn.Sequential(linear(4, WIDTH), base, linear(WIDTH, 2), *ending)


def trained(model):
    named = model.named_parameters()
    return as_arrays({name: each.detach().float() for name, each in named if each.requires_grad})


def review(guard, weights):
    updates = [Update(str(k), {n: v + k * 1e-3 for n, v in weights.items()}) for k in (1, 2, 3)]
    result = guard.review(weights, updates)
    assert result.mode == "clean_set"
    return result


@pytest.mark.parametrize(("share_base", "copies"), [(False, 1), (True, 0)])
def test_a_guard_reviews_as_in_float32_with_at_most_one_copy_of_the_base(share_base, copies):
    model = build()
    wide, before = copy.deepcopy(model).float(), copy.deepcopy(model.state_dict())
    with TensorBytes(*model.parameters()) as held:
        result = review(LocalGuard(model, (X, Y), share_base=share_base), trained(model))
    assert copies <= held.peak / BASE_BYTES < copies + 0.3
    assert result.verdicts == review(LocalGuard(wide, (X, Y)), trained(model)).verdicts
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert [each.requires_grad for each in model.parameters()].count(True) == 4


def test_a_guard_is_untouched_by_later_changes_to_the_callers_base():
    model = build()
    guard = LocalGuard(model, test=(X, Y))
    loss = guard.evaluate(trained(model)).loss
    model[1][-1].weight.fill_(1)
    assert guard.evaluate(trained(model)).loss == loss


def test_the_detector_holds_one_base_from_its_start(tmp_path):
    np.savez(tmp_path / "clean.npz", x=X, y=Y)
    settings = FederationSettings(model=f"{__file__}:build", clean_set=tmp_path / "clean.npz")
    weights = trained(build())
    with TensorBytes() as held:
        review(build_guard("default", settings, SqliteStore(":memory:")), weights)
    assert 1 <= held.peak / BASE_BYTES < 1.3


def test_a_worker_never_holds_the_model_and_its_twin_together(tmp_path, monkeypatch):
    from fedwarden_cli.worker import run_site

    np.savez(tmp_path / "rows.npz", x=X, y=Y)
    monkeypatch.setattr(builtin, "run_site", lambda *_: [])
    with TensorBytes() as held:
        run_site(
            WorkerSettings(client_id="a", model=f"{__file__}:build", data=tmp_path / "rows.npz")
        )
    assert 1 <= held.peak / BASE_BYTES < 1.1


@pytest.mark.parametrize("ending", [(), (nn.Softmax(1),)], ids=["logits", "probabilities"])
def test_a_trainer_trains_scores_and_saves_without_a_copy_of_the_base(ending, tmp_path):
    model = build(*ending)
    with TensorBytes(*model.parameters()) as held:
        site = TorchTrainer(model, X, Y, torch.optim.AdamW, test=(X, Y))
        site.outcomes(as_arrays(site(Task(1, trained(model), 0))[0]))
        tracemalloc.start()  # It sees NumPy's arrays and Python's bytes.
        site.save(tmp_path / "out.safetensors")
        saving = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert held.peak + saving < 0.2 * BASE_BYTES
    assert load_file(tmp_path / "out.safetensors")["1.0.weight"].equal(model[1][0].weight)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's record of the peak.")
def test_base_weights_are_read_a_piece_at_a_time(tmp_path):
    def peak():
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    model, path = nn.Embedding(20_001, 1000, dtype=torch.bfloat16), tmp_path / "base.safetensors"
    save_file({"weight": (expected := model.weight.detach() + 1)}, path)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = peak()
    load_base_weights(model, path)
    assert peak() - before < 0.4 * expected.nbytes
    assert model.weight.equal(expected)


def test_every_dtype_and_shape_is_written_as_safetensors_reads_it(tmp_path):
    arrays = {dtype.name: np.arange(3).astype(dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(2.0), "empty": np.zeros((0, 2)), "é": X.T, "tied": X, "too": X}
    write_tensors(tmp_path / "all.safetensors", arrays)
    written = as_arrays(load_file(tmp_path / "all.safetensors"))
    assert_same(dict(sorted(written.items())), dict(sorted(arrays.items())))


class Between(nn.Module):
    """A frozen layer between trained ones, on sequences of four tokens."""

    def __init__(self, layer, call):
        super().__init__()
        self.first, self.last = nn.Linear(1, WIDTH), nn.Linear(WIDTH, 2)
        self.layer, self.call = layer.requires_grad_(False), call

    def forward(self, x):
        return self.last(self.call(self.layer, self.first(x[..., None])).mean(1))


LINEAR, TABLE = partial(nn.Linear, WIDTH, WIDTH), partial(nn.Embedding, WIDTH, WIDTH)
USES = {
    "attention": (
        partial(nn.TransformerEncoderLayer, WIDTH, 2, batch_first=True),
        lambda f, x: f(x),
    ),
    "recurrent": (partial(nn.LSTM, WIDTH, WIDTH, batch_first=True), lambda f, x: f(x)[0]),
    "convolution": (
        partial(nn.Conv2d, WIDTH, WIDTH, 1),
        lambda f, x: f(x.mT[..., None])[..., 0].mT,
    ),
    "tied table": (TABLE, lambda f, x: (x + f(torch.arange(4))) @ f.weight.T),
    "slices": (LINEAR, lambda f, x: x * f.weight[:4] + f.weight.chunk(80)[1]),
    "broadcast": (LINEAR, lambda f, x: x.bmm(f.weight.expand(len(x), -1, -1))),
    "checkpointed": (LINEAR, partial(checkpoint, use_reentrant=False)),
    "writing": (partial(TABLE, max_norm=1), lambda f, x: x + f(torch.arange(4))),
    "through NumPy": (LINEAR, lambda f, x: x * float(f.weight.numpy().max())),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("use", USES)
def test_a_half_base_gives_the_outputs_and_gradients_of_float32(use, dtype):
    layer, call = USES[use]
    model, samples = Between(layer(), call).to(dtype), Samples.of((X, Y), "data")
    before = copy.deepcopy(model.state_dict())

    def results(runner):
        first = runner.dry_run(samples, slice(None))
        leaves = {k: v.requires_grad_() for k, v in runner.tensors(trained(model)).items()}
        runner.forward(leaves, samples, slice(None), then=lambda z: z.square().sum().backward())
        return first, [each.grad for each in leaves.values()]

    runner = Runner(model, share_base=True)
    torch.testing.assert_close(results(runner), results(Runner(copy.deepcopy(model).float())))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert bool(runner._narrow) == (use not in ("writing", "through NumPy"))


@pytest.mark.parametrize("bias", [None, torch.arange(8001.0) / 8001])
def test_a_vocabularys_matrix_is_never_widened_whole(bias):
    half, x = torch.randn(8001, 500).bfloat16(), torch.randn(3, 500, requires_grad=True)

    def results(weight):
        outputs = nn.functional.linear(x, weight, bias)
        return outputs, torch.autograd.grad(outputs.mean(), x)

    with TensorBytes(half) as held:
        ours = results(Widened(half))
    assert held.peak < 0.4 * half.nbytes
    torch.testing.assert_close(ours, results(half.float()), atol=1e-4, rtol=1e-5)


def test_a_base_that_rounds_carry_is_run_with_all_its_bits():
    model = build()
    weights = {name: each.float() + 1e-4 for name, each in model.state_dict().items()}
    wide = copy.deepcopy(model).float()
    ours, theirs = (LocalGuard(each, test=(X, Y)).evaluate(weights) for each in (model, wide))
    assert ours.loss == theirs.loss
