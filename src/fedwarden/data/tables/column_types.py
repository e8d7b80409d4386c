"""Reading each of a plan's columns as numbers or as categories."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedwarden.data.schema import TargetKind
from fedwarden.data.statistics.disclosure import TypedColumn, TypedTable
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.tables.categories import find_categories
from fedwarden.data.tables.cells import read_numbers, read_texts, without_placeholders
from fedwarden.data.tables.encoding import label_numbers
from fedwarden.data.tables.inference import UncertainTypeError, holds_amounts
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import listed, sorted_categories
from fedwarden.tensors import Array

MOST_NUMBERED_CLASSES = 20
"""A label of whole numbers with more values than this is a quantity."""
_MAX_DOUBTS_SHOWN = 5


def read_typed(sheets: Sequence[Spreadsheet], plan: TablePlan) -> TypedTable:
    """The rows of all the tables, in order. The cells decide what the plan leaves open."""
    for sheet in sheets:
        sheet.require([*plan.labels, *plan.inputs])
    sheets = [without_placeholders(sheet, plan.missing) for sheet in sheets]
    labels, kind = plan.labels, plan.kind
    declared = dict.fromkeys(plan.categorical, False) | dict.fromkeys(plan.numeric, True)
    if kind == "classes":
        declared |= dict.fromkeys(labels, False)
    elif kind is None and len(labels) == 1 and labels[0] in plan.numeric:
        kind = "numbers"
    amounts = _types(sheets, plan.inputs, labels, declared)
    kind = kind or _kind(sheets, labels, amounts)
    inputs = [
        TypedColumn(name, np.concatenate([read_numbers(sheet, name) for sheet in sheets]))
        if amounts[name]
        else _categories(sheets, name, name in plan.categorical)
        for name in plan.inputs
    ]
    if kind == "classes":
        targets = [_categories(sheets, name, name in plan.categorical) for name in labels]
    elif kind == "survival":
        # The status is the column of text, or else the one with fewer values.
        status, *times = sorted(
            (_categories(sheets, name, declared=False) for name in labels),
            key=lambda column: (amounts[column.name], len(column.categories or ())),
        )
        targets = [status, *(TypedColumn(each.name, _values(sheets, each.name)) for each in times)]
    else:
        targets = [TypedColumn(name, _values(sheets, name)) for name in labels]
    return TypedTable(kind, tuple(inputs), tuple(targets))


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
        raise UncertainTypeError(" ".join(told), tuple(doubts))
    return amounts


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


def _categories(sheets: Sequence[Spreadsheet], name: str, declared: bool) -> TypedColumn:
    spellings = find_categories(sheets, name, declared)
    categories = sorted_categories(spellings.values())
    places = {category: float(at) for at, category in enumerate(categories)}
    parts = []
    for texts, rows in (read_texts(sheet, name) for sheet in sheets):
        found = [places[spellings[text]] if text in spellings else np.nan for text in texts]
        parts.append(np.array(found)[rows])
    return TypedColumn(name, np.concatenate(parts), categories)
