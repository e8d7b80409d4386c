"""Write docs/reference/cli.md from the commands' own help."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import typer.main

from fedwarden_cli.__main__ import COMMANDS

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/cli.md"
INTRODUCTION = """\
# Command reference

This page lists every `fedwarden` command with its options. It is generated from the commands' own
help, which `fedwarden COMMAND --help` also prints. An option overrides the same setting in the
[settings file and the environment](configuration.md).

| Exit code | Meaning |
|---|---|
| 0 | The command succeeded. |
| 1 | It failed, and one line on standard error says why; or `check` found a problem. |
| 2 | It was called wrongly, such as with an unknown option. |
| 3 | It ran, but its answer [needs attention](../how-to/operating.md#use-in-scripts). |
| 130 | It was interrupted. |

The column "Extra" names the [pip extra](../how-to/install.md#choose-an-extra) that a command needs.

| Command | Extra | What it does |
|---|---|---|
"""


def reference() -> str:
    rows, sections = [], []
    for name, entry in COMMANDS.items():
        rows.append(f"| [`{name}`](#{name}) | `{entry.extra}` | {entry.summary} |\n")
        app = importlib.import_module(f"fedwarden_cli.{entry.module}").app
        sections += describe(name, typer.main.get_command(app), "##")
    return INTRODUCTION + "".join(rows) + "".join(f"\n{block}\n" for block in sections)


def describe(name: str, command: Any, heading: str) -> Iterator[str]:
    yield f"{heading} {name}"
    yield inspect.cleandoc(command.help or "")
    subcommands = getattr(command, "commands", {})
    shown = [each for each in command.params if not each.hidden and "_completion" not in each.name]
    if shown or not subcommands:
        arguments = [form(each) for each in shown if each.param_type_name == "argument"]
        yield f"```\n{' '.join(['fedwarden', name, '[OPTIONS]', *arguments])}\n```"
        cells = ([f"`{form(each)}`", meaning(command, each), default(each)] for each in shown)
        rows = ["| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in cells]
        yield "\n".join(["| Argument or option | Meaning | Default |", "|---|---|---|", *rows])
    for subname, subcommand in subcommands.items():
        yield from describe(f"{name} {subname}", subcommand, f"{heading}#")


def form(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs < 0)
        return name if parameter.required else f"[{name}]"
    names = ", ".join(parameter.opts + parameter.secondary_opts)
    if parameter.is_flag:
        return names
    kind = parameter.type.name.split()[0].upper().replace("FLOAT", "NUMBER")
    return f"{names} {parameter.metavar or kind}"


def meaning(command: Any, parameter: Any) -> str:
    # From the annotation, since some releases of Click drop the help of Typer's arguments.
    hint = get_type_hints(inspect.unwrap(command.callback), include_extras=True)[parameter.name]
    text: str = hint.__metadata__[0].help or ""
    if choices := getattr(parameter.type, "choices", None):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if parameter.envvar:
        text += f" Also `{parameter.envvar}`."
    return text


def default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    unset = parameter.default is None or parameter.default is False or parameter.default == ""
    return "" if unset else f"`{parameter.default}`"
