"""Finding a schema for one table, or for several sites' tables together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedwarden.data.positive import evident_positive, unsure_of_positive, with_positive
from fedwarden.data.schema import CategoryColumn, Column, NumberColumn, TableSchema, TargetKind
from fedwarden.data.tables.categories import find_categories
from fedwarden.data.tables.cells import read_numbers, without_placeholders
from fedwarden.data.tables.encoding import label_numbers, tested_rows
from fedwarden.data.tables.inference import UncertainTypeError, holds_amounts
from fedwarden.data.tables.sheet import Spreadsheet, listed
from fedwarden.errors import InputError
from fedwarden.tensors import Array

MOST_NUMBERED_CLASSES = 20
"""A label of whole numbers with more values than this is a quantity."""
_MAX_DOUBTS_SHOWN = 5


def fit_schema(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    missing: Mapping[str, Sequence[str]] | None = None,
    positive: str | None = None,
    kind: TargetKind | None = None,
    split: str | None = None,
    scaled: bool = True,
) -> TableSchema:
    """Every column that is not named is an input, and each table must have them all.

    Centres and scales are the means and standard deviations of the rows that `split` does not
    hold out. Without `kind`, the labels' values decide it. Of two classes, the `positive` or
    else the evidently positive one is class 1; failing both, they are sorted.
    """
    labels = sheets[0].require(labels)
    names = _input_names(sheets, labels, ignore, split)
    gaps: dict[str, tuple[str, ...]] = {}
    for given, values in (missing or {}).items():
        name = _spelt(sheets, given)
        gaps[name] = (*gaps.get(name, ()), *values)
    sheets = [without_placeholders(sheet, gaps) for sheet in sheets]
    coded, measured = ({_spelt(sheets, name) for name in each} for each in (categorical, numeric))
    if both := sorted(coded & measured):
        raise InputError(f"The column {both[0]!r} cannot be both categorical and numeric.")
    declared = dict.fromkeys(coded, False) | dict.fromkeys(measured, True)
    if kind == "classes":
        declared |= dict.fromkeys(labels, False)
    elif kind is None and len(labels) == 1 and labels[0] in measured:
        kind = "numbers"
    amounts = _types(sheets, names, labels, declared)

    marks = [tested_rows(sheet, split) for sheet in sheets]
    trained = np.concatenate(
        [np.ones(len(s), bool) if m is None else ~m for s, m in zip(sheets, marks, strict=True)]
    )
    inputs = [
        _number_input(sheets, name, trained, scaled)
        if amounts[name]
        else CategoryColumn(name, find_categories(sheets, name, name in coded))
        for name in names
    ]
    kind = kind or _kind(sheets, labels, amounts)
    targets: list[Column]
    if kind == "classes":
        targets = [_classes(sheets, name, name in coded, positive) for name in labels]
    elif kind == "survival":
        targets = _event_and_time(sheets, labels, amounts, positive)
    elif positive is not None:
        raise InputError(f"--positive needs a label of two classes, and these labels are {kind}.")
    elif kind == "numbers" and scaled:
        targets = [NumberColumn(n, *_moments(n, _values(sheets, n)[trained])) for n in labels]
    else:
        targets = [NumberColumn(name) for name in labels]
    inputs = [replace(each, missing=gaps.get(each.name, ())) for each in inputs]
    targets = [replace(each, missing=gaps.get(each.name, ())) for each in targets]
    return TableSchema(tuple(inputs), tuple(targets), kind, split)


def _spelt(sheets: Sequence[Spreadsheet], name: str) -> str:
    """A column as the first table that has it spells it."""
    return next((sheet for sheet in sheets if sheet.find(name)), sheets[0]).require([name])[0]


def _input_names(
    sheets: Sequence[Spreadsheet], labels: Sequence[str], ignore: Sequence[str], split: str | None
) -> list[str]:
    names: list[str] = []
    ignored = [_spelt(sheets, name) for name in ignore]
    for sheet in sheets:
        taken = {sheet.find(name) for name in (*labels, *ignored, *names, split or "")}
        names += [name for name in sheet.names if name not in taken]
    for sheet in sheets:
        sheet.require([*labels, *names])
    return names


def _types(
    sheets: Sequence[Spreadsheet],
    inputs: Sequence[str],
    labels: Sequence[str],
    declared: Mapping[str, bool],
) -> dict[str, bool]:
    """Whether each column holds amounts. One error names all the columns that are in doubt."""
    amounts, doubts = dict(declared), {}
    for name in (each for each in (*inputs, *labels) if each not in declared):
        try:
            amounts[name] = holds_amounts(sheets, name, label=name in labels)
        except UncertainTypeError as error:
            doubts[name] = str(error)
    if doubts:
        first, *others = list(doubts.values())[:_MAX_DOUBTS_SHOWN]
        told = [first, *(each.removeprefix(f"{sheets[0].path}: ") for each in others)]
        if rest := list(doubts)[_MAX_DOUBTS_SHOWN:]:
            told.append(f"Also in doubt: {listed(rest)}.")
        raise UncertainTypeError(" ".join(told))
    return amounts


def _number_input(sheets: Sequence[Spreadsheet], name: str, trained: Array, scaled: bool) -> Column:
    values = np.concatenate([read_numbers(sheet, name) for sheet in sheets])
    centre, scale = _moments(name, values[trained])
    if not scaled:
        return NumberColumn(name, fill=centre)
    # Scaling a rare flag would make its few ones the largest inputs of all.
    if np.isin(values[~np.isnan(values)], (0, 1)).all():
        scale = 1.0
    return NumberColumn(name, centre, scale, flag_missing=bool(np.isnan(values).any()))


def _moments(name: str, values: Array) -> tuple[float, float]:
    """The mean and the standard deviation, each to a ten-thousandth of the latter or better."""
    if not (known := np.sort(values[~np.isnan(values)])).size:
        return 0.0, 1.0
    if known[0] == known[-1]:
        return float(known[0]), 1.0
    with np.errstate(all="ignore"):
        centre, scale = float(known.mean()), float(known.std())
    if not 0 < scale < np.inf:
        raise InputError(f"The numbers of the column {name!r} are too large or too small to scale.")
    digits = 4 - int(np.floor(np.log10(scale)))
    return round(centre, digits), round(scale, digits)


def _kind(
    sheets: Sequence[Spreadsheet], labels: Sequence[str], amounts: Mapping[str, bool]
) -> TargetKind:
    if len(labels) == 1 and not amounts[labels[0]]:
        return "classes"
    numbers = [np.unique(_values(sheets, name)) for name in labels if amounts[name]]
    if len(labels) == 1:
        whole = not (numbers[0] % 1).any()
        return "classes" if whole and len(numbers[0]) <= MOST_NUMBERED_CLASSES else "numbers"
    # A column of two codes, such as 1 and 2, is a status and no quantity.
    quantities = [each for each in numbers if len(each) > 2 or (each % 1).any()]
    if not quantities:
        return "flags"
    timed = len(labels) == 2 and len(quantities) == 1 and quantities[0].min() >= 0
    return "survival" if timed else "numbers"


def _values(sheets: Sequence[Spreadsheet], name: str) -> Array:
    return np.concatenate([label_numbers(sheet, name) for sheet in sheets])


def _classes(
    sheets: Sequence[Spreadsheet], name: str, coded: bool, positive: str | None
) -> CategoryColumn:
    classes = find_categories(sheets, name, coded)
    if positive is None:
        positive = evident_positive(classes)
    return CategoryColumn(name, classes if positive is None else with_positive(classes, positive))


def _event_and_time(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    amounts: Mapping[str, bool],
    positive: str | None,
) -> list[Column]:
    """The status is the column of text, or else the one with fewer values."""
    found = {name: find_categories(sheets, name, declared=False) for name in labels}
    status, *others = sorted(labels, key=lambda name: (amounts[name], len(found[name])))
    times = [NumberColumn(name) for name in others]
    values = set(found[status])
    if positive is None and values <= {"0", "1", "false", "true"}:
        return [NumberColumn(status), *times]
    if len(values) != 2:
        raise sheets[0].error(
            f"The status {status!r} holds {listed(found[status], 5)}, and must hold 0 or 1, or "
            "two other values: one for an event, and one for a censored time."
        )
    if positive is None and evident_positive(found[status]) is None:
        raise sheets[0].error(unsure_of_positive(status, found[status], "the event"))
    return [_classes(sheets, status, False, positive), *times]
