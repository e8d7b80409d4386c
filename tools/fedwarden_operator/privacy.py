"""What the sites say of their privacy budgets, for `status` and the model card."""

from collections.abc import Mapping

from fedwarden.wire.privacy import (
    EMBEDDING,
    HELD_OUT,
    STATISTICS,
    UPDATES,
    PrivacyReport,
    rounded_up,
)
from fedwarden_operator.metrics import SiteTable

_UNCOVERED = {
    STATISTICS: "column statistics",
    EMBEDDING: "image statistics",
    HELD_OUT: "held-out figures",
    UPDATES: "earlier updates without noise",
}


def privacy_table(reports: Mapping[str, PrivacyReport]) -> SiteTable:
    rows = [
        [
            name,
            rounded_up(each.epsilon),
            f"{each.budget:g}",
            f"{each.delta:g}",
            f"{each.noise_multiplier:.3g}" if each.noise_multiplier else "-",
            f"{each.steps:,}",
            _remarks(each),
        ]
        for name, each in sorted(reports.items())
    ]
    header = ["Site", "ε spent", "Budget", "δ", "Noise", "Steps", ""]
    return SiteTable("Differential privacy, by the sites' own account", header, rows)


def _remarks(report: PrivacyReport) -> str:
    uncovered = ", ".join(_UNCOVERED.get(name, name) for name in report.uncovered)
    remarks = ["budget spent" * report.exhausted, uncovered and f"outside ε: {uncovered}"]
    return "; ".join(filter(None, remarks))
