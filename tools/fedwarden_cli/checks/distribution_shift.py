"""Tests for whether two tables differ in their columns' codes and units, or in their labels."""

from collections.abc import Collection, Iterator

import numpy as np

from fedwarden.data import CategoryColumn, Dataset, NumberColumn, TableSchema
from fedwarden.data.schema import Column
from fedwarden.tensors import Array

_MIN_ROWS = 20
_MAX_CODES = 10
_MIN_MEDIAN_SHIFT = 3.5
"""In robust standard deviations, between two medians."""
_MIN_UNIT_RATIO = 5
_MAX_P_VALUE = 1e-6
_MIN_Z_SCORE = 3.0
"""In standard errors of a correlation."""
_MIN_CORRELATION = 0.25
_MIN_SHARE_DIFFERENCE = 0.2
"""A difference between two tables in the share of rows that hold a code."""


def column_differences(site: Dataset, other: Dataset, schema: TableSchema) -> dict[str, str]:
    """The columns that the site seems to encode differently, each with a clause that says how."""
    if min(len(site), len(other)) < _MIN_ROWS:
        return {}
    clauses = {}
    for column, inputs in _spans(schema):
        own, theirs = (data.x[:, inputs] for data in (site, other))
        if isinstance(column, CategoryColumn):
            clauses[column.name] = _category_difference(column, own, theirs)
        else:
            clauses[column.name] = _number_difference(column, own, theirs)
    for at, label in enumerate(schema.labels):
        if schema.kind == "numbers" and isinstance(label, NumberColumn):
            own, theirs = (data.y.reshape(len(data), -1)[:, at] for data in (site, other))
            clauses[label.name] = _shift(label, own, theirs)
    return {name: clause for name, clause in clauses.items() if clause}


def moved_codes(site: Dataset, other: Dataset, schema: TableSchema) -> dict[str, str]:
    """The columns with a code that is much more common at the site, each with a clause.

    That is the only sign of swapped codes. A different population causes it too, so it is a hint.
    """
    clauses = {}
    for column, inputs in _spans(schema):
        own, theirs = (_codes(column, data.x[:, inputs]) for data in (site, other))
        if len(codes := np.union1d(own, theirs)) > _MAX_CODES:
            continue
        here, there = ((x[:, None] == codes).mean(0) for x in (own, theirs))
        at, error = (here - there).argmax(), np.sqrt(0.25 / len(own) + 0.25 / len(theirs))
        if here[at] - there[at] > max(_MIN_SHARE_DIFFERENCE, _MIN_Z_SCORE * error):
            clauses[column.name] = (
                f"{column.name!r} is {_named(column, codes[at])} in {here[at]:.0%} of its rows, "
                f"compared with {there[at]:.0%}"
            )
    return clauses


def _codes(column: Column, x: Array) -> Array:
    """A column's value in each row, from its inputs. A category is its place, or -1 if missing."""
    return np.where(x.any(1), x.argmax(1), -1) if isinstance(column, CategoryColumn) else x[:, 0]


def _named(column: Column, code: float) -> str:
    if isinstance(column, NumberColumn):
        return _in_units(column, code)
    return repr(column.categories[int(code)]) if code >= 0 else "empty"


def _spans(schema: TableSchema) -> Iterator[tuple[Column, slice]]:
    """Each column, and where its inputs lie among the model's."""
    end = 0
    for column in schema.inputs:
        yield column, slice(end, end := end + len(column.features))


def _category_difference(column: CategoryColumn, own: Array, theirs: Array) -> str | None:
    if not (unseen := _unseen(_codes(column, own), _codes(column, theirs))):
        return None
    code, share = unseen
    return (
        f"{column.name!r} is {_named(column, code)} in {share:.0%} of its rows, compared with none"
    )


def _number_difference(column: NumberColumn, own: Array, theirs: Array) -> str | None:
    # Without a flag, a missing cell shows only as the centre.
    gaps, their_gaps = (
        x[:, 1] == 1 if column.flag_missing else x[:, 0] == 0 for x in (own, theirs)
    )
    if gaps.mean() > 0.9 and their_gaps.mean() < 0.5:
        return f"{column.name!r} is empty in {gaps.mean():.0%} of its rows"
    if column.flag_missing:
        own, theirs = own[~gaps], theirs[~their_gaps]
    own, theirs = own[:, 0], theirs[:, 0]
    if min(len(own), len(theirs)) < _MIN_ROWS:
        return None
    if len(codes := np.unique(theirs)) > _MAX_CODES or not (unseen := _unseen(own, theirs)):
        return _shift(column, own, theirs)
    (code, share), known = unseen, ", ".join(_in_units(column, each) for each in codes)
    return (
        f"{column.name!r} is {_in_units(column, code)} in {share:.0%} of its rows, "
        f"while the other data has only {known}"
    )


def _unseen(own: Array, theirs: Array) -> tuple[float, float] | None:
    """A value, with its share, too common at the site for the other to lack it by chance."""
    values, counts = np.unique(own[~np.isin(own, theirs)], return_counts=True)
    most = int(counts.max(initial=0))
    # The chance that all rows with that value fall to the site, were the two alike.
    if (len(own) / (len(own) + len(theirs))) ** most > _MAX_P_VALUE or most < 0.1 * len(own):
        return None
    return float(values[counts.argmax()]), most / len(own)


def _shift(column: NumberColumn, own: Array, theirs: Array) -> str | None:
    low, middle, high = np.quantile(theirs, (0.25, 0.5, 0.75))
    # The quartiles of a normal distribution lie 1.349 standard deviations apart.
    spread = (high - low) / 1.349 or np.ptp(theirs)
    far = abs((median := np.median(own)) - middle) > _MIN_MEDIAN_SHIFT * spread > 0
    # A larger unit squeezes a positive quantity towards 0, which may lie only a few spreads off.
    zero = -column.centre / column.scale
    squeezed = low - zero > 0.1 * spread > 0 and abs(median - zero) < (low - zero) / _MIN_UNIT_RATIO
    if not (far or (squeezed and len(np.unique(theirs)) > _MAX_CODES)):
        return None
    return (
        f"the median of {column.name!r} is {_in_units(column, median)}, "
        f"compared with {_in_units(column, middle)}"
    )


def _in_units(column: NumberColumn, value: float) -> str:
    digits = 4 - int(np.floor(np.log10(column.scale)))
    return f"{round(float(value) * column.scale + column.centre, digits) + 0:.6g}"


def label_agreement(
    first: Dataset, second: Dataset, schema: TableSchema, without: Collection[str]
) -> float:
    """How a linear fit to either table correlates with the other's targets, on average.

    It is below 0 where the same inputs go with opposite targets, and 0 where the evidence is
    weak or could be chance. Differently encoded columns weaken it, so name them in `without`.
    """
    if min(len(first), len(second)) < _MIN_ROWS:
        return 0.0
    used = np.array([each.name not in without for each in schema.inputs for _ in each.features])
    a, b = _centred(first, schema, used), _centred(second, schema, used)
    mean = (_transfer(a, b) + _transfer(b, a)) / 2
    sure = abs(mean) * np.sqrt(min(len(first), len(second))) > _MIN_Z_SCORE
    return mean if sure and abs(mean) > _MIN_CORRELATION else 0.0


def _centred(data: Dataset, schema: TableSchema, used: Array) -> tuple[Array, Array]:
    """Inputs with wild values clipped, and targets as columns, each about its own mean."""
    y = data.y.reshape(len(data), -1)
    if schema.kind == "classes":
        y = y == np.arange(len(schema.classes))
    elif schema.kind == "survival":
        y = y[:, :1]
    x = data.x[:, used].astype(np.float64)
    x = np.clip(x - np.median(x, axis=0), -4, 4)
    return x - x.mean(0), y - y.mean(0, dtype=np.float64)


def _transfer(source: tuple[Array, Array], target: tuple[Array, Array]) -> float:
    """The correlation of the target's labels with a ridge regression fitted to the source."""
    (x, y), (new_x, new_y) = source, target
    # The two forms give the same weights. Each solves the smaller of the two systems.
    if len(x) < x.shape[1]:
        weights = x.T @ np.linalg.solve(x @ x.T + 0.5 * len(x) * np.eye(len(x)), y)
    else:
        weights = np.linalg.solve(x.T @ x + 0.5 * len(x) * np.eye(x.shape[1]), x.T @ y)
    predicted = new_x @ weights
    size = np.linalg.norm(predicted) * np.linalg.norm(new_y)
    return float((predicted * new_y).sum() / size) if size > 1e-12 else 0.0
