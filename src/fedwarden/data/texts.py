"""Which texts are spellings of one name or category. It needs no table library."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

TRUTHS = {"true": 1.0, "false": 0.0}


def normalize_text(text: str) -> str:
    """Text in NFC with single spaces, and without the quote that `escape_formula` adds."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^'+(?=[-+=@])", "", text) if text.startswith("'") else text


def as_code(text: str) -> str:
    """Programs write one truth as TRUE or True, and one code as 2 or 2.0. Other text is kept."""
    text = normalize_text(text)
    if number := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return number[1]
    return text.lower() if text.lower() in TRUTHS else text


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """A code without its case, its final stop and the characters that do not show."""
    shown = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", as_code(text))))
    return shown.casefold().rstrip(".") or text


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each text, the commonest of the codes that fold to the same."""
    codes: Counter[str] = Counter()
    for text, count in counts.items():
        codes[as_code(text)] += count
    best = {folded(code): code for code in sorted(codes, key=lambda code: (codes[code], code))}
    return {text: best[folded(text)] for text in counts}


def sorted_categories(texts: Iterable[str]) -> tuple[str, ...]:
    """Each once: by value if all are whole numbers, and else as text."""
    found = sorted(set(texts))
    whole = all(re.fullmatch(r"-?\d{1,18}", text) for text in found)
    return tuple(sorted(found, key=int) if whole else found)


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + rest
