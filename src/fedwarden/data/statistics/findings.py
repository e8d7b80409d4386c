"""Which sites disagree with the rest: other units, other codes, or an inverted label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import sqrt

from fedwarden.data.statistics.column_differences import (
    column_differences,
    mirrored_class,
    moved_codes,
)
from fedwarden.data.statistics.label_agreement import label_agreement, support
from fedwarden.data.statistics.summary import TableSummary
from fedwarden.data.texts import listed

_MIN_LEAN = 1.0
"""In standard errors: how clearly other sites must side with one of two that are opposed."""


@dataclass(frozen=True)
class Finding:
    """A stable code, its first column, and a sentence that goes on from the site's name."""

    code: str
    column: str
    message: str


@dataclass(frozen=True)
class Cohort:
    """A site's training rows. `rows` and `summary` are None if it sent no statistics."""

    site: str
    rows: int | None
    findings: tuple[Finding, ...]
    summary: TableSummary | None
    corrected: tuple[str, ...] = ()
    """The messages of earlier findings, which went away when the site sent another summary."""


def compare_sites(
    sites: Mapping[str, TableSummary], clean: TableSummary | None = None
) -> dict[str, tuple[Finding, ...]]:
    """Each site's findings against the clean set, if there is one, and against the other sites."""
    found, differing = {}, {}
    for site in sites:
        found[site], differing[site] = _column_findings(site, sites, clean)
    recoded = {site for site in sites if any(each.code == "other_codes" for each in found[site])}
    opposed: dict[str, dict[str, float]] = {site: {} for site in sites}
    for a, b in combinations(sites, 2):
        if (agreement := label_agreement(sites[a], sites[b], differing[a] | differing[b])) < 0:
            opposed[a][b] = opposed[b][a] = agreement
    for site, summary in sites.items():
        trusted = 0.0 if clean is None else label_agreement(summary, clean, differing[site])
        rivals, others = opposed[site], [each for name, each in sites.items() if name != site]
        if clean is not None and trusted < 0:
            found[site].append(
                _inverted(summary, [clean], "the clean set", trusted, differing[site])
            )
        elif (len(sites) > 2 or not trusted) and (
            whom := _outvoted(site, opposed, sites, differing, recoded)
        ):
            mean = sum(rivals.values()) / len(rivals)
            found[site].append(_inverted(summary, others, whom, mean, differing[site]))
        elif (clause := mirrored_class(summary, others)) and not any(
            label_agreement(summary, each, differing[site]) > 0 for each in others
        ):
            message = f"disagrees with the other sites: {clause}. Is its label inverted?"
            found[site].append(Finding("inverted_label", summary.labels[0].name, message))
    return {site: tuple(findings) for site, findings in found.items()}


def _column_findings(
    site: str, sites: Mapping[str, TableSummary], clean: TableSummary | None
) -> tuple[list[Finding], set[str]]:
    """One finding for each kind of difference, and all the columns that differ."""
    references = {"the clean set": [clean]} if clean else {}
    # Of two sites that differ, only the clean set can say which is the odd one.
    if len(others := [each for name, each in sites.items() if name != site]) > 1 or not clean:
        references[f"the other site{'s' * (len(others) > 1)}"] = others
    findings, differing = [], set[str]()
    for whom, tables in references.items():
        kinds: dict[str, dict[str, str]] = {}
        for name, each in column_differences(sites[site], tables).items():
            if name not in differing:
                kinds.setdefault(each.code, {})[name] = each.clause
                differing.add(name)
        for code, clauses in kinds.items():
            message = f"differs from {whom}: {_some(clauses)}. Compare their codes and units."
            findings.append(Finding(code, next(iter(clauses)), message))
    return findings, differing


def _some(clauses: Mapping[str, str]) -> str:
    more = f"; and {len(clauses) - 3} more" * (len(clauses) > 3)
    return "; ".join([*clauses.values()][:3]) + more


def _outvoted(
    site: str,
    opposed: Mapping[str, Mapping[str, float]],
    sites: Mapping[str, TableSummary],
    differing: Mapping[str, set[str]],
    recoded: set[str],
) -> str | None:
    """With whom the site's label disagrees, unless the other sites take its side."""
    rivals = list(opposed[site])
    if not rivals:
        return None
    if 2 * len(rivals) > len(sites) - 1:
        return f"{len(rivals)} of the {len(sites) - 1} other sites"
    if any(len(opposed[rival]) > len(rivals) for rival in rivals):
        return None
    # Sites that are too small to oppose anyone can still tell which of the two is the odd one.
    lean = 0.0
    witnesses = [name for name in sites if name != site and name not in rivals]
    for name in witnesses:
        ours, *theirs = (
            support(sites[each], sites[name], differing[each] | differing[name])
            for each in (site, *rivals)
        )
        lean += (ours - sum(theirs) / len(theirs)) / 2
    lean /= sqrt(sum(any(c.associations for c in sites[name].inputs) for name in witnesses) or 1)
    if lean > _MIN_LEAN:
        return None
    if lean < -_MIN_LEAN:
        return f"{listed(rivals)}, with which the other sites side"
    # A table that was coded by other rules is the likelier to have its label the other way round.
    if (site in recoded) != recoded.issuperset(rivals):
        return f"{listed(rivals)}, whose codes are the usual ones" if site in recoded else None
    return f"{listed(rivals)}, and no other site shows which is right"


def _inverted(
    site: TableSummary, others: Sequence[TableSummary], whom: str, agreement: float, told: set[str]
) -> Finding:
    label = site.labels[0].name
    message = (
        f"disagrees with {whom}: the same inputs go with the opposite {label!r} "
        f"(an agreement of {agreement:.2f}, from -1 to 1). Is its label inverted?"
    )
    if clauses := {
        name: text for name, text in moved_codes(site, others).items() if name not in told
    }:
        message += f" If so, other codes may be swapped too: {_some(clauses)}."
    return Finding("inverted_label", label, message)
