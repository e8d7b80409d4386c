"""The `[aggregator.study]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedwarden.config.settings import Section
from fedwarden.data.schema import LOSSES
from fedwarden.data.statistics.plan import SPLIT, TablePlan


class StudySettings(Section):
    """The columns of a study. Once its schema is fixed, no change reaches that."""

    inputs: tuple[str, ...] = Field(min_length=1)
    """The columns from which the model predicts. Every site's table must have them."""
    labels: tuple[str, ...] = Field(min_length=1)
    """The columns to predict."""
    categorical: tuple[str, ...] = ()
    """The columns to one-hot encode, even if they hold numbers."""
    numeric: tuple[str, ...] = ()
    """The columns of amounts, even if their numbers look like ids or codes."""
    missing: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By column, the values that mark a gap, as in `{ creatinine = ["-999"] }`."""
    loss: Literal["cross-entropy", "mse", "bce", "cox"] | None = None
    """The loss, which sets the type of the labels. By default, most sites' labels decide."""
    classes: tuple[str, ...] = ()
    """The label's classes. By default, those of which the sites have enough rows."""
    positive: str | None = None
    """Of two classes, the one that sensitivity describes. For survival, the event."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [*self.inputs, *self.labels]
        if twice := [name for name in names if [*names, SPLIT].count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} is named twice, or marks rows for testing")
        if unknown := sorted({*self.categorical, *self.numeric, *self.missing} - set(names)):
            raise ValueError(f"the column {unknown[0]!r} is not among the inputs or the labels")
        if both := sorted(set(self.categorical) & set(self.numeric)):
            raise ValueError(f"the column {both[0]!r} cannot be both categorical and numeric")
        return self

    def plan(self) -> TablePlan:
        kinds = {loss: kind for kind, loss in LOSSES.items()}
        implied = "cross-entropy" if self.classes and len(self.labels) == 1 else ""
        return TablePlan(
            self.inputs,
            self.labels,
            self.categorical,
            self.numeric,
            self.missing,
            kinds.get(self.loss or implied),
            self.classes,
            self.positive,
            SPLIT,
        )
