"""A guard as an adapter uses it: it logs each ruling, and never lets a round pass without one."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedwarden.errors import InputError, UnavailableError
from fedwarden.guards.base import Guard
from fedwarden.guards.local import LocalGuard
from fedwarden.numerics.geometry import shares
from fedwarden.tensors import Weights
from fedwarden.updates import FractionalCount, Update
from fedwarden.verdicts import Reason, Ruling, Standing, Verdict
from fedwarden.wire.status import HeldError

_KEPT_OUT = Reason("excluded", "It was not active when the detector last answered.")


def with_fraction_allowed(update: Update) -> Update:
    """Frameworks take fractional counts, so a review must weigh and repair by those very ones."""
    count: Any = update.num_examples
    if isinstance(count, float) and not count.is_integer():
        count = FractionalCount(count)
    return replace(update, num_examples=count)


def reweighted(ruling: Ruling, factors: Mapping[str, float]) -> Ruling:
    """The ruling with the weights of these clients multiplied, and shared among them alone."""
    verdicts = ruling.verdicts
    weights = shares([one.weight * factors.get(name, 0) for name, one in verdicts.items()])
    plain = shares([one.plain_weight * factors.get(name, 0) for name, one in verdicts.items()])
    changed = {
        name: replace(one, weight=float(weights[row]), plain_weight=float(plain[row]))
        for row, (name, one) in enumerate(verdicts.items())
    }
    return replace(ruling, verdicts=changed)


def restricted(ruling: Ruling, names: Iterable[str]) -> Ruling:
    """The ruling for a merge of these tensors alone."""
    if (whole := ruling.correction) is None:
        return ruling
    return replace(ruling, correction={name: whole[name] for name in names if name in whole})


@dataclass(frozen=True)
class RoundDecision:
    """What to do with one round."""

    ruling: Ruling
    reviewed: bool

    @property
    def merged(self) -> dict[str, Verdict]:
        """As `Ruling.merged`."""
        return self.ruling.merged

    @property
    def counts(self) -> dict[str, int]:
        """The round in figures, under the names that every adapter reports as metrics."""
        verdicts = list(self.ruling.verdicts.values()) if self.reviewed else []
        accepted = [verdict for verdict in verdicts if verdict.accepted]
        return {
            "fedwarden-reviewed": int(self.reviewed),
            "fedwarden-accepted": len(accepted),
            "fedwarden-rejected": len(verdicts) - len(accepted),
            "fedwarden-clipped": sum(min(v.scale, v.buffer_scale) < 1 for v in accepted),
            "fedwarden-repaired": sum(verdict.repaired > 0 for verdict in accepted),
            "fedwarden-merged": len(self.merged),
        }


class GuardAdapter:
    """A guard that stays unavailable for its whole timeout ends the run, by `UnavailableError`."""

    def __init__(
        self,
        guard: Guard,
        log: logging.Logger,
        *,
        buffers: Collection[str] = (),
        average_unreviewed: bool = False,
    ) -> None:
        if not isinstance(guard, Guard):
            raise InputError(f"The guard must be a LocalGuard or a RemoteGuard; got {guard!r}.")
        if isinstance(guard, LocalGuard) and guard.forgets:
            log.warning(
                "fedwarden: this LocalGuard has no `store`, so its bans and exclusions end with "
                'this run. To keep them, pass store="~/.fedwarden/NAME.sqlite".'
            )
        self.guard, self.log = guard, log
        self._buffers, self._average_unreviewed = buffers, average_unreviewed
        self._standings: dict[str, Standing] = {}

    def refresh(self, client_ids: Iterable[str]) -> None:
        """Ask for these clients' standings. Where an outage is tolerated, the last ones hold."""
        try:
            self._standings |= self.guard.standings(client_ids)
        except UnavailableError as error:
            self.tolerate(error, "clients are chosen by their last known standing")

    def tolerate(self, error: UnavailableError, consequence: str) -> None:
        """Log an outage of the guard if the user chose to go on without it, or else raise it."""
        # Going on during a hold would let in the sites whose bans were lost.
        if not self._average_unreviewed or isinstance(error, HeldError):
            raise error
        self.log.error("fedwarden: no review, so %s. %s", consequence, error)

    def standing(self, client_id: str) -> Standing:
        """The last known standing."""
        return self._standings.get(client_id, Standing.ACTIVE)

    def decide(self, global_weights: Weights, updates: Sequence[Update]) -> RoundDecision:
        """Have one round judged and recorded."""
        updates = [with_fraction_allowed(update) for update in updates]
        try:
            ruling = self.guard.judge(global_weights, updates, buffers=self._buffers)
        except UnavailableError as error:
            self.tolerate(error, "updates are averaged UNREVIEWED")
            return RoundDecision(self._well_formed(global_weights, updates), reviewed=False)
        if ruling.enforced:
            self._standings |= {name: one.standing for name, one in ruling.verdicts.items()}
        self._report(ruling)
        return RoundDecision(ruling, reviewed=True)

    def _well_formed(self, global_weights: Weights, updates: Sequence[Update]) -> Ruling:
        updates = [
            update
            if self.standing(update.client_id) is Standing.ACTIVE
            else replace(update, fault=_KEPT_OUT)
            for update in updates
        ]
        with LocalGuard(policy="none", observe_only=True, max_updates=len(updates)) as validator:
            return validator.judge(global_weights, updates, buffers=self._buffers)

    def _report(self, ruling: Ruling) -> None:
        self.log.info(
            "fedwarden: review %d accepted %d of %d updates (%s, %s%s).",
            ruling.round,
            sum(verdict.accepted for verdict in ruling.verdicts.values()),
            len(ruling.verdicts),
            ruling.policy,
            ruling.mode,
            "" if ruling.enforced else ", observing only",
        )
        for name, verdict in ruling.verdicts.items():
            if verdict.reasons:
                self.log.log(
                    logging.INFO if verdict.accepted else logging.WARNING,
                    "fedwarden: %s %r (%s, reputation %.2f). %s",
                    "accepted" if verdict.accepted else "rejected",
                    name,
                    verdict.standing,
                    verdict.reputation,
                    " ".join(map(str, verdict.reasons)),
                )
        for warning in ruling.warnings:
            self.log.warning("fedwarden: %s", warning)
