"""`fedwarden cohorts`: the sites of a study side by side, from their counts and sums."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings
from fedwarden.data.statistics.findings import Cohort
from fedwarden.data.statistics.summary import ColumnSummary, TableSummary
from fedwarden.data.texts import commonest_spellings, folded, sorted_categories
from fedwarden.errors import InputError, needs_extra
from fedwarden_cli.operator_common import NEEDS_ATTENTION
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say

app = typer.Typer()

_WITHHELD = "-"
_MAX_CATEGORIES = 12


@app.command()
def cohorts(
    config: Config = None,
    state_dir: Annotated[Path | None, typer.Option(help="The aggregator's state folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a study's sites side by side, and how any differs. Exit with 3 if one does."""
    with needs_extra("aggregator"):
        from fedwarden_aggregator.cohort_store import read_cohorts, sentences
        from fedwarden_aggregator.settings import AggregatorSettings

    settings = load_settings(AggregatorSettings, "aggregator", config, state_dir=state_dir)
    if not (found := read_cohorts(settings.state_dir)) and settings.study is None:
        raise InputError(
            "These settings have no [aggregator.study], so no site sends statistics. To compare "
            "tables that are on this machine, run `fedwarden check FILE...`."
        )
    findings = sentences(found)
    if as_json:
        print_json({"cohorts": list(map(asdict, found))})
    else:
        _print(found, findings)
    if findings:
        raise typer.Exit(NEEDS_ATTENTION)


def _print(found: Sequence[Cohort], findings: Sequence[str]) -> None:
    if summaries := {each.site: each.summary for each in found if each.summary}:
        rows = _rows(list(summaries.values()))
        print_table(rows, ("", *summaries), right=range(1, len(summaries) + 1))
        say(
            f"Numbers are mean (SD). {_WITHHELD} means none, or withheld under the site's min_rows."
        )
        say()
    for finding in findings:
        say(finding)
    if not findings:
        say("No site differs from the others." if found else "No site has sent statistics yet.")


def _rows(tables: Sequence[TableSummary]) -> Iterator[list[str]]:
    yield ["Rows", *(str(each.rows) for each in tables)]
    for name in dict.fromkeys(c.name for each in tables for c in (*each.labels, *each.inputs)):
        columns = [each.columns.get(name, ColumnSummary(name, True)) for each in tables]
        if any(each.moments and not each.codes for each in columns) or (
            all(each.numeric for each in columns) and len(_codes(columns)) > _MAX_CATEGORIES
        ):
            yield [name, *map(_mean, columns)]
        else:
            codes = _codes(columns)
            for code in codes[:_MAX_CATEGORIES]:
                counts = [
                    sum(c.rows or 0 for c in each.codes if folded(c.value) == folded(code))
                    for each in columns
                ]
                yield [f"{name} = {code}", *map(_share, counts, tables)]
            if more := len(codes[_MAX_CATEGORIES:]):
                yield [f"{name}: {more} more, in --json", *[""] * len(tables)]
        if any(each.gaps for each in columns):
            yield [f"{name} is missing", *map(_share, (each.gaps for each in columns), tables)]


def _codes(columns: Sequence[ColumnSummary]) -> tuple[str, ...]:
    spellings = commonest_spellings({code.value: 1 for each in columns for code in each.codes})
    return sorted_categories(spellings.values())


def _mean(column: ColumnSummary) -> str:
    found = column.moments
    return f"{found.mean:.4g} ({found.deviation:.3g})" if found else _WITHHELD


def _share(count: int, table: TableSummary) -> str:
    return f"{count} ({count / table.rows:.0%})" if count else _WITHHELD
