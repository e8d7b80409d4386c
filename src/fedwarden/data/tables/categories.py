"""Which of a column's texts are spellings of one category."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.data.tables.cells import read_texts
from fedwarden.data.tables.patterns import MISSING, matches
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import as_code, commonest_spellings, folded, normalize_text
from fedwarden.tensors import Array


def is_missing(text: str) -> bool:
    return normalize_text(text).lower() in MISSING


def count_texts(sheets: Sequence[Spreadsheet], name: str) -> tuple[pa.Array, Array]:
    """A column's distinct texts, and how many rows hold each."""
    cells = pa.chunked_array([sheet.cells(name) for sheet in sheets])
    texts, counts = pc.value_counts(cells).flatten()
    return texts, counts.to_numpy()


def without_gaps(texts: pa.Array, counts: Array) -> tuple[pa.Array, Array]:
    kept = matches(texts, r"\d")  # No gap has a digit, so numbers need no closer look.
    kept[~kept] = [not is_missing(text) for text in texts.filter(pa.array(~kept)).to_pylist()]
    return texts.filter(pa.array(kept)), counts[kept]


def by_text(texts: pa.Array, counts: Array) -> dict[str, int]:
    return dict(zip(texts.to_pylist(), counts.tolist(), strict=True))


def find_categories(sheets: Sequence[Spreadsheet], name: str, declared: bool) -> dict[str, str]:
    """The category of each text but the gaps. Where it is `declared` to hold codes, case counts."""
    counts = by_text(*without_gaps(*count_texts(sheets, name)))
    if not declared:
        return commonest_spellings(counts)
    exact = any(_decimals_count(read_texts(sheet, name)[0]) for sheet in sheets)
    return {text: normalize_text(text) if exact else as_code(text) for text in counts}


def _decimals_count(texts: Sequence[str]) -> bool:
    """Whether 250 and 250.0 are two codes: one table has both, and other decimals besides."""
    numbers = [text for text in texts if re.fullmatch(r"-?\d+([.,]\d+)?", text)]
    decimals = {each for text in texts for each in re.findall(r"\d[.,](\d+)$", text)}
    return len(decimals) > 1 and len(set(map(as_code, numbers))) < len(numbers)


def loosest_spelling(categories: Sequence[str]) -> Callable[[str], str]:
    """The most forgiving way to compare a cell with these categories that tells them apart."""
    for key in (folded, as_code):
        if len(set(map(key, categories))) == len(categories):
            return key
    return normalize_text
