"""Which of a column's texts are spellings of one category."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fedwarden.data.tables.cells import read_texts
from fedwarden.data.tables.patterns import MISSING, TRUTHS
from fedwarden.data.tables.sheet import Spreadsheet, normalize_text


def as_code(text: str) -> str:
    """Programs write one truth as TRUE or True, and one code as 2 or 2.0. Other text is kept."""
    text = normalize_text(text)
    if number := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return number[1]
    return text.lower() if text.lower() in TRUTHS else text


def folded(text: str) -> str:
    """A code without its case, its final stop and the characters that do not show."""
    shown = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", as_code(text))))
    return shown.casefold().rstrip(".") or text


def is_missing(text: str) -> bool:
    return normalize_text(text).lower() in MISSING


def count_texts(sheets: Sequence[Spreadsheet], name: str) -> Counter[str]:
    """How many rows hold each of a column's texts."""
    counts: Counter[str] = Counter()
    for sheet in sheets:
        texts, rows = read_texts(sheet, name)
        counts.update(dict(zip(texts, np.bincount(rows).tolist(), strict=True)))
    return counts


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """For each text, the commonest of the codes that fold to the same."""
    codes: Counter[str] = Counter()
    for text, count in counts.items():
        codes[as_code(text)] += count
    best = {folded(code): code for code in sorted(codes, key=lambda code: (codes[code], code))}
    return {text: best[folded(text)] for text in counts}


def find_categories(sheets: Sequence[Spreadsheet], name: str, declared: bool) -> tuple[str, ...]:
    """A column's categories, sorted. In one `declared` to hold codes, case tells them apart."""
    counts = Counter(
        {text: n for text, n in count_texts(sheets, name).items() if not is_missing(text)}
    )
    if not counts:
        raise sheets[0].error(f"The column {name!r} is empty.")
    if not declared:
        found = set(commonest_spellings(counts).values())
    elif any(_decimals_count(read_texts(sheet, name)[0]) for sheet in sheets):
        found = set(map(normalize_text, counts))
    else:
        found = set(map(as_code, counts))
    whole = all(re.fullmatch(r"-?\d{1,18}", text) for text in found)
    return tuple(sorted(sorted(found), key=int) if whole else sorted(found))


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
