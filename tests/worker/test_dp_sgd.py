"""The built-in trainer under a budget: what a row can change, the noise, and what is refused."""

import copy
import random

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from fedwarden.data import Dataset
from fedwarden.errors import InputError
from fedwarden.tensors import as_arrays
from fedwarden_worker import BudgetSpentError, Task
from fedwarden_worker.privacy import dp_sgd
from fedwarden_worker.privacy.budget import Plan
from fedwarden_worker.privacy.entropy import Entropy
from fedwarden_worker.privacy.holdout import hold_out_by_row
from support.privacy import private_site, rows
from support.tasks import KINDS, case

TOKENS = np.random.default_rng(0).integers(7, size=(40, 5))
SEQUENCES = TOKENS, TOKENS[:, 0] % 2


def task_for(model, config=None):
    trained = {k: v for k, v in model.state_dict(keep_vars=True).items() if v.requires_grad}
    return Task(1, copy.deepcopy(as_arrays(trained)), 7, config or {}, total_rounds=2)


def flat(weights):
    return np.concatenate([np.ravel(each).astype("f8") for each in as_arrays(weights).values()])


class Calling(nn.Module):
    """Layers by name, and a function of them and the input."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.net = function, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(self.net, x)


def tied_by_function():
    table = nn.Embedding(7, 4)
    return Calling(lambda net, x: net.table(x).mean(1) @ net.table.weight[:2].T, table=table)


def recurrent(batch_first):
    layers = {"table": nn.Embedding(7, 4), "gru": nn.GRU(4, 2, batch_first=batch_first)}
    return Calling(lambda net, x: net.gru(net.table(x))[0][:, -1], **layers)


def with_positions():
    """The positions are looked up once for all rows, which Opacus takes for 5 rows."""
    layers = {"table": nn.Embedding(7, 2), "places": nn.Embedding(5, 2)}
    return Calling(lambda net, x: (net.table(x) * net.places(torch.arange(5))).sum(1), **layers)


def lora():
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    base = GPT2LMHeadModel(GPT2Config(vocab_size=7, use_cache=False, **sizes))
    return get_peft_model(base, LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))


def perceptron(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Linear(6, 2))


def frozen_statistics():
    return perceptron(nn.BatchNorm1d(6).requires_grad_(False))


# The model, its data, and whether it has to be taken row by row.
ALLOWED = {
    "dropout": (lambda: perceptron(nn.LayerNorm(6), nn.ReLU(), nn.Dropout(0.3)), rows(), False),
    "frozen statistics": (frozen_statistics, rows(), False),
    "bfloat16": (lambda: perceptron(nn.ReLU()).bfloat16(), rows(), False),
    "float64": (lambda: perceptron(nn.ReLU()).double(), rows(), False),
    "lora": (lora, (TOKENS, TOKENS), False),
    "in place": (lambda: perceptron(nn.ReLU(inplace=True)), rows(), True),
    "tied by a function": (tied_by_function, SEQUENCES, True),
    "positions": (with_positions, SEQUENCES, True),
    "recurrent": (lambda: recurrent(batch_first=True), SEQUENCES, True),
}


@pytest.mark.parametrize("kind", [each for each in KINDS if each != "survival"])
def test_every_loss_of_single_rows_is_learnt(kind, tmp_path):
    model, x, y, loss = case(kind, 200)
    options = {"loss": loss, "test": (x, y), "epochs": 3, "batch_size": 20}
    site, task = private_site(tmp_path, model, (x, y), options=options, epsilon=20), task_for(model)
    before = site.evaluate(task)[1]["loss"]
    weights, count, metrics = site.train(task)
    assert site.evaluate(Task(1, as_arrays(weights), 0))[1]["loss"] < before
    assert (count, metrics, site.row_by_row) == (200, {}, False)


@pytest.mark.parametrize("name", ALLOWED)
def test_a_model_trains_and_is_left_without_hooks(name, tmp_path):
    build, data, row_by_row = ALLOWED[name]
    torch.manual_seed(0)
    model = build()
    before, task = copy.deepcopy(model.state_dict()), task_for(model)
    site = private_site(tmp_path, model, data)
    assert all(torch.equal(each, before[key]) for key, each in model.state_dict().items())
    assert site.row_by_row == row_by_row
    assert (flat(site(task)[0]) != flat(task.weights)).all()
    unsent = before.keys() - task.weights.keys()
    assert all(torch.equal(model.state_dict()[key], before[key]) for key in unsent)
    assert not any(each._forward_hooks or each._backward_hooks for each in model.modules())
    assert not any(hasattr(each, "grad_sample") for each in model.parameters())


class Fixed(Entropy):
    """No noise, and a batch of the test's choice."""

    def __init__(self, batch):
        super().__init__(lambda count: bytes(count))
        self.batch = np.array(batch, int)

    def normal(self, count):
        return torch.zeros(count, dtype=torch.float64)

    def poisson_sample(self, rows, rate):
        return self.batch


def clipped_sum(site, batch):
    steps = site._private.steps
    steps = dp_sgd.DpSgd(steps.model, steps.losses, 40, 1, 0.01, steps.use_opacus, Fixed(batch))
    trained = [each for each in steps.model.parameters() if each.requires_grad]
    (gradients,) = steps.gradients(trained, Plan(1.0, 1.0, 1))
    return torch.cat([each.flatten() for each in gradients])


@pytest.mark.parametrize("name", sorted(ALLOWED.keys() - {"dropout", "lora", "bfloat16"}))
def test_one_more_row_moves_the_sum_by_the_clipping_norm_at_most(name, tmp_path):
    build, data, _ = ALLOWED[name]
    torch.manual_seed(0)
    site, rng = private_site(tmp_path, build(), data), np.random.default_rng(0)
    for size in (1, 2, 5, 6, 12):
        batch = rng.permutation(40)[:size]
        moved = clipped_sum(site, batch) - clipped_sum(site, np.delete(batch, size // 2))
        assert float(moved.norm()) == pytest.approx(0.01, rel=1e-4)


def test_a_batch_in_parts_has_the_same_sum(tmp_path, monkeypatch):
    whole = clipped_sum(site := private_site(tmp_path), range(11))
    monkeypatch.setattr(dp_sgd, "_MOST_VALUES", 30)
    torch.testing.assert_close(clipped_sum(site, range(11)), whole)


def test_a_model_that_overflows_on_one_row_does_not_show_it(tmp_path):
    x, y = rows()
    x[:, 3], x[17, 3] = 0, 1e3
    site = private_site(tmp_path, data=(x, y), options={"batch_size": 40})
    crafted = {"weight": np.array([[0, 0, 0, 1e37]] * 2, "f4"), "bias": np.zeros(2, "f4")}
    assert np.isfinite(flat(site(Task(1, crafted, 0, total_rounds=2))[0])).all()


def test_empty_batches_get_the_planned_noise_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Entropy, "poisson_sample", lambda *_: np.array([], int))
    model = nn.Linear(4, 8000)
    site, task = private_site(tmp_path, model, clip_norm=0.5), task_for(model)
    update = flat(site(task)[0]) - flat(task.weights)
    plan = site.privacy.read().plan
    assert (plan.sample_rate, plan.round_steps) == (0.25, 4)
    assert update.std() == pytest.approx(0.1 * plan.noise_multiplier * 0.5 * 4**0.5 / 10, rel=0.03)


def test_no_seed_repeats_an_update(tmp_path):
    model = nn.Linear(4, 2)
    site, task, updates = private_site(tmp_path, model), task_for(model), []
    for _ in range(2):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)  # noqa: NPY002
        updates.append(flat(site(task)[0]))
    assert (updates[0] != updates[1]).all()
    with pytest.raises(BudgetSpentError, match="of its budget of 3"):
        site(task)


def test_a_round_cannot_change_the_steps_or_the_sample_rate(tmp_path, caplog):
    model = nn.Linear(4, 2)
    plain, asked = private_site(tmp_path / "a"), private_site(tmp_path / "b")
    plain(task_for(model))
    asked(task_for(model, {"epochs": 9, "batch_size": 40, "proximal_mu": 0.1}))
    assert asked.privacy.read() == plain.privacy.read()
    assert "ignores the round's ['epochs', 'batch_size']" in caplog.text


def test_carried_statistics_of_a_frozen_layer_go_back_as_they_came(tmp_path):
    model = frozen_statistics()
    start = copy.deepcopy(as_arrays(model.state_dict()))
    weights = as_arrays(private_site(tmp_path, model)(Task(1, start, 0, total_rounds=1))[0])
    assert [name for name in start if not np.array_equal(start[name], weights[name])] == [
        *("0.weight", "0.bias", "2.weight", "2.bias")
    ]


def test_the_declared_rows_hide_the_exact_count(tmp_path):
    task = task_for(nn.Linear(4, 2))
    assert private_site(tmp_path / "a", data=rows(47))(task)[1] == 40
    assert private_site(tmp_path / "b", data=rows(47), rows=50)(task)[1] == 50


def test_a_rounds_settings_cannot_find_the_exact_count(tmp_path):
    """Without a budget, a site obeys these or not by the size of its last batch."""
    config = {"batch_size": 194, "learning_rate": 1000, "weight_decay": 0.001}
    norms = []
    for count in 203, 204:
        model = nn.Linear(4, 2)
        site = private_site(tmp_path / str(count), model, rows(count), rows=200)
        norms.append(np.linalg.norm(flat(site.train(task_for(model, config))[0])))
    assert 0.1 < norms[0] / norms[1] < 10


def each_row(outputs, targets):
    return functional.cross_entropy(outputs, targets, reduction="none")


def centred():
    return perceptron(Calling(lambda _, x: x - x.mean(0)))


@pytest.mark.parametrize(
    ("build", "data", "loss", "cause"),
    [
        (lambda: perceptron(nn.BatchNorm1d(6)), None, each_row, "BatchNorm1d '1' changes its buf"),
        (
            lambda: perceptron(nn.BatchNorm1d(6, track_running_stats=False)),
            *(None, each_row, "BatchNorm1d '1' mixes the rows"),
        ),
        (centred, None, each_row, "Calling '1' mixes the rows"),
        (lambda: recurrent(batch_first=False), SEQUENCES, each_row, "GRU 'net.gru' mixes the rows"),
        (
            lambda: nn.Sequential(nn.Embedding(7, 2, max_norm=99), nn.Flatten(), nn.Linear(10, 2)),
            *(SEQUENCES, each_row, "has a max_norm"),
        ),
        (perceptron, None, lambda z, y: each_row(z - z.mean(0), y), "other rows of its batch"),
        (perceptron, None, lambda z, y: each_row(z, y) / len(y), "size of its batch"),
        (perceptron, None, lambda z, y: each_row(z, y) / y.bincount()[y], "gradient depends on"),
        (lambda: nn.Linear(4, 1), case("survival")[1:3], "cox", "ranks the rows of a batch"),
    ],
)
def test_what_voids_the_guarantee_is_refused_with_its_cause(build, data, loss, cause, tmp_path):
    with pytest.raises(InputError, match=f"^Differential privacy cannot be used .*{cause}"):
        private_site(tmp_path, build(), data, options={"loss": loss})


def test_the_noise_is_normal_and_each_row_is_sampled_on_its_own():
    entropy = Entropy(np.random.default_rng(0).bytes)
    assert stats.kstest(entropy.normal(200_000), "norm").pvalue > 0.01
    chosen = np.zeros((20_000, 30))
    for each in chosen:
        each[entropy.poisson_sample(30, 0.1)] += 1
    np.testing.assert_allclose(chosen.mean(0), 0.1, atol=0.008)
    np.testing.assert_allclose(np.corrcoef(chosen.T), np.eye(30), atol=0.035)
    assert (chosen.sum(1) == 0).mean() == pytest.approx(0.9**30, rel=0.1)
    for byte in (b"\0", b"\xff"):
        assert Entropy(lambda count, byte=byte: byte * count).normal(1).isfinite().all()


def test_removing_a_row_moves_no_other_between_training_and_held_out():
    data = Dataset(*rows(200), ("a", "b"))
    training, held_out = hold_out_by_row(data, 0.25)
    assert 30 < len(held_out) < 70
    for row in range(0, 200, 20):
        fewer = hold_out_by_row(data.take(np.arange(200) != row), 0.25)[0]
        assert {*map(bytes, training.x)} ^ {*map(bytes, fewer.x)} <= {bytes(data.x[row])}
