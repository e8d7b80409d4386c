"""How numbers and missing values are written in cells."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.tensors import Array

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")
NO_NUMBER = (*MISSING, "none", "n.a.", ".", "-", "--", "–", "—")
"""In a column of text, "none" and "-" are categories like any other."""

_ABSENT = pa.scalar(-1, pa.int32())
_SPACES = " '’\u00a0\u202f"


def _number(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""For each decimal mark, the pattern of a number."""


def numeric_and_missing(cells: pa.Array) -> tuple[Array, Array]:
    """Which cells could be numbers, and which would be missing among numbers."""
    return matches(cells, "|".join(NUMBER.values())), among(cells, NO_NUMBER)


def marks_shown(cells: pa.Array) -> set[str]:
    """The decimal marks that a column shows beyond doubt, if it holds only numbers."""
    point, comma = (matches(cells, NUMBER[mark]) for mark in ".,")
    if not (point | comma | among(cells, NO_NUMBER)).all():
        return set()
    return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}


def matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def among(cells: pa.Array, words: tuple[str, ...]) -> Array:
    return places_among(cells, words) >= 0


def places_among(cells: pa.Array, words: tuple[str, ...]) -> Array:
    """Each cell's place among the words, whatever its case, or else -1."""
    found = pc.index_in(pc.ascii_lower(cells), _as_cells(words, cells.type))
    return np.asarray(pc.coalesce(found, _ABSENT).to_numpy())


@cache
def _as_cells(words: tuple[str, ...], kind: pa.DataType) -> pa.Array:
    return pa.array(words, kind)
