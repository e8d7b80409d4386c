"""From a round's measurements to each update's scores, weight, scale and repair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.geometry import ratio, shares
from fedwarden.policies.base import Finding, Round
from fedwarden.policies.hardened.backdoor.signal import Backdoors, excuses
from fedwarden.policies.hardened.bounds import Bounds, capped_counts, clipping_scales, erratic
from fedwarden.policies.hardened.exclusion import recent_strikes
from fedwarden.policies.hardened.history import History
from fedwarden.policies.hardened.measurements import Measurements
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.repair import Repairs
from fedwarden.policies.hardened.scores import NOTABLE, Scores
from fedwarden.policies.hardened.signals.copies import copied
from fedwarden.policies.hardened.signals.curvature import backwards
from fedwarden.policies.hardened.signals.harm import harmful, t_statistics
from fedwarden.policies.hardened.signals.norm import outsized, peak_norm
from fedwarden.policies.hardened.signals.opposition import Dissent, opposed
from fedwarden.policies.hardened.signals.sign_balance import lopsided
from fedwarden.policies.hardened.takeover import Takeover
from fedwarden.stores.records import ClientRecord, Memory
from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Trigger
from fedwarden.verdicts import Reason

if TYPE_CHECKING:
    from fedwarden.policies.hardened.policy import Hardened

STRIKE_WEIGHT = 0.5
"""What each recent strike leaves of a client's weight, so that attacking in bursts does not pay."""
_ANSWERED_BY_VOUCHING = ("outsized", "opposed", "harmful", "backdoor")
"""A site's own data or equipment could raise these, so an operator's word answers them."""


class Decision:
    """Each array has one entry an update."""

    def __init__(
        self,
        policy: "Hardened",
        round_: Round,
        measured: Measurements,
        memory: Memory,
        records: Sequence[ClientRecord],
    ) -> None:
        self._policy, self._round, self._measured = policy, round_, measured
        self._vouched = np.array([one.vouched for one in records])
        self._memories = [one.memory for one in records]
        self._peers = peers = Peers(measured.geometry.votes, memory)
        self._norm = peers.running("norm", measured.parameters.total)
        self._buffer_norm = peers.running("buffer_norm", measured.buffers.total)
        self._count = peers.running("count", round_.counts)
        self._peak = peak_norm(self._norm, memory)
        self._history = History.of(measured.geometry, self._memories)
        capped = capped_counts(round_.counts, peers, policy.count_cap)
        self._dissent = Dissent.of(measured.geometry, capped, self._memories)

        self.backdoors = self._backdoors()
        self.unlearning: dict[Trigger, float] = {}
        if self.backdoors and "unlearning" not in policy.without:
            self.unlearning = self.backdoors.watchlist.unlearning(self._norm.low)

        self._signals = self._scored()
        self._score = np.max([one.values for one in self._signals.values()], axis=0)
        self.rejected: Array = self._score >= 1
        self._trust = 1.0 * ~self.rejected
        if "doubt" not in policy.without:
            strikes = np.array([recent_strikes(one) for one in records])
            self._trust = (1 - self._score) * STRIKE_WEIGHT**strikes
        merged = round_.active & ~self.rejected
        self._sharers = np.maximum(1, measured.geometry.copies.count(merged))
        self._bounds = self._usual_bounds()
        norms = measured.parameters.total
        influence = self._parts * norms * ~self._vouched * ("takeover" not in policy.without)
        self.takeover = Takeover.of(influence, measured.geometry, self._history, peers)
        if self.takeover.alarm:
            medians = self._norm.low, self._count.low
            self._bounds = self._bounds.tightened(norms, *medians, exempt=self._vouched)

        self.repairs = None
        if measured.gains and "repair" not in policy.without:
            parts = self._parts * ~self._vouched
            other_source = np.maximum(self._dissent.other_source, measured.uncovered)
            self.repairs = Repairs.of(measured.gains, parts, other_source)

    @property
    def federation_memory(self) -> dict[str, Array | float]:
        return {
            "norm": self._norm.history,
            "buffer_norm": self._buffer_norm.history,
            "count": self._count.history,
            "peak": self._peak,
            "takeover": self.takeover.memory,
            **(self.backdoors.memory if self.backdoors else {}),
        }

    @property
    def client_memory(self) -> dict[str, Array]:
        kept = {name: one for each in self._signals.values() for name, one in each.memory.items()}
        return kept | self._history.memory | {"share": self._parts}

    def findings(self) -> Iterator[Finding]:
        figures = {k: one for each in self._signals.values() for k, one in each.evidence.items()}
        figures["doubt"], repaired = self._score, np.zeros(len(self._score))
        if repairs := self.repairs:
            repaired = ratio(repairs.norms, self._measured.parameters.total).clip(0, 1)
            figures |= {"class_gains": repairs.gains} if repairs.names else {}
        for row, weight in enumerate(self._weights.tolist()):
            evidence = {key: tuple(np.ravel(one[row]).tolist()) for key, one in figures.items()}
            for each in () if self._vouched[row] else self._signals.values():
                evidence |= each.exhibits.get(row, {})
            reasons = [repairs.reason(row, repaired[row])] if repairs and repaired[row] else []
            yield Finding(
                weight=weight,
                reasons=(*self._reasons(row), *reasons),
                scale=float(self._bounds.scales[row]),
                buffer_scale=float(self._bounds.buffer_scales[row]),
                evidence=evidence,
                repaired=float(repaired[row]),
            )

    def _backdoors(self) -> Backdoors | None:
        teaching, gains = self._measured.teaching, self._measured.gains
        if not teaching or not gains:
            return None
        other_source = self._dissent.other_source
        excuse = excuses(t_statistics(gains), other_source)
        return Backdoors.of(teaching, self._peers, excuse, self._vouched, self._memories)

    @property
    def coefficients(self) -> tuple[float, ...]:
        """Of the correction: the repairs', and then the unlearning's."""
        if not (gains := self._measured.gains):
            return ()
        repairs = self.repairs.coefficients if self.repairs else np.zeros(len(gains.sizes))
        return (*repairs.tolist(), *self.unlearning.values())

    def _scored(self) -> Mapping[str, Scores]:
        measured, geometry, peers = self._measured, self._measured.geometry, self._peers
        policy, norms = self._policy, measured.parameters.total
        relative_counts = self._round.counts / self._count.now
        found = {
            "backwards": backwards(
                self._history, peers, self._dissent.other_source, self._memories
            ),
            "lopsided": lopsided(geometry.sign_balance, peers),
            "copied": copied(geometry.copies, self._history.self_similarity),
            "outsized": outsized(norms, self._norm, self._peak, relative_counts, policy.clip),
            "opposed": opposed(self._dissent),
        }
        if measured.gains:
            risk = policy.false_exclusion_rate / 2
            found["harmful"] = harmful(
                measured.gains,
                measured.calibrated,
                self._dissent.suspect,
                self._round.active,
                risk,
            )
        if self.backdoors:
            found["backdoor"] = self.backdoors.scores()
        for code, one in found.items():
            answered = self._vouched & (code in _ANSWERED_BY_VOUCHING)
            found[code] = replace(one, values=one.values * ~answered * (code not in policy.without))
        return found

    def _usual_bounds(self) -> Bounds:
        measured, policy, counts = self._measured, self._policy, self._round.counts
        norms, norm = measured.parameters.total, self._norm.low
        scales = clipping_scales(measured.parameters, norm, self._peers, policy.clip)
        trains = self._signals["backwards"].evidence["pull"] > 1
        # Many examples do not yield an update that is empty, a copy or erratic.
        ordinary = (norms == 0) | (self._sharers > 1) | erratic(self._history, trains, self._peers)
        caps = np.where(ordinary & ~self._vouched, 1, policy.count_cap)
        return Bounds(
            scales,
            clipping_scales(measured.buffers, self._buffer_norm.low, self._peers, policy.clip),
            capped_counts(counts, self._peers, caps),
        )

    @property
    def _weights(self) -> Array:
        factors = [self._round.weight_factors.get(name, 1) for name in self._round.client_ids]
        return np.asarray(self._bounds.counts * self._trust / self._sharers * factors)

    @property
    def _parts(self) -> Array:
        """Each update's coefficient in the merge of the parameters."""
        return np.asarray(shares(self._weights * self._round.active) * self._bounds.scales)

    def _reasons(self, row: int) -> Iterator[Reason]:
        round_, measured, signals = self._round, self._measured, self._signals
        if self.rejected[row] or not round_.active[row]:
            yield from (Reason(c, s.explain(row)) for c, s in signals.items() if s.values[row] >= 1)
            return
        if (trust := self._trust[row]) < NOTABLE:
            worst = max(signals.values(), key=lambda one: one.values[row])
            # The trust is (1 − score) times what its strikes leave, and the smaller is the cause.
            scored = (1 - worst.values[row]) ** 2 <= trust
            cause = worst.explain(row) if scored else "It was rejected of late."
            message = f"It has {trust:.0%} of its weight, which costs no reputation. {cause}"
            yield Reason("downweighted", message)
        if (sharers := self._sharers[row]) > 1:
            yield Reason("shared", f"It is one of {sharers} copies, which share one weight.")
        yield from self._bounds.reasons(row, round_.counts[row])
        if self._vouched[row] and measured.gains:
            message = "An operator vouches for it, so the clean set neither judges nor repairs it."
            yield Reason("vouched", message)
