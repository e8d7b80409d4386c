"""Summarising columns so that no figure rests on fewer than `min_rows` rows.

The rules are those of statistical disclosure control: a threshold, complementary suppression,
top and bottom coding, and rounding. With `min_rows` of 1, every figure is exact.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np

from fedwarden.data.schema import TargetKind
from fedwarden.data.statistics.summary import (
    MAX_FEW_VALUES,
    Association,
    Code,
    ColumnSummary,
    Moments,
    TableSummary,
)
from fedwarden.tensors import Array

_QUARTILES = (0.25, 0.5, 0.75)
_NORMAL_QUARTILE = 0.6745
"""In standard deviations from the mean."""
_FENCE = 3
"""How many times their own range a number may lie beyond the others, before it is clipped."""
_MAX_TARGETS = 20


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """Each row's number, or else its place among `categories`. A missing cell is NaN."""

    name: str
    values: Array
    categories: tuple[str, ...] | None = None

    def take(self, rows: Array) -> "TypedColumn":
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class TypedTable:
    """A table whose columns have their types. Of survival's `labels`, the status is the first."""

    kind: TargetKind
    inputs: tuple[TypedColumn, ...]
    labels: tuple[TypedColumn, ...]

    def __len__(self) -> int:
        return len(self.labels[0].values)

    def take(self, rows: Array) -> "TypedTable":
        inputs, labels = ([each.take(rows) for each in part] for part in (self.inputs, self.labels))
        return TypedTable(self.kind, tuple(inputs), tuple(labels))


def summarize(table: TypedTable, min_rows: int = 1) -> TableSummary:
    """The caller sees to it that the table has `min_rows` rows."""
    labels = tuple(summarize_column(each, min_rows) for each in table.labels)
    groupings = _groupings(table, labels)
    inputs = []
    for column in table.inputs:
        summary = summarize_column(column, min_rows)
        found = [
            each
            for groups in groupings
            for each in _associations(column, summary, groups, min_rows)
        ]
        inputs.append(replace(summary, associations=tuple(found)))
    return TableSummary(len(table), min_rows, table.kind, tuple(inputs), labels)


def summarize_column(column: TypedColumn, min_rows: int = 1) -> ColumnSummary:
    numeric, known = column.categories is None, np.sort(column.values[~np.isnan(column.values)])
    gaps = len(column.values) - len(known)
    if len(known) < min_rows:
        return ColumnSummary(column.name, numeric, len(column.values) * (gaps >= min_rows))
    values, counts = np.unique(known, return_counts=True)
    if numeric and len(values) > MAX_FEW_VALUES:
        gaps = int(_released(np.array([gaps, len(known)]), min_rows)[0] and gaps)
        return ColumnSummary(column.name, True, gaps, moments=_moments(known, min_rows))
    shown = _released(np.append(counts, gaps), min_rows)
    names = [
        column.categories[int(each)] if column.categories else f"{each + 0:.15g}" for each in values
    ]
    codes = tuple(
        Code(name, int(count) if told else None)
        for name, count, told in zip(names, counts, shown, strict=False)
        if count >= min_rows
    )
    # Sums over all rows would give the withheld counts away. So the one code that is named without
    # its count stands for all the rows that no count tells of.
    untold = np.append(counts, gaps)[~shown].sum()
    counted = np.repeat(values, np.where(shown[:-1], counts, untold * (counts >= min_rows)))
    return ColumnSummary(
        column.name,
        numeric,
        gaps=int(gaps * shown[-1]),
        flag=numeric and bool(np.isin(values, (0, 1)).all()),
        codes=codes,
        moments=_moments(counted, 1) if numeric and codes else None,
    )


def _released(counts: Array, min_rows: int) -> Array:
    """Which parts of a known total to tell: those whose remainder is not too small either."""
    shown = counts >= min_rows
    if 0 < counts[~shown].sum() < min_rows and shown.any():
        shown[np.flatnonzero(shown)[counts[shown].argmin()]] = False
    return np.asarray(shown)


def _moments(known: Array, min_rows: int) -> Moments | None:
    """Of sorted numbers. A quartile is the mean of the `min_rows` numbers around it."""
    if known[0] == known[-1]:
        return Moments(float(known[0]), 0.0, *[float(known[0])] * 3)
    if not _varied(known, min_rows):
        return None
    known = _clipped(known, min_rows)
    with np.errstate(all="ignore"):
        mean, deviation = float(known.mean()), float(known.std())
        if min_rows == 1:
            return Moments(mean, deviation, *np.quantile(known, _QUARTILES).tolist())
    # Windows that overlapped would differ by a few rows.
    if len(known) >= 4 * min_rows:
        starts = (int(share * len(known)) - min_rows // 2 for share in _QUARTILES)
        quartiles = [float(known[at : at + min_rows].mean()) for at in starts]
    else:
        quartiles = [mean + side * _NORMAL_QUARTILE * deviation for side in (-1, 0, 1)]
    digits = 2 - int(np.floor(np.log10(deviation))) if 0 < deviation < np.inf else 0
    return Moments(*(round(each, digits) for each in astuple(Moments(mean, deviation, *quartiles))))


def _varied(values: Array, min_rows: int) -> bool:
    """Whether enough rows differ from the commonest value. A sum would tell of just those."""
    if min_rows == 1:
        return True
    return bool(len(values) - np.unique(values, return_counts=True)[1].max(initial=0) >= min_rows)


def _clipped(values: Array, min_rows: int) -> Array:
    """Without the few wild numbers that would make up most of a sum."""
    depth = max(1, min(min_rows, len(values) // 4))
    low, high = np.sort(values)[[depth - 1, -depth]]
    with np.errstate(over="ignore"):
        reach = _FENCE * (high - low)
    return np.asarray(np.clip(values, low - reach, high + reach) if reach else values)


def _groupings(table: TypedTable, labels: tuple[ColumnSummary, ...]) -> list[dict[str, Array]]:
    """For each label of classes, the rows of each class whose count was released."""
    used = {"classes": 1, "survival": 1, "flags": len(labels), "numbers": 0}[table.kind]
    groupings = []
    for column, summary in zip(table.labels[:used], labels, strict=False):
        counted = sorted((c for c in summary.codes if c.rows), key=lambda code: -(code.rows or 0))
        prefix = f"{column.name}=" * (table.kind == "flags")
        groups = {prefix + c.value: _having(column, c.value) for c in counted[:_MAX_TARGETS]}
        groupings += [groups] * bool(groups)
    return groupings


def _having(column: TypedColumn, code: str) -> Array:
    value = float(code) if column.categories is None else column.categories.index(code)
    return np.asarray(column.values == value)


def _associations(
    column: TypedColumn, summary: ColumnSummary, groups: Mapping[str, Array], min_rows: int
) -> list[Association]:
    """A correlation gives each class's sum away, so each of those must rest on enough rows."""
    others = ~np.any(list(groups.values()), axis=0)
    parts = [*groups.values(), *[others] * bool(others.any())]

    def safe(values: Array) -> bool:
        return all(_varied(values[rows & ~np.isnan(values)], min_rows) for rows in parts)

    if summary.numeric:
        features = {"": column.values} if summary.moments and safe(column.values) else {}
    else:
        counted = sorted((c for c in summary.codes if c.rows), key=lambda code: -(code.rows or 0))
        features = {c.value: _having(column, c.value).astype(float) for c in counted[:_MAX_TARGETS]}
        features = {code: values for code, values in features.items() if safe(values)}
        # The rows of all other categories follow by subtraction.
        while features and (rest := 1 - np.sum([*features.values()], 0)).any() and not safe(rest):
            features.popitem()
    return [
        Association(code, target, r)
        for code, values in features.items()
        for target, r in _correlations(values, groups)
    ]


def _correlations(values: Array, groups: Mapping[str, Array]) -> list[tuple[str, float]]:
    """With a gap as the median, and numbers clipped at four standard deviations from it."""
    known = ~np.isnan(values)
    with np.errstate(all="ignore"):
        middle, reach = np.median(values[known]), 4 * values[known].std()
        x = np.clip(np.where(known, values - middle, 0), -reach, reach)
        centred, spread, found = x - x.mean(), x.std(), {}
        for target, having in groups.items():
            share = np.count_nonzero(having) / len(having)
            found[target] = centred @ (having - share) / len(x) / spread / (share - share**2) ** 0.5
    return [(target, round(float(r), 2)) for target, r in found.items() if np.isfinite(r)]
