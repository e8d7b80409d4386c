"""When the sites' privacy budgets end a federation's training."""

from collections.abc import Collection, Mapping

from fedwarden.wire.privacy import PrivacyReport
from fedwarden.wording import some_of
from fedwarden_aggregator.journal_rows import Member
from fedwarden_aggregator.rounds import RoundRules


def privacy_reports(members: Mapping[str, Member]) -> dict[str, PrivacyReport]:
    return {name: each.privacy for name, each in members.items() if each.privacy}


def exhausted(members: Mapping[str, Member]) -> set[str]:
    """The members whose budget does not cover another round."""
    return {name for name, report in privacy_reports(members).items() if report.exhausted}


def out_of_budget(rules: RoundRules, members: int, spent: Collection[str]) -> str:
    """Why no round can reach its quorum again, or nothing if one can."""
    if not spent or members < rules.min_clients or members - len(spent) >= rules.quorum:
        return ""
    return (
        f"These sites have spent their privacy budgets: {some_of(map(repr, sorted(spent)))}. "
        f"The other {members - len(spent)} cannot make the quorum of {rules.quorum}."
    )
