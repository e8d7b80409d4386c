"""Differential privacy at a site: DP-SGD (Abadi et al., 2016) within a budget that it enforces.

budget.py        what the site's owner allows, and the plan of noise that follows from it
accounting.py    ε of a number of steps, and the noise that gives a wanted ε
ledger.py        what has been spent, on the disk
entropy.py       noise and Poisson samples from the system's entropy
gradients.py     the sum of the rows' clipped gradients
validation.py    the refusal of models and losses that would void the guarantee
dp_sgd.py        one step's noisy gradient
training.py      a round of the built-in trainer
holdout.py       held-out rows that do not depend on each other
settings.py      the table `[worker.privacy]`
reporting.py     what the aggregator is told, and what leaves the site outside the budget
"""

from fedwarden_worker.privacy.budget import Budget
from fedwarden_worker.privacy.ledger import BudgetSpentError, Ledger

__all__ = ["Budget", "BudgetSpentError", "Ledger"]
