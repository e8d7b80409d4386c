"""A table's summary: all that a site says of its rows. statistics.proto describes the fields."""

from dataclasses import astuple, dataclass

from fedwarden.data.schema import LOSSES, TargetKind
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.texts import listed, normalize_text
from fedwarden.errors import InputError, LimitError

MAX_FEW_VALUES = 10
"""Numbers with no more different values than this are counted one by one, as categories are."""
MAX_CODES = 2000
MAX_CODE_LENGTH = 200
_MAX_NUMBER = 1e100


@dataclass(frozen=True)
class Code:
    """A category, or one of a column's few numbers. `rows` is None where it is withheld."""

    value: str
    rows: int | None


@dataclass(frozen=True)
class Moments:
    """Where a column's numbers lie. `lower`, `median` and `upper` are its quartiles."""

    mean: float
    deviation: float
    lower: float
    median: float
    upper: float


@dataclass(frozen=True)
class Association:
    """Pearson's r between a column, or its category `code`, and having the label `target`."""

    code: str
    target: str
    correlation: float


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    numeric: bool
    gaps: int = 0
    flag: bool = False
    codes: tuple[Code, ...] = ()
    moments: Moments | None = None
    associations: tuple[Association, ...] = ()


@dataclass(frozen=True)
class TableSummary:
    """Of survival's two `labels`, the status is the first."""

    rows: int
    min_rows: int
    kind: TargetKind
    inputs: tuple[ColumnSummary, ...]
    labels: tuple[ColumnSummary, ...]

    @property
    def columns(self) -> dict[str, ColumnSummary]:
        return {each.name: each for each in (*self.inputs, *self.labels)}


@dataclass(frozen=True)
class Obstacle:
    """Why a site has no summary: a key of `OBSTACLES`, and the plan's columns that it concerns."""

    code: str
    columns: tuple[str, ...] = ()

    def message(self) -> str:
        """The rest of a sentence that begins with the site."""
        return OBSTACLES[self.code].format(listed(self.columns))


OBSTACLES = {
    "too_few_rows": "has fewer training rows than its min_rows, and takes no part.",
    "missing_column": "has a table that lacks {}.",
    "uncertain_type": (
        "has a table whose cells leave the type of {} in doubt. The site can correct them, or "
        "`numeric`, `categorical` or `missing` under [aggregator.study] can settle it."
    ),
    "barely_changed": (
        "has a table that changed by fewer rows than its min_rows since it was summarised for "
        "other settings. The site can restore it, or add rows."
    ),
    "unreadable": "has a table that cannot be read. The site's own log names the cause.",
}


def require_plausible(summary: TableSummary, plan: TablePlan) -> None:
    """Raise unless some table with the plan's columns could have this summary."""
    if [each.name for each in summary.inputs] != list(plan.inputs) or sorted(
        each.name for each in summary.labels
    ) != sorted(plan.labels):
        raise InputError("The statistics are of other columns than the study's.")
    if summary.kind not in LOSSES or not 1 <= summary.min_rows <= summary.rows:
        raise InputError("The statistics need a kind of label, and at least min_rows rows.")
    for column in summary.columns.values():
        if fault := _fault(column, summary.rows):
            raise InputError(f"The statistics of the column {column.name!r} {fault}.")
        if len(column.codes) > MAX_CODES or any(
            len(code.value) > MAX_CODE_LENGTH for code in column.codes
        ):
            raise LimitError(
                f"The column {column.name!r} may have at most {MAX_CODES} categories, of "
                f"{MAX_CODE_LENGTH} characters each."
            )


def _fault(column: ColumnSummary, rows: int) -> str | None:
    if column.gaps + sum(code.rows or 0 for code in column.codes) > rows:
        return "count more rows than the table has"
    if len({code.value for code in column.codes if code.value.strip()}) < len(column.codes):
        return "hold a category that is empty or repeated"
    if any(code.value != normalize_text(code.value) for code in column.codes):
        return "hold a category that is not in Unicode's form NFC, with single spaces"
    try:
        numbers = [float(code.value) for code in column.codes if column.numeric]
    except ValueError:
        return "hold text among its numbers"
    if column.moments and not column.numeric:
        return "hold a mean of categories"
    if column.moments:
        numbers += astuple(column.moments)
        if column.moments.deviation < 0:
            return "hold a standard deviation below 0"
    if not all(abs(each) < _MAX_NUMBER for each in numbers):
        return "hold a number that is too large, or not finite"
    if not all(abs(each.correlation) <= 1 for each in column.associations):
        return "hold a correlation beyond -1 to 1"
    return None
