"""What a setting or an option is when nobody gives it, on which released projects rely."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from scripts.interface import options, settings, tables
from scripts.interface.tables import Tables

HEADER = """\
The defaults of the settings, and of the options of the published policies and rules.
Those of `hardened` are tuning, which a release may improve."""


def describe() -> Tables:
    found = {
        title: {
            name: field.get_default(call_default_factory=True) for name, field in fields.items()
        }
        for title, fields in settings.fields()
    }
    for title, parameters in options.parameters():
        if title.startswith(("policy", "rule")) and title != "policy hardened":
            found[title] = {name: each.default for name, each in parameters.items()}
    return {
        title: {name: [f"default {value}"] for name, value in values.items() if _plain(value)}
        for title, values in found.items()
    }


def problems(record: Tables) -> Iterator[str]:
    """A limit on what a server accepts may rise, since all that passed it still does."""
    today = describe()
    for title, table in today.items():
        for name, (now,) in table.items():
            if title.endswith("limits") and name.startswith("max_"):
                released = record.get(title, {}).get(name, [])
                table[name] += [was for was in released if _number(was) < _number(now)]
    return tables.problems(record, today)


def _number(promise: str) -> float:
    return float(promise.split()[1])


def _plain(value: Any) -> bool:
    """A section's keys are listed under its own title, and a required key has no default."""
    return not isinstance(value, BaseModel | type) and value is not PydanticUndefined
