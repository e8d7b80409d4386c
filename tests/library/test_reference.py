"""docs/reference/python.md says what the code does."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import fedwarden

PAGE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text(encoding="utf-8")


def listed(name):
    """The first column of the table under a name's heading."""
    section = PAGE.split(f"### `{name}`\n")[1].split("\n#")[0]
    return re.findall(r"^\| `([^`]+)`", section, re.MULTILINE)


def test_the_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert not names["review"].verdicts["d"].accepted


def test_every_exported_name_is_mentioned():
    assert [name for name in fedwarden.__all__ if f"`{name}`" not in PAGE] == []


@pytest.mark.parametrize("name", ["LocalGuard", "RemoteGuard"])
def test_the_arguments_are_listed_in_order(name):
    assert listed(name) == list(inspect.signature(getattr(fedwarden, name)).parameters)


@pytest.mark.parametrize("name", ["Update", "Review", "Verdict", "Screening", "Evaluation"])
def test_the_fields_are_listed(name):
    assert set(listed(name)) == {one.name for one in dataclasses.fields(getattr(fedwarden, name))}


def test_the_methods_are_listed_with_their_arguments():
    documented = {call[0]: call[1:] for call in (re.findall(r"\w+", c) for c in listed("Guard"))}
    assert documented == {
        name: list(inspect.signature(method).parameters)[1:]
        for name, method in vars(fedwarden.Guard).items()
        if not name.startswith("_")
    }
