"""Rounds that cannot be judged fairly. They count no strike against an active client."""

from collections.abc import Iterator

from fedwarden.policies.base import Round, State
from fedwarden.verdicts import Reason, Standing

MIN_UPDATES = 3
"""With fewer, one update can set the median."""


def common_fault(round_: Round, state: State) -> tuple[set[str], tuple[Reason, ...]]:
    """The active senders of malformed updates, and a warning, if they are most of the round."""
    senders = {
        name
        for name in round_.malformed
        if state.clients[name].standing(round_.number) is Standing.ACTIVE
    }
    others = int(round_.active.sum())
    if len(senders) <= max(1, others):
        return set(), ()
    message = (
        f"{len(senders)} of {len(senders) + others} updates are malformed, so the cause is "
        "probably shared: check the global model and the training settings. They are left out, "
        "but the round lowers no active client's reputation."
    )
    return senders, (Reason("most_malformed", message),)


def unfit_round(updates: int, rejected: int) -> Iterator[Reason]:
    """In a round with any of these, no well-formed update lowers an active client's reputation."""
    if updates < MIN_UPDATES:
        yield Reason(
            "few_updates",
            f"Judging needs at least {MIN_UPDATES} updates from active clients, and this "
            f"round has {updates}. They lower no active client's reputation.",
        )
    elif 2 * rejected > updates:
        yield Reason(
            "most_rejected",
            f"{rejected} of {updates} updates look bad: attackers may be the majority of this "
            "round. They are left out, but lower no active client's reputation.",
        )
