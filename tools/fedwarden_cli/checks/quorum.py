"""Whether the federation could go on after an exclusion."""

from typing import TYPE_CHECKING

from fedwarden_cli.checks.report import CheckReport
from fedwarden_operator.formatting import count

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_detector.settings import FederationSettings


def check_quorum(
    settings: "AggregatorSettings",
    federation: "FederationSettings | None",
    sites: int,
    report: CheckReport,
) -> None:
    """The workers that are sure to exist are those that start it, or the `sites` being checked."""
    if federation and (
        federation.observe_only or (federation.policy == "none" and not federation.screen)
    ):
        return
    if max(sites, settings.round_rules().min_clients) <= settings.quorum:
        lower = "lower aggregator.quorum, or " * (settings.quorum > 1)
        message = (
            f"It can start with {count(settings.quorum, 'worker')}, and the quorum needs as many, "
            f"so one exclusion would stall it: {lower}set aggregator.min_clients to the number of "
            "sites if there are more."
        )
        report.add("warning", "aggregator", message)
