"""Whether a site's column is empty, in other units or otherwise coded than at other sites."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, log, sqrt

from fedwarden.data.statistics.fitting import robust_spread
from fedwarden.data.statistics.summary import MAX_FEW_VALUES, TableSummary
from fedwarden.data.texts import folded

MIN_COMPARED_ROWS = 20
_MIN_MEDIAN_SHIFT = 3.5
"""In robust standard deviations, between two medians."""
_MIN_UNIT_RATIO = 5
_MAX_P_VALUE = 1e-6
_MIN_Z_SCORE = 3.0
_MIN_CODE_SHARE = 0.1
_RARE = 0.2
_MIN_SHARE_DIFFERENCE = 0.2
"""A difference between two tables in the share of rows that hold a code."""


@dataclass(frozen=True)
class Difference:
    """A finding's code, and a clause that says how the column differs."""

    code: str
    clause: str


def column_differences(site: TableSummary, others: Sequence[TableSummary]) -> dict[str, Difference]:
    """The columns that the site seems to encode differently than most of the others."""
    others = [each for each in others if each.rows >= MIN_COMPARED_ROWS]
    if site.rows < MIN_COMPARED_ROWS or not others:
        return {}
    found = {}
    for name in (column.name for column in site.inputs):
        filled = [each for each in others if each.columns[name].gaps < 0.9 * each.rows]
        found[name] = _empty(name, site, others) or (
            _other_type(name, site, filled)
            or _other_code(name, site, filled, _MIN_CODE_SHARE)
            or _shift(name, site, filled)
        )
    for label in site.labels if site.kind == "numbers" else ():
        found[label.name] = _shift(label.name, site, others)
    if site.kind != "numbers":
        found[site.labels[0].name] = _other_class(site.labels[0].name, site, others)
    return {name: each for name, each in found.items() if each}


def moved_codes(site: TableSummary, others: Sequence[TableSummary]) -> dict[str, str]:
    """The columns with a code that is much more common at the site, each with a clause.

    That is the only sign of swapped codes. A different population causes it too, so it is a hint.
    """
    clauses, rows = {}, sum(each.rows for each in others)
    least = max(_MIN_SHARE_DIFFERENCE, _MIN_Z_SCORE * sqrt(0.25 / site.rows + 0.25 / rows))
    for column in site.inputs:
        shares = {
            code: (count / site.rows, sum(_at_most(column.name, e, code) for e in others) / rows)
            for code, count in _counts(column.name, site).items()
        }
        if 0 < len(shares) <= MAX_FEW_VALUES:
            code, (here, there) = max(shares.items(), key=lambda each: each[1][0] - each[1][1])
            if here - there > least:
                clauses[column.name] = (
                    f"{column.name!r} is {_shown(column.name, site, code)} in {here:.0%} of its "
                    f"rows, compared with {there:.0%}"
                )
    return clauses


def mirrored_class(site: TableSummary, others: Sequence[TableSummary]) -> str | None:
    """A clause, if nearly all of the site's rows have a class that is rare at every other site.

    That is how an inverted rare outcome looks where too few rows have it for any correlation.
    """
    name = site.labels[0].name
    others = [each for each in others if each.rows >= MIN_COMPARED_ROWS]
    classes = {code for each in (site, *others) for code in _counts(name, each)}
    if site.kind == "numbers" or site.rows < MIN_COMPARED_ROWS or len(classes) != 2:
        return None
    for code in _counts(name, site) if len(others) > 1 else ():
        there = max(_at_most(name, each, code) / each.rows for each in others)
        if there < _RARE and _at_most(name, site, code) > (1 - _RARE) * site.rows:
            return (
                f"{name!r} is {_shown(name, site, code)} in most of its rows, and in at most "
                f"{there:.0%} elsewhere"
            )
    return None


def _counts(name: str, table: TableSummary) -> Counter[str]:
    """By folded code. A code whose count was withheld has at least `min_rows` rows."""
    counts: Counter[str] = Counter()
    for code in table.columns[name].codes:
        counts[folded(code.value)] += code.rows or table.min_rows
    return counts


def _at_most(name: str, table: TableSummary, code: str) -> int:
    """The most rows that can hold a code."""
    column, counts = table.columns[name], _counts(name, table)
    untold = max(0, table.rows - column.gaps - counts.total())
    if any(each.rows is None and folded(each.value) == code for each in column.codes):
        return counts[code] + untold
    return counts[code] or min(untold, table.min_rows - 1)


def _shown(name: str, table: TableSummary, code: str) -> str:
    column = table.columns[name]
    value = next(each.value for each in column.codes if folded(each.value) == code)
    return value if column.numeric else repr(value)


def _empty(name: str, site: TableSummary, others: Sequence[TableSummary]) -> Difference | None:
    share = site.columns[name].gaps / site.rows
    filled = sum(each.columns[name].gaps < 0.5 * each.rows for each in others)
    if share > 0.9 and 2 * filled > len(others):
        return Difference("empty_column", f"{name!r} is empty in {share:.0%} of its rows")
    return None


def _other_type(name: str, site: TableSummary, others: Sequence[TableSummary]) -> Difference | None:
    own = site.columns[name]
    unlike = sum(each.columns[name].numeric != own.numeric for each in others)
    if own.gaps == site.rows or 2 * unlike <= len(others):
        return None
    here, there = ("numbers", "text") if own.numeric else ("text", "numbers")
    return Difference("other_type", f"{name!r} holds {here}, compared with {there}")


def _other_class(
    name: str, site: TableSummary, others: Sequence[TableSummary]
) -> Difference | None:
    """Of many classes, a site may have one of its own. Beside two that others share, it cannot."""
    named = [set(_counts(name, each)) for each in others]
    if len(known := set[str]().union(*named)) != 2 or known not in named:
        return None
    return _other_type(name, site, others) or _other_code(name, site, others, 0)


def _other_code(
    name: str, site: TableSummary, others: Sequence[TableSummary], min_share: float
) -> Difference | None:
    """A code that is too common at the site for the others to lack it by chance."""
    numeric = site.columns[name].numeric
    others = [each for each in others if each.columns[name].numeric == numeric]
    known = {code: _shown(name, each, code) for each in others for code in _counts(name, each)}
    amounts = any(each.columns[name].moments and not each.columns[name].codes for each in others)
    if not known or (numeric and (amounts or len(known) > MAX_FEW_VALUES)):
        return None
    unseen = [(count, code) for code, count in _counts(name, site).items() if code not in known]
    if not unseen:
        return None
    (here, code), rows = max(unseen), sum(each.rows for each in others)
    there = sum(_at_most(name, each, code) for each in others)
    if (
        here < min_share * site.rows
        or _chance(here, there, site.rows / (site.rows + rows)) > _MAX_P_VALUE
    ):
        return None
    if there and site.columns[name].flag and all(each.columns[name].flag for each in others):
        return None  # A flag that is rare elsewhere is still the same flag.
    clause = f"{name!r} is {_shown(name, site, code)} in {here / site.rows:.0%} of its rows, "
    if not numeric:
        return Difference("other_codes", clause + f"compared with {'few or ' * (there > 0)}none")
    theirs = ", ".join(sorted(known.values(), key=float))
    verb = "reports" if there else "has"
    return Difference("other_codes", clause + f"while the other data {verb} only {theirs}")


def _chance(here: int, there: int, share: float) -> float:
    """Chernoff's bound on the chance that so many of a code's rows fall to a site of this share."""
    seen = here / (here + there)
    if seen <= share:
        return 1.0
    return exp(here * log(share / seen) + (there * log((1 - share) / (1 - seen)) if there else 0))


def _shift(name: str, site: TableSummary, others: Sequence[TableSummary]) -> Difference | None:
    own = site.columns[name].moments
    columns = [
        each.columns[name]
        for each in others
        if each.rows - each.columns[name].gaps >= MIN_COMPARED_ROWS
    ]
    theirs = [(each.moments, each.codes) for each in columns if each.moments]
    if own is None or site.rows - site.columns[name].gaps < MIN_COMPARED_ROWS:
        return None
    medians = [own.median, *(moments.median for moments, _ in theirs)]
    between = robust_spread(medians) if len(medians) > 2 else 0.0
    distant = []
    for moments, codes in theirs:
        values = [float(code.value) for code in codes] or [0, 4 * moments.deviation]
        # The quartiles of a normal distribution lie 1.349 standard deviations apart.
        within = (moments.upper - moments.lower) / 1.349 or max(values) - min(values)
        far = abs(own.median - moments.median) > _MIN_MEDIAN_SHIFT * hypot(within, between)
        # A larger unit squeezes a positive quantity towards 0, which may be only a few spreads off.
        squeezed = (
            moments.lower > 0.1 * within and abs(own.median) < moments.lower / _MIN_UNIT_RATIO
        )
        if within > 0 and (far or (squeezed and not codes)):
            distant.append(moments.median)
    if 2 * len(distant) <= len(theirs):
        return None
    usual = sorted(distant)[len(distant) // 2]
    return Difference(
        "other_units",
        f"the median of {name!r} is {_figure(own.median)}, compared with {_figure(usual)}",
    )


def _figure(value: float) -> str:
    return f"{value + 0:.3g}" if abs(value) < 1000 else f"{value:.6g}"
