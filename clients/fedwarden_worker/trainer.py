"""The built-in training function: a torch model, minimising its task's loss."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.data import as_model_input
from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.carried import carried_tensors, load_into
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array, Arrays, Weights, as_arrays, as_torch
from fedwarden_worker.hyperparameters import Hyperparameters, batch_cuts
from fedwarden_worker.limits import MIN_ROWS
from fedwarden_worker.privacy.budget import Plan
from fedwarden_worker.privacy.ledger import Ledger
from fedwarden_worker.task import Task

with needs_extra("worker"):
    import torch

    from fedwarden.config.ties import tie
    from fedwarden.tasks.disclosure import withheld_metrics
    from fedwarden.tasks.evaluator import Evaluator, MetricsFunction, Outcomes
    from fedwarden.tasks.objectives import Loss
    from fedwarden.tasks.outputs import widened
    from fedwarden.tasks.precision import casting
    from fedwarden.tasks.runner import Runner, arguments, unwrapped
    from fedwarden.tasks.samples import Samples
    from fedwarden.tasks.saving import prepare_file, write_tensors
    from fedwarden_worker.buffers import buffers_restored
    from fedwarden_worker.master_weights import MasterWeights

MakeOptimizer = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]
_log = logging.getLogger("fedwarden.worker")


class TorchTrainer:
    """A `Train` function. Without `privacy`, the same task on the same data gives the same update.

    Tensors that the global model does not carry, such as a frozen base, never change: a module
    whose running statistics are among them stays in evaluation mode. Parameters in half precision
    are stepped in float32, and sent so.

    Args:
        model: It is trained in place.
        x: The inputs, or a mapping of the model's keyword arguments.
        y: The targets.
        optimizer: Makes each round's optimizer from the parameters.
        epochs: Passes over the data in each round.
        batch_size: Examples in a step.
        device: Where to train, such as `cuda`.
        loss, metrics: As for `LocalGuard`.
        proximal_mu: μ of FedProx (Li et al., 2020), which adds μ/2 ‖w − w_global‖² to the loss.
        test: The site's held-out `(x, y)`, for `evaluate`.
        min_rows: `evaluate` withholds a figure that rests on fewer rows, and no round's `config`
            can make an update rest on fewer.
        privacy: Train by DP-SGD, and charge each round to this ledger before returning it. A round
            that its budget does not cover raises a `BudgetSpentError`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        x: Array | Mapping[str, Array],
        y: Array,
        optimizer: MakeOptimizer,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        device: str = "cpu",
        loss: Loss | str = "cross-entropy",
        proximal_mu: float = 0.0,
        test: tuple[Any, Any] | None = None,
        metrics: MetricsFunction | None = None,
        min_rows: int = MIN_ROWS,
        privacy: Ledger | None = None,
    ) -> None:
        tie(model)
        # Some models give logits while they train, and probabilities afterwards.
        runner = partial(Runner, model, device, as_trained=True)
        own = _evaluator(runner(training=True), x, y, loss, "data")
        self._objective, self._samples = own.objective, own.samples
        self.counted_rows = own.objective.counted_rows(own.samples.targets)
        """The training rows that have a target which counts."""
        self._test, self._metrics, self._min_rows = None, metrics, min_rows
        self._overruled: Hyperparameters | None = None
        if test is not None:
            self._test = _evaluator(runner(), *test, loss, "held-out data")
            if metrics:  # A function that fails is better found now.
                self._test.evaluate({}, metrics)
        self._model, self._device, self._optimizer = model.to(device), device, optimizer
        self._hyperparameters = Hyperparameters(epochs, batch_size, proximal_mu)
        self._check_batch_size(self._hyperparameters)
        self._loaded: Arrays = {}
        self._input_dtype, self._autocast = own.runner.input_dtype, own.runner.autocast
        self._statistics = self._find_statistics()
        self.privacy, self._private = privacy, None
        if privacy:
            from fedwarden_worker.privacy.training import PrivateTraining

            losses, targets = partial(self._losses, unwrapped(self._model)), self._samples.targets
            with _training_on("a few rows, or of one"):
                self._private = PrivateTraining(
                    privacy, self._model, losses, self._objective, targets, min_rows
                )

    def __call__(self, task: Task) -> tuple[Weights, int]:
        return self.train(task)[:2]

    def train(
        self, task: Task, max_steps: int | None = None
    ) -> tuple[Weights, int, dict[str, float]]:
        """The same, with the mean loss over the round's steps, which `privacy` withholds."""
        if self._private is None:
            return self._train(task, None, max_steps)
        plan = self._private.plan(task, self._hyperparameters)
        weights = self._train(task, plan, max_steps)[0]
        self._private.ledger.charge()
        return weights, self._private.rows, {}

    def train_alone(self, task: Task, max_steps: int | None = None) -> Weights:
        """Train with no noise and no charge, for a model that never leaves the site."""
        return self._train(task, None, max_steps)[0]

    @property
    def row_by_row(self) -> bool:
        """Whether DP-SGD takes one row at a time, since Opacus cannot take this model."""
        return self._private is not None and not self._private.steps.use_opacus

    def _train(
        self, task: Task, plan: Plan | None, max_steps: int | None
    ) -> tuple[Weights, int, dict[str, float]]:
        hyperparameters = self._hyperparameters.overridden_by(task.config)
        self._check_batch_size(hyperparameters)
        self.load(task.weights)
        state = self._model.state_dict(keep_vars=True)
        carried = carried_tensors(task.weights, state)
        starts = {key: as_torch(task.weights[sent]) for key, (sent, _) in carried.items()}
        trained = [p for p in self._model.parameters() if p.requires_grad and id(p) in carried]
        if not trained:
            raise InputError("The global model carries none of this model's trainable parameters.")
        masters = MasterWeights(self._model, [(each, starts[id(each)]) for each in trained])
        optimizer = self._optimizer(masters.parameters)
        if plan is None:  # The limit depends on the true number of rows, which it would reveal.
            hyperparameters = self._limited(hyperparameters, optimizer)
        self._model.train()
        for module, names in self._statistics.items():
            if not any(id(module.get_buffer(name)) in carried for name in names):
                module.training = False
        step, metrics = self._stepper(masters, optimizer, hyperparameters), {}
        if plan and self._private:
            noisy = self._private.steps.gradients(trained, plan)
            with buffers_restored(self._model), closing(noisy), _training_on("random size"):
                for gradients in islice(noisy, max_steps):
                    masters.set_gradients(gradients)
                    step()
        else:
            torch.manual_seed(task.seed)
            with buffers_restored(self._model, carried):
                batches = islice(self._batches(hyperparameters), max_steps)
                metrics["loss"] = self._descend(masters, step, batches)
        # A frozen parameter goes back as it came, since the module may hold it in fewer bits.
        ends = {key: starts[key] for key in map(id, self._model.parameters()) if key in starts}
        ends |= dict(zip(map(id, trained), masters.parameters, strict=True))
        state = self._model.state_dict(keep_vars=True)
        weights = {
            sent: ends.get(id(state[name]), state[name]).detach()
            for sent, name in match_names(task.weights, state).items()
        }
        self._loaded = as_arrays(weights)
        return weights, len(self._samples), metrics

    def evaluate(self, task: Task) -> tuple[int, Mapping[str, float | None]]:
        """An `Evaluate` function: the task's model, scored on the held-out data."""
        outcomes = self.outcomes(task.weights)
        metrics = outcomes.metrics()
        withheld = sorted(withheld_metrics(outcomes, metrics, self._min_rows))
        return len(outcomes.losses), {**metrics, **dict.fromkeys(withheld)}

    def outcomes(self, weights: Arrays) -> Outcomes:
        """What a model makes of each held-out row."""
        if self._test is None:
            raise InputError("The trainer has no held-out data: give it `test`.")
        self.load(weights)  # It names what is wrong with another model's weights.
        return self._test.outcomes(weights, self._metrics)

    def own_values(self, weights: Arrays) -> dict[str, Array]:
        """The module's present values of the tensors that the global model carries."""
        state = self._model.state_dict()
        names = match_names(weights, state).items()
        return as_arrays({sent: state[name] for sent, name in names if name in state})

    def load(self, weights: Arrays) -> None:
        """Put the global model's tensors into the module."""
        load_into(self._model, weights, "This worker's model")
        self._loaded = weights

    def save(self, path: Path) -> None:
        """Write the model that was last loaded or trained, as `fedwarden export` does."""
        write_tensors(path, prepare_file(path, self._model, self._loaded))

    def _limited(self, asked: Hyperparameters, optimizer: torch.optim.Optimizer) -> Hyperparameters:
        own, rows = self._hyperparameters, len(self._samples)
        allowed = asked.within(own, rows, self._min_rows, optimizer.defaults)
        if allowed != asked and asked != self._overruled:
            self._overruled = asked
            _log.warning(
                "With the round's %s, an update could rest on fewer rows than min_rows, which is "
                "%d. This site trains with %s.",
                *(
                    ("batch_size", self._min_rows, f"batches of {allowed.batch_size}")
                    if allowed.batch_size != asked.batch_size
                    else ("learning_rate, weight_decay and proximal_mu", self._min_rows, "its own")
                ),
            )
        return allowed

    def _check_batch_size(self, hyperparameters: Hyperparameters) -> None:
        if self._objective.name == "cox" and hyperparameters.batch_size == 1:
            raise InputError(
                "The loss 'cox' ranks the samples of a batch against each other, so it learns "
                "nothing with a batch_size of 1. Give at least 2, and better 32 or more."
            )

    def _find_statistics(self) -> dict[torch.nn.Module, list[str]]:
        """Run the model as in training: which buffers of which modules does that change?"""
        rows = np.arange(2) % len(self._samples)
        with buffers_restored(self._model) as changed, torch.no_grad(), _training_on(2):
            self._losses(unwrapped(self._model.train()), rows)
        return changed

    def _stepper(
        self,
        masters: MasterWeights,
        optimizer: torch.optim.Optimizer,
        hyperparameters: Hyperparameters,
    ) -> Callable[[], None]:
        """A function that adds FedProx's term to the masters' gradients, and takes a step."""
        mu = hyperparameters.proximal_mu
        for group in optimizer.param_groups:
            group.update(
                {key: value for key, value in hyperparameters.optimizer.items() if key in group}
            )
        anchors = [(each, each.detach().clone()) for each in masters.parameters if mu]

        def step() -> None:
            if anchors:
                distance = torch.stack([(w - start).square().sum() for w, start in anchors])
                torch.autograd.backward(mu / 2 * distance.sum())
            masters.step(optimizer)

        return step

    def _descend(
        self, masters: MasterWeights, step: Callable[[], None], batches: Iterable[Array]
    ) -> float:
        """Take a step for each batch, and return the mean loss."""
        total, count = torch.zeros((), device=self._device), 0
        for rows in batches:
            with _training_on(len(rows)):
                losses = self._losses(self._model, rows)
                masters.backward(losses.mean())
                step()
            total, count = total + losses.detach().sum(), count + len(rows)
        return float(total) / count

    def _losses(self, model: torch.nn.Module, rows: Array) -> torch.Tensor:
        args, kwargs = arguments(self._samples, rows, self._device, self._input_dtype)
        targets = as_torch(self._samples.targets[rows]).to(self._device)
        with casting(self._device, self._autocast):
            outputs = model(*args, **kwargs)
        return self._objective.losses(widened(outputs), targets)

    def _batches(self, hyperparameters: Hyperparameters) -> Iterator[Array]:
        count = len(self._samples)
        cuts = batch_cuts(count, hyperparameters.batch_size)
        for _ in range(hyperparameters.epochs):
            yield from (rows.numpy() for rows in torch.randperm(count).tensor_split(cuts))


@contextmanager
def _training_on(size: int | str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if isinstance(error, InputError) and isinstance(size, str):  # It names its own cause.
            raise
        raise InputError(f"The model cannot train on a batch of {size}: {error}") from error


def _evaluator(runner: Runner, x: Any, y: Any, loss: Loss | str, what: str) -> Evaluator:
    inputs = x if isinstance(x, Mapping) else as_model_input(x)
    return Evaluator.of(runner, Samples.of((inputs, y), what), loss, what)
