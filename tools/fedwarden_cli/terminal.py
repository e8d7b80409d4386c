"""Tables, sentences and JSON, in which a client's id or a reason stays text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

JSON_VERSION = 1
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_STYLES = {"probation": "yellow", "excluded": "red", "banned": "bold red"}
_STYLES |= {"ok": "green", "warning": "yellow", "problem": "bold red"}


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(text: str = "", indent: int = 0) -> None:
    """Print a paragraph. Only a terminal gets it wrapped."""
    console = Console()
    if console.is_terminal and text:
        console.print(Padding(Text(printable(text)), (0, 0, 0, indent), expand=False))
    else:
        print(" " * indent + printable(text))


def print_table(
    rows: Iterable[Sequence[str]],
    header: Sequence[str] = (),
    *,
    right: Sequence[int] = (),
    indent: int = 0,
) -> None:
    """`right` lists the columns of numbers. In a pipe, a row is one line."""
    cells = [[Text(printable(cell), _STYLES.get(cell, "")) for cell in row] for row in rows]
    columns = (
        Column(
            Text(printable(header[index]) if header else ""),
            justify="right" if index in right else "left",
            overflow="fold",
        )
        for index in range(len(cells[0]))
    )
    table = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
    for row in cells:
        table.add_row(*row)
    console = Console()
    console.width = console.width - indent if console.is_terminal else 1_000_000
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(" " * indent + line.rstrip())


def print_json(result: Mapping[str, Any]) -> None:
    text = json.dumps({"version": JSON_VERSION, **result})
    # JSON has no NaN or infinity, so those are read back as null.
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
