"""What a site's privacy budget implies, and whether the site could join with it."""

from typing import TYPE_CHECKING

from fedwarden.wire.privacy import EMBEDDING, HELD_OUT, STATISTICS
from fedwarden_cli.checks.report import CheckReport
from fedwarden_operator.formatting import count
from fedwarden_worker.privacy import Budget
from fedwarden_worker.privacy.budget import Plan, poisson_schedule
from fedwarden_worker.privacy.reporting import PrivacyReporter, describe

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_worker.settings import WorkerSettings

_PART = "privacy"
_EXAMPLE_ROUNDS = (10, 30, 100)


def check_budget(
    worker: "WorkerSettings",
    aggregator: "AggregatorSettings | None",
    report: CheckReport,
    *,
    screened: bool,
) -> None:
    if (ledger := worker.ledger()) is None:
        return
    budget = ledger.budget
    with report.catching_errors(_PART):
        if worker.model is None:
            budget.require(STATISTICS)
        if screened:
            budget.require(EMBEDDING)
    with report.catching_errors(_PART):
        spent = PrivacyReporter(ledger, worker.sent_log()).report()[0]
        if spent.noise_multiplier:
            text = f"{describe(spent)} Its noise multiplier stays {spent.noise_multiplier:.3g}."
            report.add("warning" if spent.exhausted else "ok", _PART, f"{ledger.path}: {text}")
    if aggregator and aggregator.best_source == "sites" and HELD_OUT not in budget.also_send:
        message = (
            "The best round is chosen by the sites' figures, which private sites keep to "
            'themselves: add "held_out" to worker.privacy.also_send, or use the detector\'s.'
        )
        report.add("warning", _PART, message)


def check_noise(
    worker: "WorkerSettings", site: str, rows: int, total_rounds: int | None, report: CheckReport
) -> None:
    """The noise of a site that starts afresh with so many training rows."""
    if worker.privacy is None:
        return
    budget = worker.privacy.as_budget()
    rows = budget.declared_rows(rows, worker.min_rows)
    rate, steps = poisson_schedule(rows, worker.batch_size, worker.epochs)
    known = budget.rounds or total_rounds
    with report.catching_errors(_PART):
        plans = {n: budget.plan(rate, steps, n) for n in ([known] if known else _EXAMPLE_ROUNDS)}
        noises = "; ".join(_noise(budget, plan, rows, n) for n, plan in plans.items())
        message = (
            f"{site}: epsilon {budget.epsilon:g} at delta {budget.delta:g}, with "
            f"{count(steps, 'step')} a round that each take {rate:.1%} of {rows:,} rows, implies "
            f"a noise multiplier of {noises}."
        )
        report.add("ok", _PART, message)
    if caution := budget.caution(rows):
        report.add("warning", _PART, f"{site}: {caution}")


def _noise(budget: Budget, plan: Plan, rows: int, rounds: int) -> str:
    deviation = plan.noise_multiplier * budget.clip_norm / (plan.sample_rate * rows)
    return (
        f"{plan.noise_multiplier:.3g} for {count(rounds, 'round')} (a deviation of "
        f"{deviation:.2g} on each value of the mean gradient)"
    )
