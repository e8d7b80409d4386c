"""Warnings about data that loads well and would still train badly."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.data import Dataset, TableSchema, is_table, load_dataset
from fedwarden.data.site_encoding import encoding_of
from fedwarden.errors import FedwardenError
from fedwarden_cli.checks.distribution_shift import column_differences, label_agreement, moved_codes
from fedwarden_cli.checks.report import CheckReport

if TYPE_CHECKING:
    from fedwarden_detector.settings import FederationSettings
    from fedwarden_worker.settings import WorkerSettings

_MAX_SCALE_RATIO = 100
"""The ratio between two inputs' sizes from which one learning rate cannot suit both."""


def check_tables(
    federation: "FederationSettings | None",
    worker: "WorkerSettings | None",
    paths: Sequence[Path],
    report: CheckReport,
) -> None:
    """What does not load is passed over, since the other checks report it."""
    clean = _load(federation.clean_set, federation.schema_file) if federation else None
    loaded = {path: _load(path, worker.schema_file) for path in paths} if worker else {}
    sites = {path: data for path, data in loaded.items() if data is not None}
    if clean is not None:
        _check_scales(clean, "the clean set", "clean set", report)
    elif sites:
        path, data = next(iter(sites.items()))
        _check_scales(data, str(path), "site", report)
    if not (schema := next((data.schema for data in sites.values() if data.schema), None)):
        return
    if clean is not None and clean.schema and encoding_of(clean.schema) != encoding_of(schema):
        message = "Its schema differs from the detector's: give both the same file."
        report.add("problem", "worker", message)
        return
    # A clean set that was drawn from all sites shares their faults, so peers are asked as well.
    trusted = clean if clean is not None and clean.schema else None
    differing = {path: _check_columns(path, sites, trusted, schema, report) for path in sites}
    # Within one site a quantity may well run against the trend. A wrong sign shifts its median.
    if schema.kind != "numbers":
        _check_labels(sites, trusted, schema, differing, report)


def _load(path: Path | None, schema: Path | None) -> Dataset | None:
    """A table, or another file with one row of numbers and one target a sample."""
    with suppress(FedwardenError):
        if path and is_table(path):
            data = load_dataset(path, schema=schema)
            return data if data.held_out is None else _pooled([data, data.held_out])
        if path and path.is_file():
            data = load_dataset(path, as_classes=False)
            return data if data.x.ndim == 2 and data.x.dtype.kind == "f" else None
    return None


def _pooled(parts: Sequence[Dataset]) -> Dataset:
    x, y = np.concatenate([each.x for each in parts]), np.concatenate([each.y for each in parts])
    return Dataset(x, y, parts[0].classes, parts[0].schema)


def _others(sites: Mapping[Path, Dataset], path: Path) -> Dataset:
    return _pooled([data for each, data in sites.items() if each != path])


def _some(clauses: Sequence[str]) -> str:
    return "; ".join(clauses[:3]) + f"; and {len(clauses) - 3} more" * (len(clauses) > 3)


def _check_scales(data: Dataset, what: str, part: str, report: CheckReport) -> None:
    x = data.x.astype(np.float64)
    varied = np.flatnonzero(np.ptp(x, axis=0) > 0)
    if not varied.size:
        return
    # The largest input is judged by its usual size, and the smallest by its greatest.
    usual, greatest = np.sqrt((x[:, varied] ** 2).mean(0)), np.abs(x[:, varied]).max(0)
    if usual.max() > _MAX_SCALE_RATIO * greatest.min():
        large, small = (
            repr(data.schema.features[at]) if data.schema else f"input {at}"
            for at in (varied[usual.argmax()], varied[greatest.argmin()])
        )
        remedy = (
            "Give each a centre and a scale in the schema."
            if data.schema
            else "Standardise them alike at every site, or use a table and its schema."
        )
        message = (
            f"The inputs of {what} are on wildly different scales: {large} is about "
            f"{usual.max():.3g}, and {small} at most {greatest.min():.3g}. {remedy}"
        )
        report.add("warning", part, message)


def _check_columns(
    path: Path,
    sites: Mapping[Path, Dataset],
    clean: Dataset | None,
    schema: TableSchema,
    report: CheckReport,
) -> set[str]:
    """Warn of the columns in which one site differs, and return them."""
    references = {"the clean set": clean} if clean is not None else {}
    if len(sites) > 2:
        references["the other sites"] = _others(sites, path)
    differing: set[str] = set()
    for what, other in references.items():
        found = column_differences(sites[path], other, schema)
        if clauses := [clause for name, clause in found.items() if name not in differing]:
            message = (
                f"{path} differs from {what}: {_some(clauses)}. Compare their codes and units."
            )
            report.add("warning", "site", message)
        differing |= found.keys()
    return differing


def _check_labels(
    sites: Mapping[Path, Dataset],
    clean: Dataset | None,
    schema: TableSchema,
    differing: Mapping[Path, set[str]],
    report: CheckReport,
) -> None:
    opposed: dict[Path, list[float]] = {path: [] for path in sites}
    for a, b in combinations(sites, 2):
        if (
            agreement := label_agreement(sites[a], sites[b], schema, differing[a] | differing[b])
        ) < 0:
            opposed[a].append(agreement)
            opposed[b].append(agreement)
    for path, data in sites.items():
        agreement = 0 if clean is None else label_agreement(data, clean, schema, differing[path])
        if clean is not None and agreement < 0:
            whom, other = "the clean set", clean
        elif 2 * len(opposed[path]) > len(sites) - 1 and (len(sites) > 2 or agreement == 0):
            whom = f"{len(opposed[path])} of the {len(sites) - 1} other sites"
            agreement, other = float(np.mean(opposed[path])), _others(sites, path)
        else:
            continue
        message = (
            f"{path} disagrees with {whom}: the same inputs go with the opposite "
            f"{schema.labels[0].name!r} (a correlation of {agreement:.2f}). Is its label inverted?"
        )
        moved = moved_codes(data, other, schema)
        if clauses := [clause for name, clause in moved.items() if name not in differing[path]]:
            message += f" If so, other codes may be swapped too: {_some(clauses)}."
        report.add("warning", "site", message)
