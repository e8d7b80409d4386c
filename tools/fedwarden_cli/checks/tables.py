"""Warnings about data that loads well and would still train badly."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.data import Dataset, TableSchema, is_table, load_dataset
from fedwarden.data.site_encoding import encoding_of
from fedwarden.data.statistics.disclosure import summarize
from fedwarden.data.statistics.findings import compare_sites
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import TableSummary
from fedwarden.errors import FedwardenError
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
    summaries = {str(path): _summary(path, schema) for path in sites}
    trusted = federation.clean_set if federation and clean is not None and clean.schema else None
    reference = _summary(trusted, schema) if trusted else None
    for name, findings in compare_sites(summaries, reference).items():
        for finding in findings:
            report.add("warning", "site", f"{name} {finding.message}")


def _summary(path: Path, schema: TableSchema) -> TableSummary:
    """Exact, since it stays on this machine."""
    from fedwarden.data import tables

    plan = TablePlan.of(schema)
    names, seconds = [*plan.labels, *plan.inputs], schema.durations_in_seconds
    return summarize(tables.read_typed([tables.read_table(path, names, in_seconds=seconds)], plan))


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
