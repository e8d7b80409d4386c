"""Algorithm 1 of "TriGuardFL: Triple-Step Byzantine-Robust Federated Learning", as published.

docs/concepts/methods.md gives our reading where the paper is silent or at odds with itself.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedwarden.config.options import check_range
from fedwarden.errors import InputError, needs_extra
from fedwarden.measure.meter import Meter
from fedwarden.numerics.geometry import ratio, shares
from fedwarden.policies.base import Finding, Plan, Policy, Round, State
from fedwarden.stores.records import ClientRecord
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet


def t_test(sample: Array, value: float) -> float:
    """Line 28: the two-sided p-value of a one-sample t-test of `sample` against `value`."""
    with needs_extra("detector"):
        from scipy.special import stdtr

    distance = abs(sample.mean() - value)
    error = sample.std(ddof=1) / math.sqrt(len(sample))
    if error == 0:
        return float(distance == 0)
    return float(2 * stdtr(len(sample) - 1, -distance / error))


def class_test(losses: Array, reference: Array, significance: float) -> tuple[bool, Reason]:
    """Lines 20 to 34: whether a shortlisted client's class losses show rare data, and why."""
    if not np.isfinite(losses).all():
        return False, Reason("no_better_class", "Its loss on the clean set is not finite.")
    better = losses < reference  # C₁; the rest is C₂.
    if not better.any():
        return False, Reason(
            "no_better_class",
            f"It beats the other clients' model on none of the {len(losses)} classes (mean clean "
            f"loss {losses.mean():.3g} against {reference.mean():.3g}).",
        )
    rest = losses[~better]
    if len(rest) < 2:
        return False, Reason(
            "untestable",
            f"It is better on {better.sum()} of {len(losses)} classes, leaving too few to test.",
        )
    p, label = max((t_test(rest, losses[c]), c) for c in np.flatnonzero(better))
    found = f"It is better on classes {np.flatnonzero(better).tolist()}"
    if p < significance:
        return True, Reason("rare_classes", f"{found}, each with p of at most {p:.2g}.")
    return False, Reason(
        "not_significant",
        f"{found}, but class {label} has p = {p:.2g}, not below {significance:g}.",
    )


@dataclass(frozen=True)
class Measurements:
    """What steps 1 and 2 need of a round."""

    cosines: Array
    """Of each update with the round's mean."""
    losses: dict[int, Array]
    """By its row, each shortlisted model's loss on each class. Empty without a clean set."""
    reference: Array
    """The same of the other clients' mean model."""


@dataclass(frozen=True)
class TriGuard(Policy):
    """A cosine shortlist, a per-class t-test on the clean set, and a Beta reputation."""

    name: ClassVar[str] = "triguard"
    needs_updates: ClassVar[bool] = True

    cosine_threshold: float = 0.1
    """δ₁: an update whose cosine with the round's mean is lower is shortlisted."""
    significance: float = 0.001
    """δ₂: the level at which the t-test acquits."""
    reputation_threshold: float = 0.6
    """After the warm-up, a client needs a higher reputation to be selected."""
    discount: float = 0.9
    """ε: how much of its counters a client keeps at each of its rounds."""
    warmup_rounds: int = 20
    """T₁: the first round in which reputation decides who is selected."""

    def __post_init__(self) -> None:
        check_range("cosine_threshold", self.cosine_threshold, -1, 1)
        for option in ("significance", "reputation_threshold", "discount"):
            check_range(option, getattr(self, option), 0, 1)
        check_range("warmup_rounds", self.warmup_rounds, 0, whole=True)

    def caution(self, clean: "CleanSet | None") -> str | None:
        if clean is None or clean.classes >= 3:
            return None
        if not clean.classes:
            raise InputError(
                "The policy 'triguard' compares losses class by class, so it needs one class a "
                "sample, which this task does not have: use the policy 'hardened'."
            )
        return (
            f"With {clean.classes} classes, triguard's t-test can never acquit a shortlisted "
            "client: it needs at least 3."
        )

    def measure(self, round_: Round, state: State, meter: Meter) -> Measurements:
        counts = round_.counts * round_.active
        cosines = _cosines_with_mean(meter, shares(counts))
        shortlisted = cosines < self.cosine_threshold
        if meter.clean is None or not shortlisted.any():
            return Measurements(cosines, {}, np.zeros(0))
        losses = {row: meter.class_losses(row) for row in np.flatnonzero(shortlisted).tolist()}
        # Lines 16 and 17. If all are shortlisted, this is the global model.
        reference = meter.class_losses_of_sum(shares(counts * ~shortlisted))
        return Measurements(cosines, losses, reference)

    def decide(self, round_: Round, state: State, measured: Measurements) -> Plan:
        clients = {name: self._observe(state.clients[name], False) for name in round_.malformed}
        findings, detected = {}, self._detect(round_.counts, measured)
        for name, finding in zip(round_.client_ids, detected, strict=True):
            clients[name] = record = self._observe(state.clients[name], finding.weight > 0)
            # Equation 8: the number of examples times the reputation after this round.
            findings[name] = replace(finding, weight=finding.weight * record.counters.reputation)
        return Plan(findings, State(state.memory, clients))

    def _detect(self, counts: Array, measured: Measurements) -> list[Finding]:
        """Steps 1 and 2. The weight of a benign update is its number of examples."""
        shortlisted, reference = measured.cosines < self.cosine_threshold, measured.reference
        findings = []
        for row, cosine in enumerate(measured.cosines.tolist()):
            benign, reasons = not shortlisted[row], []
            evidence: dict[str, tuple[float, ...]] = {"cosine": (cosine,)}
            if shortlisted[row]:
                message = (
                    f"Its cosine with the round's mean update is {cosine:.3f}, "
                    f"below {self.cosine_threshold:g}."
                )
                reasons.append(Reason("low_cosine", message))
            if (losses := measured.losses.get(row)) is not None:
                benign, reason = class_test(losses, reference, self.significance)
                reasons.append(reason)
                evidence["class_losses"] = tuple(losses.tolist())
                evidence["reference_losses"] = tuple(reference.tolist())
            weight = float(counts[row]) * benign
            findings.append(Finding(weight, tuple(reasons), evidence=evidence))
        return findings

    def _observe(self, record: ClientRecord, benign: bool) -> ClientRecord:
        """Step 3: lines 38 to 40, and the selection of lines 2 to 6."""
        counters = record.counters.observe(benign, self.discount)
        trusted = counters.reputation > self.reputation_threshold
        excluded_from = None if trusted else self.warmup_rounds
        return replace(record, counters=counters, excluded_from=excluded_from, probation_from=None)


def _cosines_with_mean(meter: Meter, weights: Array) -> Array:
    """Equations 3 to 5. The cosine with a zero vector is 0."""
    products, lengths = meter.products_with_sum(weights), meter.norms()[0].total
    return ratio(products, lengths * math.sqrt(max(float(weights @ products), 0)))
