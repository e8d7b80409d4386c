"""A column's type, where its cells leave no doubt.

There is one rule: a column has a type only if all of it looks like that type. Neither type is
what remains when the other does not fit.

- *Amounts* are numbers that lie on one scale, and are not written or spread as codes are.
- *Categories* are names from a short list.

Each `_not_...` function returns the evidence against a type, or None.
"""

import re
from collections.abc import Sequence
from shlex import quote

import numpy as np
import pyarrow as pa

from fedwarden.data.tables.categories import by_text, count_texts, without_gaps
from fedwarden.data.tables.cells import read_numbers
from fedwarden.data.tables.patterns import among, matches, numeric_and_missing
from fedwarden.data.tables.sheet import UNNAMED, Spreadsheet
from fedwarden.data.texts import TRUTHS, folded, listed
from fedwarden.errors import InputError
from fedwarden.tensors import Array

_MAX_CATEGORIES = 200
_FEW_CATEGORIES = 20
_MIN_ROWS_PER_CATEGORY = 5
"""On average, where there are more than a few."""
_MAX_NUMBERED_NAMES = 10
"""Names such as T1 or "ward 3". More of them are ids, dates or amounts."""
_MIN_ID_ROWS = 50
_MAX_PLACEHOLDERS = 5
"""At either end of a column, as in 97, 98 and 99."""

_GAP_CODE = re.compile(r"-1|-?(9+[6-9](\.9+)?|7{3,}|8{3,}|3276[78]|65535|214748364[78])")
"""What surveys and instruments write for "unknown": rows of one digit, and integers' limits."""
_CODE_NAME = re.compile(
    r"(?i)(?<![a-z])(id|mrn|code|zip(code)?|post(al)?code|plz|icd|cpt|drg|snomed|date)(?![a-z])"
)
_DATE = re.compile(r"(?i)\b(19|20)\d\d\b|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W*\d")
_BAND = re.compile(r"(?<![-\d.])\d{1,3}(\.\d+)?( ?[-–] ?| to |, )\d{1,3}(?![-\d])")
_GRADE = re.compile(r"(?i)\d([-+]+$|(st|nd|rd|th|[abc])\b)")


class UncertainTypeError(InputError):
    """A column's cells do not show its type. The message names the flags that settle it."""

    def __init__(self, message: str, columns: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.columns = columns


def holds_amounts(sheets: Sequence[Spreadsheet], name: str, *, label: bool = False) -> bool:
    """True for amounts and False for categories. A label's numbers are never taken for ids."""
    if name == UNNAMED:
        raise _doubt(sheets, name, "has no name in the header", "Give it one, or pass", "ignore")
    texts, rows = without_gaps(*count_texts(sheets, name))
    numeric, missing = numeric_and_missing(texts)
    if missing.all():
        return len(texts) < 2
    words = ~numeric & ~missing
    if numeric.sum() < 2 and rows[numeric].sum() < rows[words].sum():
        if evidence := _not_names(by_text(texts, rows)):
            advice = "Write amounts and times as plain numbers, or else pass"
            raise _doubt(sheets, name, evidence, advice, "categorical", "ignore")
        return False
    if (words := words & ~among(texts, tuple(TRUTHS))).any():
        word = texts[np.where(words, rows, 0).argmax()].as_py()
        sheet = next(each for each in sheets if word in each.cells(name).to_pylist())
        row = sheet.rows[sheet.cells(name).index(word).as_py()]
        evidence = f"holds numbers, but also {word[:60]!r} in row {row}"
        advice = f"Correct it, or pass --missing {quote(f'{name}={word[:60]}')},"
        raise _doubt([sheet], name, evidence, advice, "categorical", "ignore")
    as_codes = "Pass", "ignore", "categorical", "numeric"
    if not label and (padded := texts.filter(pa.array(matches(texts, r"^0\d"))).to_pylist()):
        evidence = f"holds numbers with a leading zero, such as {padded[0]!r}"
        raise _doubt(sheets, name, evidence, *as_codes)
    values = np.concatenate([read_numbers(sheet, name) for sheet in sheets])
    values = values[~np.isnan(values)]
    if (code := placeholder(values)) is not None:
        evidence = f"holds {code:.15g}, which stands apart from its other numbers"
        advice = f"Pass --missing {quote(f'{name}={code:.15g}')} if that marks a gap, or else"
        raise _doubt(sheets, name, evidence, advice, "numeric", "categorical")
    if not label and (evidence := _not_measured(name, values)):
        raise _doubt(sheets, name, evidence, *as_codes)
    return True


def placeholder(values: Array) -> float | None:
    """A number at either end that is off the scale of the rest, as -999 for "unknown" is.

    Long tails and sets of doses also have gaps, so the less a value looks like a code, the
    further off it must lie.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for depth in range(1, min(_MAX_PLACEHOLDERS, len(distinct) - 1) + 1):
        for at, rest in ((-depth, distinct[:-depth]), (depth - 1, distinct[depth:])):
            value, repeats = float(distinct[at]), counts[at] > 1
            if repeats and depth == 1 and re.fullmatch(r"-?9{3,}(\.9+)?", f"{value:.15g}"):
                return value
            if len(rest) > 1 and np.abs(rest - value).min() > _widest_gap(value, repeats, rest):
                return value
    return None


def _widest_gap(value: float, repeats: bool, rest: Array) -> float:
    """How far a real value may lie from the rest of its column, which is sorted."""
    coded, span = _GAP_CODE.fullmatch(f"{value:.15g}"), float(np.ptp(rest))
    if value < 0 <= rest[0] and value.is_integer():
        return float(3 * np.median(np.diff(rest)) if coded or repeats else 2 * rest[-1])
    if coded or (repeats and abs(value) in (7, 8, 9)):
        return span
    return span * (3 if value == 0 else 10) if repeats else np.inf


def _not_measured(name: str, values: Array) -> str | None:
    """Ids, postcodes and dates such as 20240131 are numbers, but measure nothing."""
    distinct = np.unique(values)
    if len(distinct) > 2 and _CODE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)):
        return "holds numbers, but is named as ids, codes and dates are"
    if len(distinct) < 2 or distinct[0] < 0 or (distinct % 1).any():
        return None
    low, lower, middle, upper, high = np.quantile(distinct, (0, 0.25, 0.5, 0.75, 1))
    # Measurements crowd around their middle. The middle half of a count spans half its range.
    steps = np.diff(distinct)
    counting = (steps == steps.min()).mean() > 0.9
    even = counting or upper - lower > 0.4 * (high - low)
    # Amounts of five digits or more differ in their first digits, and recur only if rounded.
    long = middle >= 1e6 or len(f"{low:.0f}") == len(f"{high:.0f}") >= 5
    rounded = (distinct % 10 == 0).mean() >= 0.5
    recurring = 2 * len(distinct) < min(len(values), upper - lower)
    if long and (high - low < middle / 10 or (not rounded and (even or recurring))):
        return f"holds long whole numbers, such as {low:.0f}, as ids, postcodes and dates are"
    if even and len(distinct) >= max(_MIN_ID_ROWS, (0.75 if counting else 0.95) * len(values)):
        return "holds another whole number in nearly every row, evenly spread as ids are"
    return None


def _not_names(counts: dict[str, int]) -> str | None:
    """Amounts with a unit, dates, ids and free text would each become many useless inputs."""
    names = sorted({folded(text): text for text in counts}.values())
    rows = sum(counts.values())
    if len(dates := [*filter(_DATE.search, names)]) > 1:
        return f"holds dates, such as {listed(dates[:3])}"
    numbered = [text for text in names if re.search(r"\d", text)]
    # Bands such as 18-39 are names, and so are the two open ones at their ends.
    if sum(1 for text in numbered if _BAND.search(text)) >= max(1, len(numbered) - 2):
        numbered = []
    amounts = [text for text in numbered if re.match(r"\W*\d", text) and not _GRADE.match(text)]
    if len(amounts) > 1:
        return f"holds texts that begin with a number, such as {listed(amounts[:3])}"
    if len(numbered) > _MAX_NUMBERED_NAMES:
        return f"holds {len(numbered)} different texts with digits, such as {listed(numbered[:3])}"
    if len(names) > min(_MAX_CATEGORIES, max(_FEW_CATEGORIES, rows / _MIN_ROWS_PER_CATEGORY)):
        return f"holds {len(names)} different texts in {rows} rows, such as {listed(names[:3])}"
    # Spellings are joined whatever their case, which is all that tells AA, Aa and aa apart.
    pairs = sorted(text for text in counts if re.fullmatch(r"(?i)(([a-z])/?\2)+", text))
    if len(set(map(folded, pairs))) < len(pairs):
        return f"holds {listed(pairs, 3)}, whose case may matter as in genotypes"
    return None


def _doubt(
    sheets: Sequence[Spreadsheet], name: str, evidence: str, advice: str, *flags: str
) -> UncertainTypeError:
    *others, last = (f"--{flag} {quote(name)}" for flag in flags)
    choice = f"{', '.join(others)} or {last}" if others else last
    return UncertainTypeError(
        f"{sheets[0].path}: The column {name!r} {evidence}. {advice} {choice}."
    )
