"""Three decisions on each update: how to bound it, how to weigh it, and whether it is a strike."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from fedwarden.config.options import check_range
from fedwarden.errors import InputError
from fedwarden.policies.base import Outcome, Policy, Round, State
from fedwarden.policies.hardened import limits, remarks, signals
from fedwarden.policies.hardened.alert import alert_level, credit
from fedwarden.policies.hardened.backdoor import backdoor
from fedwarden.policies.hardened.bounds import Bounds
from fedwarden.policies.hardened.facts import Facts
from fedwarden.policies.hardened.notes import noted, noted_each
from fedwarden.policies.hardened.signals import Doubts
from fedwarden.policies.hardened.standing import Ladder, recent_strikes
from fedwarden.policies.hardened.weighing import Weighing
from fedwarden.stores.records import ClientRecord
from fedwarden.tensors import Array

SIGNALS = (
    *("backwards", "lopsided", "copied", "outsized", "opposed"),
    *("harmful", "unproven", "inert", "backdoor", "doubt", "reach"),
)


@dataclass(frozen=True)
class Hardened(Policy):
    """FedAvg until there is a sign of attack, and exclusion at a stated rate of error."""

    name: ClassVar[str] = "hardened"
    evidence_version: ClassVar[int] = 1

    clip: float = 4.0
    """An update is shortened to this many times the typical norm."""
    count_cap: float = 10.0
    """A claimed number of examples counts up to this many times the typical one."""
    discount: float = 0.9
    """How much of its counters a client keeps at each of its rounds."""
    first_wait: int = 4
    """Rounds from an exclusion to the first trial."""
    longest_wait: int = 64
    """The most rounds between two trials."""
    without: Sequence[str] = ()
    """Signals to switch off."""
    false_exclusion_rate: float = 0.01
    """The chance that an honest client is ever excluded, however long the run."""
    key: str | None = field(default=None, repr=False)
    """Fixes a new federation's secret sample, so that a simulation can be repeated."""

    def __post_init__(self) -> None:
        for option in ("clip", "count_cap"):
            check_range(option, getattr(self, option), 1)
        check_range("discount", self.discount, 0.5, 0.999)
        check_range("false_exclusion_rate", self.false_exclusion_rate, 1e-12, 0.5)
        check_range("first_wait", self.first_wait, 0, whole=True)
        check_range("longest_wait", self.longest_wait, self.first_wait, whole=True)
        if not isinstance(self.without, list | tuple) or any(
            name not in SIGNALS for name in self.without
        ):
            raise InputError(f"without takes a list of {', '.join(SIGNALS)}; got {self.without!r}.")
        if not isinstance(self.key, str | None):
            raise InputError(f"key must be text; got {type(self.key).__name__}.")

    def __call__(self, round_: Round, state: State) -> Outcome:
        ladder = Ladder(self._risk, self.discount, self.first_wait, self.longest_wait)
        spared, warnings = remarks.common_fault(round_, state)
        records = {
            name: ladder.step(state.clients[name], False, round_.number)
            for name in round_.malformed
            if name not in spared
        }
        if not round_.client_ids:
            return Outcome({}, State(state.memory, records), warnings)
        before = [state.clients[name] for name in round_.client_ids]
        memory = {"key": self._new_key(), **state.memory}
        with np.errstate(all="ignore"):
            facts = Facts.of(round_, memory, before, self.without)
            weighed = self._weigh(facts, before)
        rejected = weighed.rejected
        warnings += tuple(remarks.unfit_round(round_.active.sum(), rejected[round_.active].sum()))
        struck = rejected & ~round_.active if warnings else rejected
        # A trial passed with a copy proves nothing.
        passed = ~rejected & (round_.active | (facts.copies.count() == 1))
        notes = noted_each(facts.client_notes | {"share": weighed.shares})
        for row, (name, record) in enumerate(zip(round_.client_ids, before, strict=True)):
            records[name] = record = replace(record, memory={**record.memory, **notes[row]})
            if passed[row] or struck[row]:
                records[name] = ladder.step(record, bool(passed[row]), round_.number)
        findings = {name: weighed.finding(row) for row, name in enumerate(round_.client_ids)}
        memory |= noted(facts.federation_notes | {"alert": weighed.alert})
        return Outcome(findings, State(memory, records), warnings)

    @property
    def _risk(self) -> float:
        """Half of the rate is spent on the draw of the clean set, and half on the rounds."""
        return self.false_exclusion_rate / 2

    def _uses(self, signal: str) -> bool:
        return signal not in self.without

    def _new_key(self) -> bytes:
        if self.key is None:
            return secrets.token_bytes()
        return hashlib.sha256(self.key.encode()).digest()

    def _weigh(self, facts: Facts, records: Sequence[ClientRecord]) -> Weighing:
        active, doubts = facts.round.active, self._doubts(facts)
        doubt = _greatest(doubts, len(records))
        trust = self._trust(doubt, np.array([recent_strikes(one) for one in records]))
        sharers = np.maximum(1, facts.copies.count(active & ~(doubt >= 1)))
        bounds, alert = self._bounds(facts, trust / sharers * active)
        return Weighing(facts, doubts, doubt, trust, sharers, bounds, alert)

    def _doubts(self, facts: Facts) -> dict[str, Doubts]:
        found = {
            "backwards": signals.backwards(facts),
            "lopsided": signals.lopsided(facts),
            "copied": signals.copied(facts),
        }
        # What follows could be a site's own data or equipment, so an operator's word answers it.
        unlike = {"outsized": signals.outsized(facts)}
        if facts.merit is None:
            unlike["opposed"] = signals.opposed(facts)
        else:
            unlike["harmful"] = signals.harmful(facts, facts.merit, self._risk)
            unlike["inert"] = signals.inert(facts, facts.merit)
        if (pushes := facts.relabelling) and facts.concert and (clean := facts.round.clean):
            unlike["backdoor"] = backdoor(pushes, facts.imprint, facts.concert, clean.class_names)
        vouched = facts.vouched
        found |= {code: replace(one, values=one.values * ~vouched) for code, one in unlike.items()}
        found = {code: one for code, one in found.items() if self._uses(code)}
        if self._uses("unproven"):
            found["unproven"] = signals.unproven(facts, _greatest(found, len(vouched)))
        return found

    def _trust(self, doubt: Array, strikes: Array) -> Array:
        """(1 − doubt) · 2^(−recent strikes): the share of its weight that an update keeps."""
        if self._uses("doubt"):
            return np.asarray((1 - doubt) * limits.STRIKE_WEIGHT**strikes)
        return 1.0 * (doubt < 1)

    def _bounds(self, facts: Facts, trust: Array) -> tuple[Bounds, float]:
        clip, cap = min(self.clip, limits.ALERT_CLIP), min(self.count_cap, limits.ALERT_COUNT_CAP)
        wide = Bounds.of(facts, self.clip, self.count_cap, reach=self._uses("reach"))
        tight = Bounds.of(facts, clip, cap, reach=self._uses("reach")).wary(facts, credit(facts))
        alert = alert_level(facts, wide, tight, trust)
        return tight if alert > 1 else wide, alert


def _greatest(doubts: Mapping[str, Doubts], size: int) -> Array:
    return np.asarray(np.max([np.zeros(size), *(one.values for one in doubts.values())], axis=0))
