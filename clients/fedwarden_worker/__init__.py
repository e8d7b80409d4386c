"""A site's side of a federation: a loop around its own training function."""

from fedwarden_worker.privacy import Budget, BudgetSpentError, Ledger
from fedwarden_worker.task import Evaluate, Task, Train
from fedwarden_worker.worker import Worker

__all__ = ["Budget", "BudgetSpentError", "Evaluate", "Ledger", "Task", "Train", "Worker"]
