"""Kinds of experiment. A kind says what a run is; grids, resuming and reports are shared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fedwarden_lab.spec import Spec

AnySpec = TypeVar("AnySpec", bound=Spec)

KINDS = {
    "federation": "fedwarden_lab.comparison:KIND",
    "natural": "fedwarden_lab.comparison:NATURAL",
    "screening": "fedwarden_lab.screening:KIND",
}


@dataclass(frozen=True)
class Metric:
    """How one figure of a result is shown."""

    title: str
    scale: float = 100
    digits: int = 1
    higher_is_better: bool = True


@dataclass(frozen=True)
class Point(Generic[AnySpec]):
    """A run, and its place in the tables."""

    spec: AnySpec
    place: Mapping[str, str]
    """Its label on each axis of the grid. Seeds are no axis: a cell holds all of them."""
    reference: AnySpec | None = None
    """The run from whose accuracy its gap is measured."""


@dataclass(frozen=True)
class Kind(Generic[AnySpec]):
    """Register one in `KINDS`, and put its presets in `presets/`."""

    spec: type[AnySpec]
    run: Callable[[AnySpec, Any, str], Mapping[str, Any]]
    """From a spec, its data and a device to figures that JSON can hold."""
    metrics: Mapping[str, Metric]
    rows: tuple[str, ...]
    columns: str = "metric"
    """The default layout of a table: settings by name, "case", or "metric" for a column each."""
    check: Callable[[AnySpec], object] = lambda spec: None
    """Raises `InputError` for a spec that cannot run, before any run starts."""
    complete: Callable[[list[Point[AnySpec]]], list[Point[AnySpec]]] = list
    """Adds reference runs to the points of one seed."""
