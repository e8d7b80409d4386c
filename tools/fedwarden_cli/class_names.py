"""A federation's class names, from `[detector]`, whose own settings an operator may not load."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from fedwarden.config.settings import Location, Section, load_settings
from fedwarden.data import load_dataset, read_schema
from fedwarden.errors import FedwardenError


class _Federation(Section, extra="ignore"):
    classes: tuple[str, ...] | None = None
    schema_file: Location | None = Field(default=None, alias="schema")
    clean_set: Location | None = None
    image_size: tuple[int, int] | None = None


class _Detector(Section, extra="ignore"):
    federations: dict[str, _Federation] = Field(default_factory=dict)


def class_names(config: Path | None, federation: str) -> tuple[str, ...]:
    """In the detector's order of preference. Empty where its files are not on this machine."""
    served = load_settings(_Detector, "detector", config).federations.get(federation, _Federation())
    if served.classes:
        return served.classes
    with suppress(FedwardenError):
        if served.schema_file:
            return tuple(read_schema(served.schema_file).classes)
        if served.clean_set:
            return load_dataset(served.clean_set, split="train", size=served.image_size).classes
    return ()
