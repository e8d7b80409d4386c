"""A study's columns, from a list of them or from the coordinator's own table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedwarden.data import Dataset, TableSchema, tables
from fedwarden.data.holdout import strata, stratified_mask
from fedwarden.data.schema import LOSSES
from fedwarden.data.statistics.fitting import require_settled_classes
from fedwarden.data.statistics.plan import MIN_ROWS, SPLIT, TablePlan
from fedwarden.data.texts import listed
from fedwarden.errors import InputError
from fedwarden_cli.partitioning import CLEAN_SAMPLES, MIN_CLEAN_PER_CLASS
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import say


@dataclass(frozen=True)
class StudyProject:
    """The plan, and the clean set as CSV with its number of rows."""

    plan: TablePlan
    clean: bytes | None = None
    clean_rows: int = 0

    def settings(self) -> dict[str, object]:
        """The keys of `[aggregator.study]`."""
        plan, loss = self.plan, self.plan.kind and LOSSES[self.plan.kind]
        keys = ("inputs", "labels", "categorical", "numeric", "missing", "classes", "positive")
        found = {key: getattr(plan, key) for key in keys} | {"loss": loss}
        return {key: value for key, value in found.items() if value}

    def describe(self) -> None:
        say(
            f"A study that predicts {listed(self.plan.labels)} from {listed(self.plan.inputs, 30)}."
        )
        say_positive_class(self.plan.classes)
        say("Its schema will follow from the sites' counts and sums. No site's rows come here.")
        if self.clean:
            say(f"The clean set is {self.clean_rows} rows of your own table, in data/clean.csv.")
        else:
            say("It has no clean set, so the sites' updates are compared only with each other.")


def plan_study(path: Path, roles: ColumnRoles, *, own_rows: bool) -> StudyProject:
    """Read and check everything, and write nothing."""
    read = tables.read_table if own_rows else tables.read_header
    sheet = read(path, roles.labels or ())
    labels = roles.labels_of(sheet)
    plan = tables.plan_table([sheet], labels, split=SPLIT, **roles.hints)
    plan = replace(plan, kind=roles.kind, positive=roles.positive)
    if not plan.inputs:
        raise sheet.error("It has no column beside the label.")
    if not own_rows:
        return StudyProject(plan)
    schema = tables.fit_schema(
        [sheet], labels, positive=roles.positive, kind=roles.kind, split=SPLIT, **roles.hints
    )
    # The clean set must suit the model, so its labels settle the task.
    plan = replace(plan, kind=schema.kind, classes=schema.classes)
    try:
        require_settled_classes(schema, plan)
    except InputError as error:
        raise sheet.error(str(error)) from error
    rows = _clean_rows(sheet, schema)
    cells = {name: each[rows] for name, each in tables.normalized_columns(sheet, schema).items()}
    return StudyProject(plan, tables.as_csv(cells), int(rows.sum()))


def _clean_rows(sheet: tables.Spreadsheet, schema: TableSchema) -> np.ndarray:
    """The training rows, or a sample of them with each class in proportion."""
    y, pool = tables.encode_labels(sheet, schema), tables.training_rows(sheet, schema.split)
    keys, chosen = strata(Dataset(y, y, schema.classes)), pool.copy()
    share = min(1.0, CLEAN_SAMPLES / max(pool.sum(), 1))
    chosen[pool] = stratified_mask(keys[pool], share, np.random.default_rng(0))
    for number, name in enumerate(schema.classes):
        # The classes go to every site, so a few patients' rare one must not be among them.
        if (members := pool & (y == number)).sum() < MIN_ROWS:
            raise sheet.error(
                f"The class {name!r} has {members.sum()} training rows, and needs {MIN_ROWS} to be "
                "named in the schema. Remove those rows, or start from --columns. If the label "
                "is a quantity, pass --loss mse."
            )
        if (members & chosen).sum() < MIN_CLEAN_PER_CLASS:
            chosen[np.flatnonzero(members)[:MIN_CLEAN_PER_CLASS]] = True
    if chosen.sum() < MIN_CLEAN_PER_CLASS:
        raise sheet.error(f"{chosen.sum()} training rows are too few for a clean set.")
    return chosen
