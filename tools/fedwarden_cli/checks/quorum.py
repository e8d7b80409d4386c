"""Whether the federation could go on after an exclusion."""

from typing import TYPE_CHECKING

from fedwarden_cli.checks.findings import Findings
from fedwarden_operator.story import count

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_detector.settings import FederationSettings


def check_quorum(
    settings: "AggregatorSettings",
    judging: "FederationSettings | None",
    sites: int,
    findings: Findings,
) -> None:
    """The workers that are sure to exist are those that start it, or the `sites` being checked."""
    if judging and (judging.observe_only or (judging.policy == "none" and not judging.screen)):
        return
    if max(sites, settings.schedule().min_clients) <= settings.quorum:
        lower = "lower aggregator.quorum, or " * (settings.quorum > 1)
        message = (
            f"It can start with {count(settings.quorum, 'worker')}, and the quorum needs as many, "
            f"so one exclusion would stall it: {lower}set aggregator.min_clients to the number of "
            "sites if there are more."
        )
        findings.add("warning", "aggregator", message)
