"""Tables as the files of a federation: a schema, a clean set, a test set and each site's rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedwarden.data import CategoryColumn, Dataset, TableSchema, tables, write_schema
from fedwarden.data.holdout import strata, stratified_mask
from fedwarden.data.statistics.disclosure import summarize
from fedwarden.data.statistics.findings import Finding, compare_sites
from fedwarden.data.statistics.fitting import require_settled_classes
from fedwarden.data.statistics.plan import MIN_ROWS, SPLIT, TablePlan
from fedwarden.data.tables.categories import by_text, count_texts
from fedwarden.data.tables.cells import read_texts
from fedwarden.data.texts import commonest_spellings, listed, normalize_text
from fedwarden.errors import InputError
from fedwarden.files import write_atomically
from fedwarden.tensors import Array
from fedwarden_cli.partitioning import CLEAN_SAMPLES, MIN_CLEAN_PER_CLASS, SCHEMA, SplitOptions
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import print_table, say
from fedwarden_lab import splits

_CLEAN_SHARE = 0.2
_MIN_ROWS = 2
_Findings = Mapping[str, tuple[Finding, ...]]


class _TooFewAgreeError(InputError):
    """The table has enough rows for a clean set, but the sites that may feed it have not."""


@dataclass(frozen=True, eq=False)
class TableSplit:
    """All rows, each with its site and its use. `sites` maps a client id to the site's name."""

    schema: TableSchema
    cells: dict[str, Array]
    sites: dict[str, str]
    owner: Array
    tested: Array
    clean: Array
    findings: _Findings

    def write(self, out: Path) -> None:
        write_schema(self.schema, out / SCHEMA)
        marked = self.cells | {SPLIT: np.where(self.tested, "test", "train")}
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
        for name, findings in self.findings.items():
            for each in findings:
                say(f"{name!r} {each.message}")
        if not self.clean.any():
            say("There is no clean set: too few rows are of sites that agree with the rest.")
        elif any(each.code != "empty_column" for found in self.findings.values() for each in found):
            say("A site that disagrees with the rest gives no rows to the clean set.")
        if rare := [
            c.name for c in schema.inputs if isinstance(c, CategoryColumn) and not c.complete
        ]:
            say(f"Categories of {listed(rare)} with fewer than {MIN_ROWS} rows count as missing.")


def plan_table_split(
    paths: Sequence[Path], roles: ColumnRoles, options: SplitOptions
) -> TableSplit:
    """Read and check everything, and write nothing."""
    sheets = [tables.read_table(path, [*(roles.labels or ()), roles.by or ""]) for path in paths]
    ignored = (normalize_text(name).casefold() for name in roles.ignore or ())
    own_split = None if SPLIT in ignored else SPLIT
    schema = tables.fit_schema(
        sheets,
        roles.labels_of(sheets[0]),
        positive=roles.positive,
        kind=roles.kind,
        split=own_split,
        min_rows=MIN_ROWS,
        **roles.hints,
    )
    x = np.concatenate([tables.encode_inputs(sheet, schema) for sheet in sheets])
    y = np.concatenate([tables.encode_labels(sheet, schema) for sheet in sheets])
    if (y == y[0]).all():
        labels = listed([each.name for each in schema.labels])
        raise sheets[0].error(f"Every row has the same {labels}: nothing to learn.")
    try:
        require_settled_classes(
            schema, plan := replace(TablePlan.of(schema), positive=roles.positive)
        )
    except InputError as error:
        raise sheets[0].error(str(error)) from error
    for number, name in enumerate(schema.classes):
        if (count := (y == number).sum()) < MIN_ROWS:
            raise sheets[0].error(
                f"The class {name!r} has too few rows ({count}): it needs {MIN_ROWS} to be in the "
                "schema, which every site gets. Remove those rows, or join the class to another. "
                "If the label is a quantity, pass --loss mse."
            )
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
    findings: dict[str, tuple[Finding, ...]] = {}
    if roles.by or len(sheets) > 1:  # Sites that were dealt by chance differ only by chance.
        typed = tables.read_typed(sheets, plan)
        sites = {name: summarize(typed.take(owner == at)) for at, name in enumerate(names)}
        findings = compare_sites(sites)
    feeding = np.isin(owner, _clean_set_sources(names, roles.trusted, findings))
    try:
        clean = _clean(data, keys, ~tested, feeding, options, rng)
    except _TooFewAgreeError:
        if roles.trusted:
            raise
        clean = np.zeros(len(y), bool)
    trained = np.bincount(owner[~tested & ~clean], minlength=len(names))
    if trained.min() < _MIN_ROWS:
        raise InputError(
            f"The site {names[trained.argmin()]!r}, one of {len(names)}, has too few rows to train "
            f"on ({trained.min()}): it needs {_MIN_ROWS}. Join it to another, or remove it."
        )
    parts = [tables.normalized_columns(sheet, schema) for sheet in sheets]
    cells = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    schema = replace(schema, split=SPLIT)
    return TableSplit(schema, cells, _client_ids(names), owner, tested, clean, findings)


def _clean_set_sources(
    names: Sequence[str], trusted: Sequence[str] | None, findings: _Findings
) -> list[int]:
    """The sites that may feed the clean set. One that disagrees with the rest never does."""
    disagreeing = {
        name: each.message
        for name in findings
        for each in findings[name]
        if each.code != "empty_column"
    }
    if not trusted:
        return [at for at, name in enumerate(names) if name not in disagreeing]
    known = _client_ids(names) | {name: name for name in names}
    for given in trusted:
        if given not in known:
            raise InputError(f"--trusted names {given!r}, and the sites are {listed(names)}.")
        if (name := known[given]) in disagreeing:
            raise InputError(f"{name!r} cannot feed the clean set: it {disagreeing[name]}")
    return [names.index(known[given]) for given in trusted]


def _sites(
    sheets: Sequence[tables.Spreadsheet],
    by: str | None,
    data: Dataset,
    options: SplitOptions,
    rng: np.random.Generator,
) -> tuple[list[str], Array]:
    """The sites' names, and each row's site: by a column, by its file, or else by chance."""
    if by:
        spellings = commonest_spellings(by_text(*count_texts(sheets, by)))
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
    data: Dataset,
    keys: Array,
    trained: Array,
    feeding: Array,
    options: SplitOptions,
    rng: np.random.Generator,
) -> Array:
    """Training rows from every feeding site in proportion, with enough of each class."""
    clean, pool = np.zeros(len(data), bool), trained & feeding
    if options.clean_per_class is None:
        share = min(_CLEAN_SHARE, CLEAN_SAMPLES / max(pool.sum(), 1))
        clean[pool] = stratified_mask(keys[pool], share, rng)
    elif not data.classes:
        raise InputError("--clean-per-class needs a label of classes.")
    wanted = options.clean_per_class or MIN_CLEAN_PER_CLASS
    for number, name in enumerate(data.classes):
        if (count := (trained & (data.y == number)).sum()) <= wanted:
            raise InputError(
                f"The class {name!r} has too few training rows ({count}): the clean set "
                f"takes {wanted} of each class, and the sites need more. If the label is a "
                "quantity, pass --loss mse."
            )
    for number, name in enumerate(data.classes):
        if (members := pool & (data.y == number)).sum() < wanted:
            raise _TooFewAgreeError(
                f"The clean set takes {wanted} rows of the class {name!r}, and the trusted sites "
                f"have {members.sum()}."
            )
        lacking = max(0, wanted - (members & clean).sum())
        clean[rng.choice(np.flatnonzero(members & ~clean), lacking, replace=False)] = True
    if clean.sum() < MIN_CLEAN_PER_CLASS:
        kind = InputError if feeding.all() else _TooFewAgreeError
        raise kind(f"{pool.sum()} training rows are too few for a clean set and the sites.")
    return clean
