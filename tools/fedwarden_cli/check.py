"""`fedwarden check`: load all that the settings name, and report every problem at once."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated
from warnings import catch_warnings

import typer

from fedwarden.errors import DataWarning, InputError
from fedwarden_cli.checks.project import inspect_project
from fedwarden_cli.options import DEFAULT_CONFIG, Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_operator.formatting import count

app = typer.Typer()


@app.command()
def check(
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="The sites' data files to check. By default, worker.data."),
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Load the settings, model, data and screen, and report every problem. Exit with 1 if any."""
    if config is None:
        raise InputError(
            f"There is no {DEFAULT_CONFIG} here: name the settings with --config, "
            "or make a project with `fedwarden init DIR`."
        )
    with catch_warnings(action="ignore", category=DataWarning):  # The report lists them.
        report = inspect_project(config, data or [])
    problems = report.problems
    if as_json:
        print_json({"problems": problems, "findings": list(map(asdict, report))})
    else:
        print_table((each.level, each.part, each.message) for each in report)
        say(f"Found {count(problems, 'problem')}." if problems else "Found no problem.")
    if problems:
        raise typer.Exit(1)
