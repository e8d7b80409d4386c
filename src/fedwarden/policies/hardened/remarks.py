"""What is said of a round, and of an update that is not rejected."""

from collections.abc import Iterator, Mapping

from fedwarden.policies.base import Round, State
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.bounds import Bounds
from fedwarden.policies.hardened.facts import Facts
from fedwarden.policies.hardened.signals import Doubts
from fedwarden.verdicts import Reason, Standing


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
    if updates < limits.MIN_UPDATES:
        yield Reason(
            "few_updates",
            f"Judging needs at least {limits.MIN_UPDATES} updates from active clients, and this "
            f"round has {updates}. They lower no active client's reputation.",
        )
    elif 2 * rejected > updates:
        yield Reason(
            "most_rejected",
            f"{rejected} of {updates} updates look bad: either attackers are the majority of this "
            "round, or the clean set does not fit the clients' data. They are left out, but "
            "lower no active client's reputation.",
        )


def coverage(facts: Facts, row: int, harm: float, vouched: bool) -> Iterator[Reason]:
    """Whether the clean set can speak for this site. `harm` is the doubt that it raises."""
    if facts.merit is None:
        return
    potency = facts.merit.potency[row]
    if vouched:
        yield Reason("vouched", "An operator vouches for it, so the clean set does not judge it.")
    elif harm > 0 or (potency < limits.UNCOVERED and facts.lengths[row] > 0):
        message = (
            f"The clean set may not cover this site: for its length the update moves the answers "
            f"there {potency:.0%} as much as is typical, with a recent gain of "
            f"t = {facts.merit.lately.t[row]:.1f}. If the site is honest, add some of its samples "
            "to the clean set, or run `fedwarden vouch` for it."
        )
        yield Reason("uncovered", message)


def weighing(
    row: int, trust: float, doubts: Mapping[str, Doubts], sharers: int
) -> Iterator[Reason]:
    if trust < limits.NOTABLE_TRUST:
        worst = max(doubts.values(), key=lambda one: one.values[row], default=None)
        cause = worst.explain(row) if worst and worst.values[row] else "It was rejected of late."
        message = f"It has {trust:.0%} of its weight, which costs no reputation. {cause}"
        yield Reason("downweighted", message)
    if sharers > 1:
        yield Reason("shared", f"It is one of {sharers} copies, which share one weight.")


def bounding(row: int, facts: Facts, bounds: Bounds, alert: bool) -> Iterator[Reason]:
    round_, why = facts.round, " The bounds are tight after a sign of attack." * alert
    new = bool(facts.relabelling and facts.relabelling.new[row])
    first = why or " A client's first three updates have a tight bound on length." * new
    for part, scale in (("parameters", bounds.scales[row]), ("buffers", bounds.buffer_scales[row])):
        if scale < 1 and getattr(round_.deltas.layout, part):
            message = f"The change of its {part} was shortened to {scale:.2g} of it.{first}"
            yield Reason("clipped", message)
    if (capped := bounds.counts[row]) < round_.counts[row]:
        message = f"It claims {round_.counts[row]:,.0f} examples, which count as {capped:,.0f}."
        yield Reason("count_capped", message + why)
