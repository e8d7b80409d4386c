"""Finding a schema for one table, or for several sites' tables together."""

import re
from collections.abc import Sequence

import numpy as np

from fedwarden.data.schema import CategoryColumn, Column, NumberColumn, TableSchema, TargetKind
from fedwarden.data.tables.cells import as_category, numeric_and_missing, read_numbers, read_texts
from fedwarden.data.tables.encoding import label_numbers, tested_rows
from fedwarden.data.tables.sheet import Spreadsheet, listed, near_duplicates, normalize_text
from fedwarden.errors import InputError
from fedwarden.tensors import Array

MOST_NUMBERED_CLASSES = 20
"""A label of whole numbers with more values than this is a quantity."""
MOST_CATEGORIES = 200

_AMOUNT = re.compile(r"[<>≤≥~$€£¥(]*\s?[-+−]?[$€£¥]?\d[\d.,\s]*(%|[-$€£¥)]|\s[^\d\s]{1,8})?")
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}([ T].*)?")


def fit_schema(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    kind: TargetKind | None = None,
    split: str | None = None,
    scaled: bool = True,
) -> TableSchema:
    """Every column that is not named is an input, and each table must have them all.

    Centres and scales are the means and standard deviations of the rows that `split` does not
    hold out. Without `kind`, the labels' values decide it.
    """
    labels = sheets[0].require(labels)
    for name in (*ignore, *categorical):
        if not any(sheet.find(name) for sheet in sheets):
            sheets[0].require([name])
    names: list[str] = []
    for sheet in sheets:
        taken = {sheet.find(name) for name in (*labels, *ignore, *names, split or "")}
        names += [name for name in sheet.names if name not in taken]
    for sheet in sheets:
        sheet.require([*labels, *names])
    marks = [tested_rows(sheet, split) for sheet in sheets]
    trained = np.concatenate(
        [np.ones(len(s), bool) if m is None else ~m for s, m in zip(sheets, marks, strict=True)]
    )
    coded = {normalize_text(name).casefold() for name in categorical}
    inputs = [_input(sheets, name, name.casefold() in coded, trained, scaled) for name in names]
    kind = kind or ("classes" if labels[0].casefold() in coded else _kind(sheets, labels))
    targets = _labels(sheets, labels, kind, trained, scaled)
    if isinstance(first := targets[0], CategoryColumn) and first.name.casefold() not in coded:
        _refuse_typos(sheets, first)
    return TableSchema(tuple(inputs), tuple(targets), kind, split)


def _input(
    sheets: Sequence[Spreadsheet], name: str, coded: bool, trained: Array, scaled: bool
) -> Column:
    if coded or not _is_numeric(sheets, name):
        column = _categories(sheets, name)
        if not coded:
            _refuse_other_text(sheets, column)
            _refuse_typos(sheets, column)
        return column
    advice = " Correct it, leave it empty, or name the column as categorical."
    values = np.concatenate([read_numbers(sheet, name, advice) for sheet in sheets])
    centre, scale = _moments(name, values[trained])
    gaps = bool(np.isnan(values).any())
    if not scaled:
        return NumberColumn(name, fill=centre)
    # Scaling a rare flag would make its few ones the largest inputs of all.
    if np.isin(values[~np.isnan(values)], (0, 1)).all():
        scale = 1.0
    return NumberColumn(name, centre, scale, flag_missing=gaps)


def _is_numeric(sheets: Sequence[Spreadsheet], name: str) -> bool:
    """Whether numbers are at least half of what the column holds, so that any text is a typo."""
    masks = [numeric_and_missing(sheet.cells(name)) for sheet in sheets]
    numeric, missing = map(np.concatenate, zip(*masks, strict=True))
    if missing.all():
        return len(_distinct(sheets, name)) < 2
    return bool(2 * numeric.sum() >= (~missing).sum())


def _distinct(sheets: Sequence[Spreadsheet], name: str) -> set[str]:
    found = {as_category(text) for sheet in sheets for text in read_texts(sheet, name)[0]}
    return {text for text in found if text is not None}


def _categories(sheets: Sequence[Spreadsheet], name: str) -> CategoryColumn:
    if not (found := sorted(_distinct(sheets, name))):
        raise sheets[0].error(f"The column {name!r} is empty.")
    if all(re.fullmatch(r"-?\d{1,18}", text) for text in found):
        found.sort(key=int)
    return CategoryColumn(name, tuple(found))


def _refuse_other_text(sheets: Sequence[Spreadsheet], column: CategoryColumn) -> None:
    """Names, dates and amounts with a unit would pass for categories, and teach nothing."""
    found, rows = column.categories, sum(map(len, sheets))
    if all(map(_DATE.fullmatch, found)):
        what, remedy = "dates", "Turn them into numbers, such as an age, or ignore the column"
    elif len(found) > 1 and all(map(_AMOUNT.fullmatch, found)):
        what, remedy = "numbers with signs or units", "Remove those, or ignore the column"
    elif len(found) > min(MOST_CATEGORIES, max(20, rows // 2)):
        what, remedy = f"{len(found)} different texts in {rows} rows", "Ignore the column"
    else:
        return
    raise sheets[0].error(
        f"The column {column.name!r} holds {what}, such as {listed(found[:3])}. "
        f"{remedy}; or name it as categorical."
    )


def _refuse_typos(sheets: Sequence[Spreadsheet], column: CategoryColumn) -> None:
    if pair := near_duplicates(column.categories):
        raise sheets[0].error(
            f"The column {column.name!r} holds both {pair[0]!r} and {pair[1]!r}. Spell them "
            "alike, or name the column as categorical if they do differ."
        )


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


def _kind(sheets: Sequence[Spreadsheet], labels: Sequence[str]) -> TargetKind:
    if len(labels) == 1 and not _is_numeric(sheets, labels[0]):
        return "classes"
    found = [np.unique(values) for values in _values(sheets, labels)]
    if len(labels) == 1:
        whole = (found[0] == np.rint(found[0])).all()
        return "classes" if whole and len(found[0]) <= MOST_NUMBERED_CLASSES else "numbers"
    flags = [bool(np.isin(values, (0, 1)).all()) for values in found]
    if all(flags):
        return "flags"
    timed = len(labels) == 2 and any(flags) and all((values >= 0).all() for values in found)
    return "survival" if timed else "numbers"


def _values(sheets: Sequence[Spreadsheet], labels: Sequence[str]) -> list[Array]:
    return [np.concatenate([label_numbers(sheet, name) for sheet in sheets]) for name in labels]


def _labels(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    kind: TargetKind,
    trained: Array,
    scaled: bool,
) -> list[Column]:
    if kind == "classes":
        return [_categories(sheets, name) for name in labels]
    columns = list(zip(labels, _values(sheets, labels), strict=True))
    if kind == "survival":
        columns.sort(key=lambda each: not np.isin(each[1], (0, 1)).all())
    if kind == "numbers" and scaled:
        return [NumberColumn(name, *_moments(name, values[trained])) for name, values in columns]
    return [NumberColumn(name) for name, _ in columns]
