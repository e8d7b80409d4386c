"""A site's whole run with the built-in trainer: the rounds, then its models, compared."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial

from fedwarden.config.settings import tls_of
from fedwarden.data import Dataset
from fedwarden.errors import DeniedError, needs_extra
from fedwarden.tasks.reading import metrics_of, objective_for, shared_settings
from fedwarden.tensors import Array, Weights, as_arrays
from fedwarden.wire.site_metrics import FinalEvaluation
from fedwarden_worker.hyperparameters import KEYS
from fedwarden_worker.settings import WorkerSettings
from fedwarden_worker.site_folder import write_file
from fedwarden_worker.task import Task
from fedwarden_worker.worker import Worker

with needs_extra("worker"):
    import torch

    from fedwarden.tasks.evaluator import Outcomes
    from fedwarden_worker.comparison import Comparison, compare, describe
    from fedwarden_worker.trainer import MakeOptimizer, TorchTrainer
    from fedwarden_worker.training_history import TrainedRound, TrainingHistory

COMPARISON_VERSION = 1
_SHARED, _ADAPTED, _COMPARISON = "shared.safetensors", "adapted.safetensors", "comparison.json"
_log = logging.getLogger("fedwarden.worker")


def run_site(
    settings: WorkerSettings,
    module: torch.nn.Module,
    data: Dataset,
    held_out: Dataset | None,
    turn: AbstractContextManager[object] | None = None,
) -> list[str]:
    """Work until the last round has finished, and return the lines to show for it.

    Args:
        turn: A lock that is held around each use of torch, whose generator all threads share.
    """
    turn = turn or nullcontext()
    with turn:
        trainer = _trainer(settings, module, data, held_out)
    site = _Site(settings, trainer, turn, compares=held_out is not None)
    worker = Worker(
        settings.aggregator,
        site.train,
        evaluate=None if held_out is None else site.evaluate,
        client_id=settings.client_id,
        images=data.x,
        pixel_range=settings.pixel_range,
        schema=data.schema,
        classes=data.classes,
        shared=shared_settings(settings),
        tls=tls_of(settings.tls),
        insecure=settings.insecure,
        timeout=settings.timeout_seconds,
        min_rows=settings.min_rows,
        num_examples=trainer.counted_rows,
        rounds_may_set=settings.rounds_may_set,
        keep_local=settings.keep_local,
        state_dir=settings.state_dir,
        detector_key=settings.detector_key,
        privacy=trainer.privacy,
    )
    if (trained := worker.run()) is None:
        if settings.out:
            raise DeniedError(
                f"This site gets no trained model, so {settings.out} was not written."
            )
        return []
    with turn:
        site.save(trained)
        if held_out is None:
            return [*site.lines, "To learn whether joining paid, set worker.test_share."]
        comparison = site.compare(trained, worker.last_round)
    worker.report(comparison.released)
    return site.lines


class _Site:
    """The trainer, with what the site keeps of its rounds and writes at their end."""

    def __init__(
        self,
        settings: WorkerSettings,
        trainer: TorchTrainer,
        turn: AbstractContextManager[object],
        *,
        compares: bool,
    ) -> None:
        self.lines: list[str] = []
        self._settings, self._trainer, self._turn = settings, trainer, turn
        self._folder, self._known_keys = settings.folder(), set(KEYS)
        self._history = TrainingHistory(self._folder)
        self._keeps_initial = compares and settings.compare_seconds > 0

    def train(self, task: Task) -> tuple[Weights, int, dict[str, float]]:
        if unused := sorted(set(task.config) - self._known_keys):
            _log.warning("The trainer ignores %s of task_config; it reads %s.", unused, list(KEYS))
            self._known_keys.update(unused)
        with self._turn:
            if self._keeps_initial and task.round == 1:
                self._history.keep_initial(task.weights)
            self._keep_own_start(task)
            started = time.monotonic()
            result = self._trainer.train(task)
            seconds = time.monotonic() - started
        self._history.add(task, seconds)
        return result

    def evaluate(self, task: Task) -> tuple[int, Mapping[str, float | None]]:
        with self._turn:
            self._keep_own_start(task)
            return self._trainer.evaluate(task)

    def _keep_own_start(self, task: Task) -> None:
        """A site that missed round 1 would have started alone from its model as it was built."""
        if self._keeps_initial and not self._history.has_initial() and not self._history.rounds:
            self._history.keep_initial(self._trainer.own_values(task.weights))

    def save(self, trained: dict[str, Array]) -> None:
        for stale in (_ADAPTED, _COMPARISON):
            (self._folder / stale).unlink(missing_ok=True)
        self._trainer.load(trained)
        for path in filter(None, [self._settings.out, self._folder / _SHARED]):
            self._trainer.save(path)
            self.lines.append(f"Wrote the trained model to {path}.")

    def compare(self, trained: dict[str, Array], last_round: int) -> Comparison:
        settings, shared = self._settings, self._trainer.outcomes(trained)
        rounds = [each for each in self._history.rounds if each.round <= last_round]
        if not rounds:
            self.lines.append("This site trained in no round, so it has no model to compare.")
        adapted = self._train_alone("The adapted model", trained, rounds[-1:], rounds[-1:])
        if adapted:
            self._trainer.save(self._folder / _ADAPTED)
            self.lines.append(f"Wrote the model adapted to this site to {self._folder / _ADAPTED}.")
        planned = [*rounds, *rounds[-1:]]
        local = self._train_alone("A model of this site's rows alone", None, rounds, planned)
        header = FinalEvaluation(
            last_round, settings.min_rows, keeps_local=bool(settings.keep_local)
        )
        comparison = compare(header, shared, local, adapted)
        if settings.privacy:  # Even which figures are withheld must not follow from those models.
            comparison = replace(comparison, released=compare(header, shared, None, None).released)
            self.lines.append(
                "The site's own two models have no noise, so keep them here: its epsilon does not "
                "cover them, and their figures are not sent."
            )
        stored = {"version": COMPARISON_VERSION, **asdict(comparison.whole)}
        stored["withheld"] = comparison.released.withheld
        # JSON has no NaN or infinity, so those are stored as null.
        plain = json.loads(json.dumps(stored), parse_constant=lambda _: None)
        write_file(self._folder / _COMPARISON, json.dumps(plain, indent=2).encode())
        self.lines += [
            *describe(comparison),
            f"Wrote these figures to {self._folder / _COMPARISON}.",
        ]
        return comparison

    def _train_alone(
        self,
        what: str,
        weights: dict[str, Array] | None,
        rounds: Sequence[TrainedRound],
        planned: Sequence[TrainedRound],
    ) -> Outcomes | None:
        """Repeat rounds without the other sites, from the weights or else from the start.

        It is left out if the `planned` rounds took longer than the site allows.
        """
        if not rounds:
            return None
        seconds, limit = sum(each.seconds for each in planned), self._settings.compare_seconds
        if seconds >= limit:
            self.lines.append(
                f"{what} was not trained: it needs a worker.compare_seconds above {seconds:.3g}, "
                f"and that is {limit:g}."
            )
            return None
        if (weights := weights or self._history.initial()) is None:
            self.lines.append(f"{what} was not trained: the site did not keep the initial model.")
            return None
        _log.info(
            "%s takes about %.0f s to train. worker.compare_seconds = 0 leaves it out.",
            what,
            sum(each.seconds for each in rounds),
        )
        for each in rounds:
            trained = as_arrays(self._trainer.train_alone(each.task(weights)))
            weights = {name: array.copy() for name, array in trained.items()}
        return self._trainer.outcomes(weights)


def _trainer(
    settings: WorkerSettings, model: torch.nn.Module, data: Dataset, held_out: Dataset | None
) -> TorchTrainer:
    return TorchTrainer(
        model,
        data.x,
        data.y,
        _optimizer(settings),
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        device=settings.device,
        loss=objective_for(settings),
        proximal_mu=settings.proximal_mu,
        test=None if held_out is None else (held_out.x, held_out.y),
        metrics=metrics_of(settings),
        min_rows=settings.min_rows,
        privacy=settings.ledger(),
    )


def _optimizer(settings: WorkerSettings) -> MakeOptimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "adamw":
        return partial(torch.optim.AdamW, lr=rate, weight_decay=decay)
    return partial(torch.optim.SGD, lr=rate, momentum=settings.momentum, weight_decay=decay)
