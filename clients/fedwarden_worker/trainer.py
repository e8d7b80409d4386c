"""The built-in training function: a torch model, minimising its task's loss."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedwarden.data import as_model_input
from fedwarden.errors import InputError, needs_extra
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array, Weights, as_arrays, as_torch
from fedwarden_worker.hyperparameters import Hyperparameters
from fedwarden_worker.task import Task

with needs_extra("worker"):
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    from fedwarden.tasks.evaluator import Evaluator, MetricsFunction
    from fedwarden.tasks.objectives import Loss
    from fedwarden.tasks.runner import Runner, arguments
    from fedwarden.tasks.samples import Samples

MakeOptimizer = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]


class TorchTrainer:
    """A `Train` function. The same task on the same data gives the same update.

    Tensors that the global model does not carry, such as a frozen base, are not trained.

    Args:
        x: The inputs, or a mapping of the model's keyword arguments.
        loss: As for `LocalGuard`, and so is `metrics`.
        proximal_mu: μ of FedProx (Li et al., 2020), which adds μ/2 ‖w − w_global‖² to the loss.
        test: The site's held-out `(x, y)`, for `evaluate`.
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
    ) -> None:
        # Some models give logits while they train, and probabilities afterwards.
        own = _evaluator(Runner(model, device, training=True), x, y, loss, "data")
        self._objective, self._samples = own.objective, own.samples
        self._test, self._metrics = None, metrics
        if test is not None:
            self._test = _evaluator(Runner(model, device), *test, loss, "held-out data")
            if metrics:  # A function that fails is better found now.
                self._test.evaluate({}, metrics)
        self._model, self._device, self._optimizer = model.to(device), device, optimizer
        self._hyperparameters = Hyperparameters(epochs, batch_size, proximal_mu)

    def __call__(self, task: Task) -> tuple[Weights, int]:
        return self.train(task)[:2]

    def train(self, task: Task) -> tuple[Weights, int, dict[str, float]]:
        """The same, with the mean loss over the round's steps."""
        hyperparameters = self._hyperparameters.overridden_by(task.config)
        self.load(task.weights)
        names = match_names(task.weights, self._model.state_dict())
        carried = set(names.values())
        trained = [
            parameter
            for name, parameter in self._model.named_parameters()
            if parameter.requires_grad and name in carried
        ]
        if not trained:
            raise InputError("The global model carries none of this model's trainable parameters.")
        optimizer = self._optimizer(trained)
        for group in optimizer.param_groups:
            group.update(
                {key: value for key, value in hyperparameters.optimizer.items() if key in group}
            )
        anchors = [(each, each.detach().clone()) for each in trained if hyperparameters.proximal_mu]
        torch.manual_seed(task.seed)
        self._model.train()
        total = torch.zeros((), device=self._device)
        for rows in self._batches(hyperparameters):
            self._model.zero_grad()
            losses = self._losses(rows, trained[0].dtype)
            proximal = sum((each - start).square().sum() for each, start in anchors)
            torch.autograd.backward(losses.mean() + hyperparameters.proximal_mu / 2 * proximal)
            optimizer.step()
            total += losses.detach().sum()
        state, count = self._model.state_dict(), len(self._samples)
        loss = float(total) / (count * hyperparameters.epochs)
        return {theirs: state[ours] for theirs, ours in names.items()}, count, {"loss": loss}

    def evaluate(self, task: Task) -> tuple[int, Mapping[str, float]]:
        """An `Evaluate` function: the task's model, scored on the held-out data."""
        if self._test is None:
            raise InputError("The trainer has no held-out data: give it `test`.")
        self.load(task.weights)  # It names what is wrong with another model's weights.
        score = self._test.evaluate(task.weights, self._metrics)
        return score.num_examples, score.metrics

    def load(self, weights: dict[str, Array]) -> None:
        """Put the global model's tensors into the module."""
        names = match_names(weights, self._model.state_dict())
        tensors = {names[name]: as_torch(array) for name, array in weights.items()}
        try:
            unknown = self._model.load_state_dict(tensors, strict=False).unexpected_keys
        except RuntimeError as error:
            raise InputError(f"This worker's model is not the federation's: {error}") from error
        if unknown:
            raise InputError(f"This worker's model lacks the federation's tensor {unknown[0]!r}.")

    def save(self, path: Path) -> None:
        """Write the whole module, base included, as `load_state_dict` accepts it."""
        # Copies, since safetensors refuses tensors that share memory, as tied ones do.
        state = {
            name: as_torch(array.copy())
            for name, array in as_arrays(self._model.state_dict()).items()
        }
        try:
            save_file(state, path)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error

    def _losses(self, rows: Array, floats: torch.dtype) -> torch.Tensor:
        args, kwargs = arguments(self._samples, rows, self._device, floats)
        targets = as_torch(self._samples.targets[rows]).to(self._device)
        return self._objective.losses(self._model(*args, **kwargs), targets)

    def _batches(self, hyperparameters: Hyperparameters) -> Iterator[Array]:
        count = len(self._samples)
        # A last batch of one sample joins the one before, as batch normalisation needs two.
        cuts = list(range(hyperparameters.batch_size, count - 1, hyperparameters.batch_size))
        for _ in range(hyperparameters.epochs):
            yield from (rows.numpy() for rows in torch.randperm(count).tensor_split(cuts))


def _evaluator(runner: Runner, x: Any, y: Any, loss: Loss | str, what: str) -> Evaluator:
    inputs = x if isinstance(x, Mapping) else as_model_input(x)
    return Evaluator.of(runner, Samples.of((inputs, y), what), loss, what)
