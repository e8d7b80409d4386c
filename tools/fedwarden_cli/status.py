"""`fedwarden status`."""

from dataclasses import asdict
from typing import Any

import typer

from fedwarden.data import positive_class
from fedwarden_cli.federation_reader import Aggregator, open_reader
from fedwarden_cli.operator_common import NEEDS_ATTENTION, StoreOptions
from fedwarden_cli.operator_errors import nothing_recorded
from fedwarden_cli.options import App
from fedwarden_cli.site_tables import print_sites
from fedwarden_cli.terminal import AsJson, print_json, print_table
from fedwarden_operator import Overview
from fedwarden_operator.backdoors import BackdoorLog, confirmed_triggers, not_searched
from fedwarden_operator.metrics import site_tables
from fedwarden_operator.overview import RECENT_ENTRIES, history
from fedwarden_operator.privacy import privacy_table
from fedwarden_operator.repairs import tally_of
from fedwarden_operator.silent_workers import silent_lines
from fedwarden_operator.summary import repairs, standings, summary, warnings

app = App()


@app.command()
def status(as_json: AsJson = False, aggregator: Aggregator = None, *, source: StoreOptions) -> None:
    """Show a federation's progress, metrics and problems. Exit with 3 if it is stalled."""
    with open_reader(source, aggregator, fail_fast=True) as reader:
        overview = reader.read(rounds=1, allow_partial=True)
        classes, record = reader.classes, overview.snapshot.federation
        end = record.revision if confirmed_triggers(record) else 0
        recent = history(reader.store, reader.federation, max(0, end - RECENT_ENTRIES), end)
        backdoors = BackdoorLog(recent).found(record)
    unsearched = not_searched(overview)
    findings = list(overview.progress.findings) if overview.progress else []
    # What the statistics round found can still be mended until a round has finished.
    started = bool(overview.progress and overview.progress.finished_rounds)
    problems = [*overview.problems, *([] if started else findings)]
    if source.federation and not (overview.client_ids or overview.progress or overview.problems):
        raise nothing_recorded(source.federation)
    if as_json:
        told = {"not_searched": unsearched or None, "found": list(map(asdict, backdoors))}
        more = {"problems": problems, "backdoors": told, "positive_class": positive_class(classes)}
        print_json(_json(overview) | more)
    else:
        rows = [("Federation", overview.federation), *summary(overview, classes).items()]
        if overview.progress:
            rows += silent_lines(overview.progress).items()
        if overview.latest is None and not overview.problems:
            rows.append(("Last review", "None yet under this federation's name"))
        if repaired := repairs(overview, classes):
            rows.append(("Repairs", repaired))
        rows += [("Backdoors", unsearched)] * bool(unsearched)
        rows += [("Backdoor", one.text) for one in backdoors]
        rows += [("Warning", text) for text in [*warnings(overview), *findings * started]]
        print_table(rows + [("Problem", text) for text in problems])
        for table in site_tables(overview.progress, classes) if overview.progress else ():
            print_sites(table)
        if overview.progress and overview.progress.privacy:
            print_sites(privacy_table(overview.progress.privacy))
    if problems or _stalled(overview):
        raise typer.Exit(NEEDS_ATTENTION)


def _stalled(overview: Overview) -> bool:
    if overview.latest is None or not overview.latest[1].enforced:
        return False
    return not any(verdict.accepted for verdict in overview.latest[1].verdicts.values())


def _json(overview: Overview) -> dict[str, Any]:
    review = None
    if overview.latest:
        time, ruling = overview.latest
        review = {
            "round": overview.numbering.number(ruling.round),
            "review": ruling.round,
            "time": time,
            "policy": ruling.policy,
            "mode": ruling.mode,
            "enforced": ruling.enforced,
            "updates": len(ruling.verdicts),
            "accepted": sum(verdict.accepted for verdict in ruling.verdicts.values()),
            "repaired": tally_of(ruling).repaired,
            "warnings": [asdict(reason) for reason in ruling.warnings],
        }
    return {
        "federation": overview.federation,
        "clients": standings(overview),
        "last_review": review,
        "aggregator": overview.progress and asdict(overview.progress),
    }
