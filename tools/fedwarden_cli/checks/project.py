"""The sections of the settings, each by itself and against the others."""

import os
import pkgutil
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedwarden.config.settings import Section, load_settings, read_tables, stray_variables
from fedwarden.data.labels import numbered
from fedwarden.errors import needs_extra
from fedwarden_cli.checks.connections import check_connections
from fedwarden_cli.checks.loading import (
    LoadedFederation,
    check_federation,
    check_start,
    check_study_site,
    check_worker,
)
from fedwarden_cli.checks.privacy import check_budget
from fedwarden_cli.checks.quorum import check_quorum
from fedwarden_cli.checks.report import CheckReport
from fedwarden_cli.checks.tables import check_tables

_SECTIONS = {
    "aggregator": ("fedwarden_aggregator.settings:AggregatorSettings", "aggregator"),
    "detector": ("fedwarden_detector.settings:DetectorSettings", "detector"),
    "reputation": ("fedwarden_reputation.settings:ReputationSettings", "reputation"),
    "worker": ("fedwarden_worker.settings:WorkerSettings", "worker"),
    "operator": ("fedwarden_cli.operator_common:OperatorSettings", "cli"),
    "log": ("fedwarden_cli.logs:LogSettings", "cli"),
    "webhook": ("fedwarden_serving.webhook_endpoint:WebhookSettings", "serving"),
}


def inspect_project(config: Path, sites: Sequence[Path]) -> CheckReport:
    report, tables = CheckReport(), read_tables(config)
    sections: dict[str, Any] = {}
    for name in _SECTIONS:
        prefix = f"FEDWARDEN_{name.upper()}"
        if name in tables or any(each.upper().startswith(prefix) for each in os.environ):
            flags = {"data": sites[0]} if sites and name == "worker" else {}
            if (section := _read(name, config, tables.get(name, {}), flags, report)) is not None:
                sections[name] = section
    if not report:
        listed = ", ".join(f"[{name}]" for name in sections) or "no section"
        report.add("ok" if sections else "warning", "settings", f"{config}: {listed}")
    for variable in stray_variables():
        report.add("warning", "settings", f"{variable} names no section, and has no effect.")
    check_connections(sections, report)

    federations = dict(sections["detector"].federations) if "detector" in sections else {}
    aggregator, worker = sections.get("aggregator"), sections.get("worker")
    joined = aggregator.federation if aggregator else "default"
    loaded = {}
    for name, each in federations.items():
        prefix = f"{name}: " * (len(federations) > 1)
        if each.study and not (each.schema_file and each.schema_file.exists()):
            each = federations[name] = each.before_schema()
            report.add("ok", f"{prefix}model", "It will follow from the sites' statistics.")
        scale = worker.pixel_range if worker and name == joined else None
        loaded[name] = check_federation(name, each, prefix, scale, report)
    for name in ("aggregator", "operator"):
        if loaded and name in sections and sections[name].federation not in loaded:
            message = (
                f"Its federation {sections[name].federation!r} is not among the detector's: "
                f"set {name}.federation to one of {list(loaded)}."
            )
            report.add("problem", name, message)
    if operator := sections.get("operator"):
        federation = loaded.get(operator.federation, LoadedFederation())
        _check_classes(operator.classes, federation.classes, report)
    trained = loaded.get(joined, LoadedFederation())
    if aggregator:
        check_start(aggregator, trained, report)
        if not aggregator.study:  # It waits for all the sites that are invited.
            check_quorum(aggregator, federations.get(joined), len(sites), report)
    paths = sites or ([worker.data] if worker else [])
    if worker and worker.model is None:
        check_study_site(worker, paths, trained, report)
    elif worker:
        check_worker(worker, paths, trained, report)
    elif sites:
        report.add("problem", "worker", "Checking a site's data needs a valid [worker] section.")
    if worker:
        check_budget(worker, aggregator, report, screened=trained.screen is not None)
    check_tables(
        federations.get(joined), worker if worker and worker.model else None, paths, report
    )
    return report


def _check_classes(
    named: tuple[str, ...] | None, classes: tuple[str, ...] | None, report: CheckReport
) -> None:
    if not named or not classes or named == classes:
        return
    # A federation that only numbers its classes leaves their names to the operator.
    if len(named) != len(classes) or not numbered(classes):
        message = (
            f"It names the classes {list(named[:10])}, and the federation "
            f"{list(classes[:10])}: set operator.classes to that list, or leave it out."
        )
        report.add("problem", "operator", message)


def _read(
    name: str, config: Path, table: dict[str, Any], flags: dict[str, Any], report: CheckReport
) -> Section | None:
    reference, extra = _SECTIONS[name]
    model = None
    with report.catching_errors("settings"):
        with needs_extra(extra):
            model = pkgutil.resolve_name(reference)
        section: Section = load_settings(model, name, config, **flags)
        return section
    return model and _without_invalid_keys(model, table | flags, config.parent)


def _without_invalid_keys(
    model: type[Section], table: dict[str, Any], folder: Path
) -> Section | None:
    """The section less its faulty keys, so that what the others name is still checked."""
    while True:
        try:
            return model.model_validate(table, context=folder)
        except ValidationError as error:
            *parents, key = error.errors()[0]["loc"] or ("",)
        try:
            del reduce(lambda inner, step: inner[str(step)], parents, table)[str(key)]
        except (KeyError, TypeError):
            return None
