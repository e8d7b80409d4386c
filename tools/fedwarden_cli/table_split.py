"""Tables as the files of a federation: a schema, a clean set, a test set and each site's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedwarden.data import CategoryColumn, Dataset, TableSchema, tables, write_schema
from fedwarden.data.holdout import strata, stratified_mask
from fedwarden.data.positive import evident_positive, unsure_of_positive
from fedwarden.data.tables.categories import commonest_spellings, count_texts
from fedwarden.data.tables.cells import read_texts
from fedwarden.data.tables.sheet import listed, normalize_text
from fedwarden.errors import InputError
from fedwarden.files import write_atomically
from fedwarden.tensors import Array
from fedwarden_cli.partitioning import CLEAN_SAMPLES, MIN_CLEAN_PER_CLASS, SCHEMA, SplitOptions
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import print_table, say
from fedwarden_lab import splits

_SPLIT = "split"
_CLEAN_SHARE = 0.2
_MIN_ROWS = 2


@dataclass(frozen=True, eq=False)
class TableSplit:
    """All rows, each with its site and its use. `sites` maps a client id to the site's name."""

    schema: TableSchema
    cells: dict[str, Array]
    sites: dict[str, str]
    owner: Array
    tested: Array
    clean: Array

    def write(self, out: Path) -> None:
        write_schema(self.schema, out / SCHEMA)
        marked = self.cells | {_SPLIT: np.where(self.tested, "test", "train")}
        parts = {"clean": (self.cells, self.clean), "test": (self.cells, self.tested)}
        for number, site in enumerate(self.sites):
            parts[f"site-{site}"] = marked, (self.owner == number) & ~self.clean
        for name, (cells, rows) in parts.items():
            if rows.any():
                content = tables.as_csv({column: each[rows] for column, each in cells.items()})
                write_atomically(out / f"{name}.csv", content)

    def describe(self, out: Path) -> None:
        schema, labels = self.schema, " and ".join(repr(each.name) for each in self.schema.labels)
        what = {
            "classes": f"the classes {listed(schema.classes)}",
            "numbers": "numbers",
            "flags": "flags of 0 or 1",
            "survival": "an event and its time",
        }
        say(f"Predicting {labels} as {what[schema.kind]}, with the loss {schema.loss}.")
        say_positive_class(schema.classes)
        texts = [each.name for each in schema.inputs if isinstance(each, CategoryColumn)]
        numbers = [each.name for each in schema.inputs if not isinstance(each, CategoryColumn)]
        for kind, names in (("numbers", numbers), ("categories", texts)):
            if names:
                say(f"Inputs that are {kind}: {listed(names, 30)}.")
        uses, rows = (~self.tested & ~self.clean, self.tested, self.clean), []
        for number, (site, name) in enumerate(self.sites.items()):
            counts = (str((use & (self.owner == number)).sum()) for use in uses)
            rows.append((name, str(out / f"site-{site}.csv"), *counts))
        print_table(rows, ("Site", "File", "Training", "Held out", "Clean set"), right=(2, 3, 4))


def plan_table_split(
    paths: Sequence[Path], roles: ColumnRoles, options: SplitOptions
) -> TableSplit:
    """Read and check everything, and write nothing."""
    by, ignore = [roles.by] if roles.by else [], list(roles.ignore or ())
    sheets = [tables.read_table(path, [*(roles.labels or ()), *by]) for path in paths]
    if not roles.labels:
        raise sheets[0].error(
            f"Name the column to predict with --label: {listed(sheets[0].names)}."
        )
    if by and sheets[0].require(by)[0] in sheets[0].require(roles.labels):
        raise InputError(f"--by and --label both name {roles.by!r}.")
    if _SPLIT in (normalize_text(name).casefold() for name in (*roles.labels, *by)):
        raise InputError(f"A column {_SPLIT!r} marks rows for training and testing: rename it.")
    own_split = None if _SPLIT in (normalize_text(name).casefold() for name in ignore) else _SPLIT
    schema = tables.fit_schema(
        sheets,
        roles.labels,
        ignore=[*by, *ignore],
        categorical=roles.categorical or (),
        numeric=roles.numeric or (),
        missing=roles.placeholders,
        positive=roles.positive,
        kind=roles.kind,
        split=own_split,
    )
    x = np.concatenate([tables.encode_inputs(sheet, schema) for sheet in sheets])
    y = np.concatenate([tables.encode_labels(sheet, schema) for sheet in sheets])
    if (y == y[0]).all():
        raise sheets[0].error(f"Every row has the same {listed(roles.labels)}: nothing to learn.")
    if len(classes := schema.classes) == 2 and not (roles.positive or evident_positive(classes)):
        role = "the positive class, which sensitivity describes"
        raise sheets[0].error(unsure_of_positive(schema.labels[0].name, classes, role))
    rng, data = np.random.default_rng(options.seed), Dataset(x, y, schema.classes, schema)
    names, owner = _sites(sheets, roles.by, data, options, rng)
    ranks = np.unique(strata(data), return_inverse=True)[1]
    keys = owner * (ranks.max() + 1) + ranks
    tested, start = np.zeros(len(y), bool), 0
    for sheet in sheets:
        rows = slice(start, start := start + len(sheet))
        marks = tables.tested_rows(sheet, own_split)
        tested[rows] = (
            stratified_mask(keys[rows], options.test_share, rng) if marks is None else marks
        )
    clean = _clean(data, keys, ~tested, options, rng)
    trained = np.bincount(owner[~tested & ~clean], minlength=len(names))
    if trained.min() < _MIN_ROWS:
        raise InputError(
            f"The site {names[trained.argmin()]!r}, one of {len(names)}, has too few rows to train "
            f"on ({trained.min()}): it needs {_MIN_ROWS}. Join it to another, or remove it."
        )
    parts = [tables.normalized_columns(sheet, schema) for sheet in sheets]
    cells = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    schema = replace(schema, split=_SPLIT)
    return TableSplit(schema, cells, _client_ids(names), owner, tested, clean)


def _sites(
    sheets: Sequence[tables.Spreadsheet],
    by: str | None,
    data: Dataset,
    options: SplitOptions,
    rng: np.random.Generator,
) -> tuple[list[str], Array]:
    """The sites' names, and each row's site: by a column, by its file, or else by chance."""
    if by:
        spellings = commonest_spellings(count_texts(sheets, by))
        written = np.concatenate([_site_names(sheet, by, spellings) for sheet in sheets])
        names, owner = np.unique(written, return_inverse=True)
        return names.tolist(), owner
    if len(sheets) > 1:
        paths = [sheet.path for sheet in sheets]
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("The same table is given twice.")
        stems = [path.stem.removeprefix("site-") for path in paths]
        if len(set(stems)) < len(stems):
            stems = [f"{path.resolve().parent.name}-{path.stem}" for path in paths]
        return stems, np.repeat(np.arange(len(sheets)), [len(sheet) for sheet in sheets])
    keys = strata(data)
    groups = keys if data.classes else np.digitize(keys, np.quantile(keys, (0.25, 0.5, 0.75)))
    owner = np.empty(len(data), np.int64)
    for number, rows in enumerate(splits.dirichlet(groups, options.sites, options.alpha, rng)):
        owner[rows] = number
    return [f"{n:0{len(str(options.sites))}}" for n in range(1, options.sites + 1)], owner


def _site_names(sheet: tables.Spreadsheet, by: str, spellings: dict[str, str]) -> Array:
    texts, rows = read_texts(sheet, by)
    names = np.array([spellings[text] for text in texts], dtype=object)[rows]
    if (empty := np.flatnonzero(names == "")).size:
        raise sheet.cell_error(by, empty[0], ": every row needs its site.")
    return np.asarray(names)


def _client_ids(names: Sequence[str]) -> dict[str, str]:
    """For each name an id that is safe in a path and a shell, also where case does not count."""
    ids: dict[str, str] = {}
    for name in names:
        site = stem = re.sub(r"\W+", "-", name)[:40].strip("-") or "site"
        taken, number = {each.casefold() for each in ids}, 1
        while site.casefold() in taken:
            site = f"{stem}-{(number := number + 1)}"
        ids[site] = name
    return ids


def _clean(
    data: Dataset, keys: Array, pool: Array, options: SplitOptions, rng: np.random.Generator
) -> Array:
    """Training rows from every site in proportion, with enough of each class."""
    clean = np.zeros(len(data), bool)
    if options.clean_per_class is None:
        share = min(_CLEAN_SHARE, CLEAN_SAMPLES / max(pool.sum(), 1))
        clean[pool] = stratified_mask(keys[pool], share, rng)
    elif not data.classes:
        raise InputError("--clean-per-class needs a label of classes.")
    wanted = options.clean_per_class or MIN_CLEAN_PER_CLASS
    for number, name in enumerate(data.classes):
        members = pool & (data.y == number)
        if members.sum() <= wanted:
            raise InputError(
                f"The class {name!r} has too few training rows ({members.sum()}): the clean set "
                f"takes {wanted} of each class, and the sites need more. If the label is a "
                "quantity, pass --loss mse."
            )
        lacking = max(0, wanted - (members & clean).sum())
        clean[rng.choice(np.flatnonzero(members & ~clean), lacking, replace=False)] = True
    if clean.sum() < MIN_CLEAN_PER_CLASS:
        raise InputError(f"{pool.sum()} training rows are too few for a clean set and the sites.")
    return clean
