"""Commands that take a dataclass of options."""

from dataclasses import dataclass
from typing import Annotated

import pytest
import typer.main

from fedwarden_cli.options import App


@dataclass(frozen=True)
class Place:
    host: Annotated[str, typer.Option("--at", help="Where.")] = "here"
    port: int = 1


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a"], ("a", Place(), False)),
        (["--port=2", "--loud", "a", "--at=there"], ("a", Place("there", 2), True)),
    ],
)
def test_a_group_is_its_fields_on_the_command_line_and_one_object_in_the_command(words, expected):
    app, calls = App(add_completion=False), []

    @app.command()
    def call(name: str, place: Place, loud: bool = False):
        """Call someone."""
        calls.append((name, place, loud))

    command = typer.main.get_command(app)
    command.main(words, standalone_mode=False)
    assert calls == [expected]
    assert (command.name, command.help) == ("call", "Call someone.")
    assert [each.opts for each in command.params] == [["name"], ["--at"], ["--port"], ["--loud"]]
