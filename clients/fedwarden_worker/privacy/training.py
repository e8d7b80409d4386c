"""A round of the built-in trainer under a budget: its plan, and its steps."""

import logging

import torch

from fedwarden.tasks.objectives.base import Objective
from fedwarden.tasks.runner import unwrapped
from fedwarden.tensors import Array
from fedwarden_worker.hyperparameters import Hyperparameters
from fedwarden_worker.privacy.budget import ROW_BY_ROW, Plan, poisson_schedule
from fedwarden_worker.privacy.dp_sgd import DpSgd
from fedwarden_worker.privacy.gradients import Losses
from fedwarden_worker.privacy.ledger import Ledger
from fedwarden_worker.privacy.validation import probe_rows, refuse_cox, validate
from fedwarden_worker.task import Task

_FIXED = ("epochs", "batch_size")
_log = logging.getLogger("fedwarden.worker")


class PrivateTraining:
    """It refuses a model before any server's weights are in it, since those could hide a fault."""

    def __init__(
        self,
        ledger: Ledger,
        model: torch.nn.Module,
        losses: Losses,
        objective: Objective,
        targets: Array,
        min_rows: int,
    ) -> None:
        if objective.name == "cox":
            raise refuse_cox()
        model, budget = unwrapped(model), ledger.budget
        use_opacus = validate(model, losses, probe_rows(targets))
        self.ledger, self.rows = ledger, budget.declared_rows(len(targets), min_rows)
        self.steps = DpSgd(model, losses, len(targets), self.rows, budget.clip_norm, use_opacus)
        self._said: set[str] = set()

    def plan(self, task: Task, own: Hyperparameters) -> Plan:
        """It follows from the site's `own` settings, whatever the round's are."""
        rate, steps = poisson_schedule(self.rows, own.batch_size, own.epochs)
        plan = self.ledger.plan(rate, steps, max(0, task.total_rounds - task.round + 1))
        self._say(
            logging.INFO,
            f"DP-SGD takes {plan.round_steps:,} steps a round, with a noise multiplier of "
            f"{plan.noise_multiplier:.3g} and a sample rate of {plan.sample_rate:.3g}.",
        )
        if (plan.sample_rate, plan.round_steps) != (rate, steps):
            self._say(
                logging.WARNING,
                "The site's rows, batch_size or epochs have changed. Its privacy ledger keeps the "
                "steps and the sample rate of its first round.",
            )
        if asked := [key for key in _FIXED if task.config.get(key) not in (None, vars(own)[key])]:
            self._say(logging.WARNING, f"A site with a privacy budget ignores the round's {asked}.")
        if caution := self.ledger.budget.caution(self.rows):
            self._say(logging.WARNING, caution)
        if not self.steps.use_opacus:
            self._say(logging.WARNING, ROW_BY_ROW)
        return plan

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.log(level, "%s", message)
