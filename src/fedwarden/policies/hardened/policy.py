"""The policy's options, and one round: measure, decide, and count the strikes."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from fedwarden.config.options import check_range
from fedwarden.errors import InputError
from fedwarden.measure.meter import Meter
from fedwarden.policies.base import Plan, Policy, Round, State
from fedwarden.policies.hardened.backdoor.watchlist import Watchlist
from fedwarden.policies.hardened.decision import Decision
from fedwarden.policies.hardened.exclusion import ExclusionTest
from fedwarden.policies.hardened.measurements import Measurements
from fedwarden.policies.hardened.memory import stored, stored_each
from fedwarden.policies.hardened.round_warnings import common_fault, unfit_round
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

SIGNALS = ("backwards", "lopsided", "copied", "outsized", "opposed", "harmful", "backdoor")
_PARTS = (*SIGNALS, "repair", "unlearning", "takeover", "doubt")


@dataclass(frozen=True)
class Hardened(Policy):
    """FedAvg with bounds, repair of harmful updates, and exclusion at a stated rate of error."""

    name: ClassVar[str] = "hardened"
    evidence_version: ClassVar[int] = 2

    clip: float = 4.0
    """An update is clipped at this many times the median L2 norm."""
    count_cap: float = 10.0
    """A claimed number of examples counts up to this many times the median."""
    discount: float = 0.9
    """How much of its counters a client keeps at each of its rounds."""
    first_wait: int = 4
    """Rounds from an exclusion to the first trial."""
    longest_wait: int = 64
    """The most rounds between two trials."""
    without: Sequence[str] = ()
    """Parts to switch off: signals, `repair`, `unlearning`, `takeover` or `doubt`."""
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
            name not in _PARTS for name in self.without
        ):
            raise InputError(f"without takes a list of {', '.join(_PARTS)}; got {self.without!r}.")
        if not isinstance(self.key, str | None):
            raise InputError(f"key must be text; got {type(self.key).__name__}.")

    def sample_key(self, memory: Memory, secret: bytes) -> bytes:
        if key := memory.get("key"):
            return bytes(key)
        if self.key is None:
            return secret or secrets.token_bytes()
        return hashlib.sha256(self.key.encode()).digest()

    def measure(self, round_: Round, state: State, meter: Meter) -> Measurements | None:
        if not round_.client_ids:
            return None
        key = self.sample_key(state.memory, meter.secret)
        with np.errstate(all="ignore"):
            return Measurements.of(round_, state, meter, key, self.without, self.count_cap)

    def decide(self, round_: Round, state: State, measured: Measurements | None) -> Plan:
        # The other half of the rate allows for the draw of the clean set.
        risk = self.false_exclusion_rate / 2
        test = ExclusionTest(risk, self.discount, self.first_wait, self.longest_wait)
        spared, warnings = common_fault(round_, state)
        records = {
            name: test.step(state.clients[name], False, round_.number)
            for name in round_.malformed
            if name not in spared
        }
        if measured is None:
            return Plan({}, State(state.memory, records), warnings)
        before = [state.clients[name] for name in round_.client_ids]
        with np.errstate(all="ignore"):
            decision = Decision(self, round_, measured, state.memory, before)
            findings = dict(zip(round_.client_ids, decision.findings(), strict=True))
        rejected = decision.rejected
        warnings += tuple(unfit_round(round_.active.sum(), rejected[round_.active].sum()))
        warnings += tuple(decision.takeover.warnings())
        struck = rejected & ~round_.active if warnings else rejected
        # A trial passed with a copy proves nothing.
        passed = ~rejected & (round_.active | (measured.geometry.copies.count() == 1))
        memories = stored_each(decision.client_memory)
        for row, (name, record) in enumerate(zip(round_.client_ids, before, strict=True)):
            records[name] = record = replace(record, memory={**record.memory, **memories[row]})
            if passed[row] or struck[row]:
                records[name] = test.step(record, bool(passed[row]), round_.number)
        memory = {**state.memory, "key": measured.key, **stored(decision.federation_memory)}
        if decision.backdoors:
            warnings += tuple(decision.backdoors.warnings(round_.client_ids))
        unlearnt = tuple(decision.unlearning)
        return Plan(findings, State(memory, records), warnings, decision.coefficients, unlearnt)

    def follow(self, memory: Memory, coefficients: Array, meter: Meter) -> Memory:
        """Search the merged step for triggers, which the next round measures."""
        if "backdoor" in self.without or not (space := meter.trigger_space):
            return memory
        watchlist = Watchlist.recall(memory, space)
        leads = watchlist.leads
        with np.errstate(all="ignore"), suppress(InputError):  # As in measuring.
            leads = meter.search(leads, coefficients)
        return {**memory, **stored(replace(watchlist, leads=leads).memory)}
