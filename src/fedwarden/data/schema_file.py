"""A schema as a small versioned JSON file, which people may read and edit."""

import json
from collections import Counter
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from fedwarden.data.labels import class_names
from fedwarden.data.schema import CategoryColumn, Column, NumberColumn, TableSchema
from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.files import expanded, write_atomically

FORMAT = "fedwarden-schema"
VERSION = 3

_T = TypeVar("_T")
_KINDS = {str: "text", list: "a list", dict: "an object", float: "a number", bool: "true or false"}


def write_schema(schema: TableSchema, path: str | PathLike[str]) -> None:
    """Write one column a line. The file appears whole or not at all."""
    write_atomically(Path(path), schema_text(schema).encode())


def schema_text(schema: TableSchema) -> str:
    heading = {"format": FORMAT, "version": VERSION, "kind": schema.kind, "split": schema.split}
    if not schema.durations_in_seconds:
        heading["durations_in_seconds"] = False
    parts = [f'  "{key}": {_json(value)}' for key, value in heading.items()]
    for key, columns in (("labels", schema.labels), ("inputs", schema.inputs)):
        lines = ",\n".join(f"    {_json(_entry(column))}" for column in columns)
        parts.append(f'  "{key}": [\n{lines}\n  ]')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def read_schema(path: str | PathLike[str]) -> TableSchema:
    source = expanded(path)
    try:
        return parse_schema(source.read_bytes(), source)
    except OSError as error:
        raise InputError(f"The schema {source} cannot be read: {error.strerror}.") from error


def parse_schema(content: bytes, source: object) -> TableSchema:
    """`source` names it in an error."""
    try:
        text = content.decode("utf-8-sig")
        found = json.loads(text, parse_int=float, object_pairs_hook=_object)
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise InputError(f'It lacks "format": "{FORMAT}"; `fedwarden init` writes a schema.')
        check_format(version := int(_get(found, "version", float)), VERSION, f"The schema {source}")
        # The scales of version 1 were fitted to a Parquet duration's own unit.
        found.setdefault("durations_in_seconds", version > 1)
        _only(found, {"format", "version", *(field.name for field in fields(TableSchema))})
        return TableSchema(
            inputs=tuple(map(_column, _get(found, "inputs", list))),
            labels=tuple(map(_column, _get(found, "labels", list))),
            kind=found.get("kind", ""),
            split=None if found.get("split") is None else _get(found, "split", str),
            durations_in_seconds=_get(found, "durations_in_seconds", bool),
        )
    except InputError as error:
        raise FormatError(f"The schema {source} is faulty. {error}") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise FormatError(f"The schema {source} is not JSON in UTF-8: {error}.") from error


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _entry(column: Column) -> dict[str, object]:
    values = ((field, getattr(column, field.name)) for field in fields(column))
    return {field.name: value for field, value in values if value != field.default}


def _column(entry: object) -> Column:
    if not isinstance(entry, dict):
        raise InputError(f'Each column must be an object with a "name"; got {entry!r}.')
    name = _get(entry, "name", str)
    missing = _texts(entry, "missing") if "missing" in entry else ()
    if "categories" in entry:
        _only(entry, {"name", "categories", "missing", "complete"})
        complete = _get(entry, "complete", bool) if "complete" in entry else True
        return CategoryColumn(name, class_names(_texts(entry, "categories")), missing, complete)
    numbers = dict.fromkeys(("centre", "scale", "fill", "limit"), float)
    kinds: dict[str, type] = {"name": str, "flag_missing": bool, **numbers}
    _only(entry, {*kinds, "missing"})
    values: dict[str, Any] = {key: _get(entry, key, kinds[key]) for key in kinds if key in entry}
    return NumberColumn(**values, missing=missing)


def _texts(entry: dict[str, Any], key: str) -> tuple[str, ...]:
    if not all(isinstance(each, str) for each in _get(entry, key, list)):
        raise InputError(f"The {key!r} of {entry['name']!r} must each be in quotes.")
    return tuple(entry[key])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise InputError(f"The key {repeated[0]!r} is given twice.")
    return dict(pairs)


def _only(entry: dict[str, Any], keys: set[str]) -> None:
    if unknown := sorted(entry.keys() - keys):
        raise InputError(f"The key {unknown[0]!r} is not one of {sorted(keys)}.")


def _get(entry: dict[str, Any], key: str, kind: type[_T]) -> _T:
    if not isinstance(value := entry.get(key), kind):
        owner = f" of {entry['name']!r}" if key != "name" and "name" in entry else ""
        got = f"got {_json(value)[:60]}" if key in entry else "it is missing"
        raise InputError(f"The key {key!r}{owner} must be {_KINDS[kind]}; {got}.")
    return value
