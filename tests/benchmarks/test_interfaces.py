"""The row `interfaces` accounts for every command."""

import importlib

import typer.main
from benchmarks.__main__ import ROWS
from benchmarks.interfaces.commands import LONG_RUNNING, TIMED

from fedwarden_cli.__main__ import COMMANDS


def runnable(name, command):
    subcommands = getattr(command, "commands", {})
    if not subcommands or command.invoke_without_command:
        yield name
    for word, subcommand in subcommands.items():
        yield from runnable(f"{name} {word}", subcommand)


def test_every_command_is_timed_or_named_as_long_running():
    names = []
    for name, entry in COMMANDS.items():
        app = importlib.import_module(f"fedwarden_cli.{entry.module}").app
        names += runnable(name, typer.main.get_command(app))
    assert sorted([*TIMED, *LONG_RUNNING]) == sorted(names), "See benchmarks/interfaces/commands.py"


def test_a_long_running_command_names_a_row_that_exists():
    assert set(LONG_RUNNING.values()) <= ROWS.keys()
