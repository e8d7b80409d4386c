"""What a private site tells the aggregator, in agreement with its own record of what it sent."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from fedwarden.errors import FormatError
from fedwarden.wire.privacy import (
    EMBEDDING,
    HELD_OUT,
    STATISTICS,
    UPDATES,
    PrivacyReport,
    rounded_up,
)
from fedwarden.wire.site_metrics import FinalEvaluation
from fedwarden_worker.privacy.ledger import Ledger, Spending
from fedwarden_worker.sent_log import Sent, SentLog

_UNCOVERED = {"statistics": STATISTICS, "evaluation": HELD_OUT, "final_evaluation": HELD_OUT}
"""By the kind of an entry in the record."""


class PrivacyReporter:
    """The record is a second copy of the ledger, so losing or restoring that file resets nothing.

    It also shows what left the site before it had a budget.
    """

    def __init__(self, ledger: Ledger, sent: SentLog | None) -> None:
        self.ledger, self.rows = ledger, 0
        self._uncovered = set(ledger.budget.also_send)
        for entry in sent.read()[0] if sent and sent.path.exists() else ():
            self._uncovered.update(_uncovered_by(entry))
            try:
                if spent := entry.facts.get("ledger"):
                    ledger.catch_up(Spending.of(spent))
                    self.rows = int(entry.facts["rows"])
            except (ValueError, KeyError, TypeError) as error:
                raise FormatError(
                    f"The site's record of what it sent has a damaged entry from {entry.time}: "
                    f"{error}. Remove that line if {ledger.path} is whole."
                ) from error

    def steps(self) -> int:
        return spent.steps if (spent := self.ledger.read()) else 0

    def report(self) -> tuple[PrivacyReport, dict[str, Any]]:
        """The present state, and what the site's record says of it."""
        budget, spent = self.ledger.budget, self.ledger.read()
        uncovered = tuple(sorted(self._uncovered))
        report = PrivacyReport(0.0, budget.epsilon, budget.delta, uncovered=uncovered)
        if spent:
            report = replace(
                report,
                epsilon=spent.plan.epsilon(spent.steps, budget.delta),
                noise_multiplier=spent.plan.noise_multiplier,
                sample_rate=spent.plan.sample_rate,
                steps=spent.steps,
                rows=self.rows,
                exhausted=not self.ledger.affords(spent),
            )
        facts = {"summary": describe(report), **asdict(report), "ledger": spent and asdict(spent)}
        return report, facts


def describe(report: PrivacyReport) -> str:
    return (
        f"Spent epsilon {rounded_up(report.epsilon)} of {report.budget:g} at delta "
        f"{report.delta:g}, in {report.steps:,} steps."
        + " That leaves too little for another round."
        * report.exhausted
    )


def of_shared_model_only(evaluation: FinalEvaluation) -> FinalEvaluation:
    """The site's own two models were trained without noise, so their figures tell of its rows."""
    return replace(evaluation, local={}, adapted={}, shared_gain=None, adapted_gain=None)


def _uncovered_by(entry: Sent) -> Iterator[str]:
    if entry.kind in _UNCOVERED:
        yield _UNCOVERED[entry.kind]
    elif entry.kind == "join" and entry.facts.get("embedding"):
        yield EMBEDDING
    elif entry.kind == "update" and not entry.facts.get("private"):
        yield UPDATES
