"""One JSON file for each finished run, named by a hash of all that decides its result."""

import importlib.util
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from fedwarden.errors import FormatError, check_format
from fedwarden.files import write_atomically
from fedwarden_lab.spec import Method, Spec

FORMAT_VERSION = 1
RELEASE = version("fedwarden")


@dataclass(frozen=True)
class Results:
    """The finished runs under one folder. Experiments and shards can share it."""

    folder: Path
    data: tuple[Path, ...] = ()
    """Where the data sets are looked for."""

    def path(self, spec: Spec) -> Path:
        """A change of settings, data, release or a plug-in's file gives another path."""
        identity = [
            RELEASE,
            type(spec).__name__,
            spec.model_dump(mode="json", exclude_defaults=True),
            spec.fingerprint(self.data),
            [source for _, value in spec if (source := _source(value))],
        ]
        key = xxhash.xxh3_128_hexdigest(json.dumps(identity, sort_keys=True).encode())
        return self.folder / "results" / f"{key}.json"

    def read(self, spec: Spec) -> dict[str, Any] | None:
        """A run's figures, or None if it has not finished."""
        path = self.path(spec)
        return read_result(path) if path.exists() else None


def read_result(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], FORMAT_VERSION, str(path))
        figures = record["figures"].items()
        return {name: math.inf if value == "inf" else value for name, value in figures}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"{path} is damaged ({error}): delete it to run it again.") from error


def write_result(path: Path, spec: Spec, figures: Mapping[str, Any], **facts: Any) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "fedwarden": RELEASE,
        "settings": spec.model_dump(mode="json"),
        "figures": figures,
    }
    write_whole(path, as_json(record | facts))


def as_json(value: Any) -> bytes:
    """Strict JSON. A figure that is not finite, such as a diverged loss, is the text "inf"."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: "inf")
    return json.dumps(plain, ensure_ascii=False).encode() + b"\n"


def write_whole(path: Path, content: bytes) -> None:
    """No reader ever sees half of the file, even if this process is killed."""
    write_atomically(path, content, parents=True)


def _source(value: object) -> str:
    """A hash of the file that holds a plug-in. Empty for any other setting."""
    name = value.name if isinstance(value, Method) else value
    if not isinstance(name, str) or not (place := name.rpartition(":")[0]):
        return ""
    if not place.endswith(".py"):
        place = getattr(importlib.util.find_spec(place), "origin", None) or ""
    return xxhash.xxh3_64_hexdigest(Path(place).read_bytes()) if place else ""
