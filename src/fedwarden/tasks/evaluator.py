"""A model's loss and metrics on a data set, once the three are known to fit together."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.objectives import Loss, Objective, objective_of
from fedwarden.tasks.objectives.base import DryRun
from fedwarden.tasks.outputs import Outputs, joined
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array, Arrays, as_torch
from fedwarden.verdicts import Evaluation

with needs_extra("detector"):
    import torch

MetricsFunction: TypeAlias = Callable[[Any, torch.Tensor], Mapping[str, Any]]
"""From a model's outputs and the targets of a whole set to named figures."""


@dataclass(frozen=True)
class Outcomes:
    """What a model made of each sample, from which the metrics of any choice of them follow."""

    objective: Objective
    losses: Array
    summaries: Array
    targets: Array
    custom: Mapping[str, float] = field(default_factory=dict)
    """The user's own metrics of the whole set."""

    def metrics(self) -> dict[str, float]:
        """The mean loss and the task's metrics, with the user's own over them."""
        found = {"loss": self.losses[self.objective.counted(self.targets)].mean()}
        found |= self.objective.metrics(self.summaries, self.targets)
        return {name: float(value) for name, value in {**found, **self.custom}.items()}

    def take(self, rows: Array) -> "Outcomes":
        """The user's metrics are unknown for these rows, and so are NaN."""
        parts = self.losses[rows], self.summaries[rows], self.targets[rows]
        return Outcomes(self.objective, *parts, dict.fromkeys(self.custom, np.nan))


@dataclass(frozen=True)
class Evaluator:
    """Scores weights on one data set: the clean set, the test set or a site's own data."""

    runner: Runner
    objective: Objective
    samples: Samples
    """With their targets in the objective's form."""
    given: Array
    """The targets as the user gave them, for the user's metrics."""

    @classmethod
    def of(
        cls, runner: Runner, samples: Samples, loss: Objective | Loss | str, what: str
    ) -> "Evaluator":
        """Try the model and the loss on the samples, and refuse what does not fit."""
        objective = objective_of(loss)
        dry_run = DryRun.of(runner, samples, what, objective.verb)
        objective, targets = objective.for_model(dry_run)
        size = max(1, int(np.prod(dry_run.shape)))
        checked = replace(samples, targets=targets, output_size=size)
        return cls(runner, objective, checked, samples.targets)

    def scores(self, weights: Arrays, *, batch_statistics: bool = False) -> Array:
        """`Objective.scores` for all samples."""
        answers = self._outputs(weights, batch_statistics)
        return _gathered([self.objective.scores(outputs) for outputs, _ in answers])

    def losses(self, weights: Arrays) -> Array:
        return _gathered([self.objective.losses(*batch) for batch in self._outputs(weights)])

    def evaluate(self, weights: Arrays, metrics: MetricsFunction | None = None) -> Evaluation:
        """The mean loss and the task's metrics, with the user's own over them."""
        figures = self.outcomes(weights, metrics).metrics()
        accuracy = figures.get("accuracy", np.nan)
        return Evaluation(accuracy, figures["loss"], len(self.samples), figures)

    def outcomes(self, weights: Arrays, metrics: MetricsFunction | None = None) -> Outcomes:
        losses, summaries, kept = [], [], []
        for outputs, targets in self._outputs(weights):
            losses.append(self.objective.losses(outputs, targets))
            summaries.append(self.objective.summary(self.objective.scores(outputs), targets))
            kept += [joined([outputs])] if metrics else []
        custom = {}
        if metrics:
            custom = _custom_metrics(metrics, joined(kept), as_torch(self.given.copy()))
        parts = _gathered(losses), _gathered(summaries), self.samples.targets
        return Outcomes(self.objective, *parts, custom)

    def _outputs(
        self, weights: Arrays, batch_statistics: bool = False
    ) -> Iterator[tuple[Outputs, torch.Tensor]]:
        tensors = self.runner.tensors(weights)
        for rows in self.samples.batches():
            with torch.no_grad():
                outputs = self.runner.forward(tensors, self.samples, rows, batch_statistics)
            yield outputs, self.runner.targets(self.samples, rows)


def _gathered(parts: list[torch.Tensor]) -> Array:
    return torch.cat(parts).numpy(force=True).astype(np.float64)


def _custom_metrics(
    metrics: MetricsFunction, outputs: Outputs, targets: torch.Tensor
) -> dict[str, float]:
    try:
        found = metrics(outputs, targets)
        if isinstance(found, Mapping):
            return {str(name): float(value) for name, value in found.items()}
    except Exception as error:
        raise InputError(f"The metrics failed: {type(error).__name__}: {error}") from error
    raise InputError(
        f'The metrics must be a mapping such as {{"auc": 0.9}}; got {type(found).__name__}.'
    )
