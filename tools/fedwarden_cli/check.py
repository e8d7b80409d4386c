"""`fedwarden check`: load all that the settings name, and report every problem at once."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated
from warnings import catch_warnings

import typer

from fedwarden.errors import DataWarning, InputError
from fedwarden_cli.checks import inspect_project
from fedwarden_cli.options import DEFAULT_CONFIG, Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_operator.story import count

app = typer.Typer()


@app.command()
def check(
    data: Annotated[
        list[Path] | None, typer.Argument(help="Sites' data to check in place of the worker's.")
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Load the model, the data and the screen, and start nothing. Exits with 1 on any problem."""
    if config is None:
        raise InputError(
            f"There is no {DEFAULT_CONFIG} here: name the settings with --config, "
            "or make a project with `fedwarden init DIR`."
        )
    with catch_warnings(action="ignore", category=DataWarning):  # Each becomes one finding.
        findings = inspect_project(config, data or [])
    problems = sum(finding.level == "problem" for finding in findings)
    if as_json:
        print_json({"problems": problems, "findings": list(map(asdict, findings))})
    else:
        print_table((each.level, each.part, each.message) for each in findings)
        say(f"Found {count(problems, 'problem')}." if problems else "Found no problem.")
    if problems:
        raise typer.Exit(1)
