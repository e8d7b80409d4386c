"""Under secure aggregation, a sum may be opened only if it hides each of its terms.

A site's term is its weight times the L2 norm of its clipped update.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedwarden.measure.meter import Norms
from fedwarden.numerics.geometry import ratio
from fedwarden.policies import Finding, Plan, Round
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason
from fedwarden.wording import some_of

MIN_SITES = 3
_NEGLIGIBLE = 0.01
"""Terms that add up to less than this share of the largest hide nothing."""
UNOPENED = Reason(
    "sum_not_opened",
    f"Fewer than {MIN_SITES} sites have a part in the round's sum, which would then reveal their "
    "updates. It was not opened. That costs no reputation.",
)


def hides_each(terms: Array) -> bool:
    """Whether the terms beside the two largest amount to something."""
    rising = np.sort(terms)
    return bool(rising[: 1 - MIN_SITES].sum() > _NEGLIGIBLE * rising.max(initial=0))


def caps(terms: Array) -> Array:
    """The factors under which no term exceeds the others together. All 0 for too few sites."""
    capped = np.minimum(terms, np.sort(terms)[:-1].sum())
    return ratio(capped, terms, default=1) * hides_each(capped)


def withheld(coefficients: Array, norms: Mapping[str, Array]) -> list[str]:
    """The tensors that too few sites changed, as where the others keep one local."""
    terms = {name: coefficients * each for name, each in norms.items()}
    return [name for name, each in terms.items() if each.any() and not hides_each(each)]


def weight_caps(round_: Round, plan: Plan, norms: Array) -> Array:
    findings = [plan.findings[name] for name in round_.client_ids]
    return caps(np.array([one.weight * one.scale for one in findings]) * norms * round_.active)


def undominated(round_: Round, plan: Plan, parameters: Norms, buffers: Norms) -> Plan:
    """The plan with weights and scales whose two sums may be opened."""
    factors, findings = weight_caps(round_, plan, parameters.total), dict(plan.findings)
    if not factors.any():
        warnings = (*plan.warnings, *[UNOPENED] * bool(findings))
        return replace(
            plan, findings=_unopened(findings), warnings=warnings, coefficients=(), triggers=()
        )
    judged = [findings[name] for name in round_.client_ids]
    weights = factors * [one.weight for one in judged]
    buffer_scales = np.array([one.buffer_scale for one in judged])
    terms = weights * round_.active * buffer_scales * buffers.total
    buffer_factors = np.where(terms > 0, caps(terms), 1)
    for row, (name, one) in enumerate(zip(round_.client_ids, judged, strict=True)):
        factor = factors[row] * round_.weight_factors.get(name, 1)
        reasons = [_capped(factor, "")] * bool(factor < 1)
        reasons += [_capped(buffer_factors[row], " in the buffers")] * bool(buffer_factors[row] < 1)
        findings[name] = replace(
            one,
            weight=float(weights[row]),
            buffer_scale=float(buffer_scales[row] * buffer_factors[row]),
            reasons=(*one.reasons, *reasons[:1]),
        )
    parts = weights * round_.active
    names = withheld(parts * [one.scale for one in judged], parameters.by_tensor)
    names += withheld(parts * buffer_scales * buffer_factors, buffers.by_tensor)
    return replace(plan, findings=findings, warnings=(*plan.warnings, *_withheld(names)))


def _withheld(names: Sequence[str]) -> Iterator[Reason]:
    if names:
        yield Reason(
            "tensors_not_opened",
            f"Fewer than {MIN_SITES} sites changed {some_of(map(repr, names))}, so the sum would "
            "reveal their changes. Those were left out of it.",
        )


def _unopened(findings: Mapping[str, Finding]) -> dict[str, Finding]:
    return {
        name: Finding(0, (UNOPENED,), evidence=one.evidence) if one.weight else one
        for name, one in findings.items()
    }


def _capped(factor: float, where: str) -> Reason:
    return Reason(
        "weight_capped",
        f"It keeps {factor:.0%} of its weight{where}, since the others together would not hide its "
        "update in the sum. That costs no reputation.",
    )
