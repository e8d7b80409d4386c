"""An experiment: a TOML file of settings, cases and a grid, expanded into seeded runs."""

import difflib
import itertools
import math
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import ConfigDict, Field, NonNegativeInt

from fedwarden.config.plugins import load_object
from fedwarden.config.settings import Section
from fedwarden.errors import InputError, LimitError, check_format
from fedwarden_lab.kinds import KINDS, Kind, Point

FORMAT_VERSION = 1
MAX_RUNS = 100_000
PRESETS = Path(__file__).with_name("presets")

Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]
Model = TypeVar("Model", bound=pydantic.BaseModel)


class Case(Section):
    """Settings that change together, as further keys, and axes that replace the grid's."""

    model_config = ConfigDict(extra="allow")

    label: str
    kind: str = ""
    seeds: list[NonNegativeInt] = Field(default_factory=list)
    """Where given, these two replace the file's."""
    grid: Grid = Field(default_factory=dict)


class File(Section):
    version: int = FORMAT_VERSION
    kind: str = "federation"
    title: str = ""
    scorecard: bool = False
    seeds: list[NonNegativeInt] = Field([1, 2, 3], min_length=1)
    metrics: list[str] = Field(default_factory=list)
    rows: list[str] = Field(default_factory=list)
    columns: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: Grid = Field(default_factory=dict)
    cases: list[Case] = Field(default_factory=list)


@dataclass(frozen=True)
class Overrides:
    """Changes to an experiment from outside its file. They win over everything in it."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, list[Any]] = field(default_factory=dict)
    seeds: Collection[int] = ()
    cases: Collection[str] = ()
    metrics: Collection[str] = ()


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    kind_name: str
    kind: Kind[Any]
    metrics: tuple[str, ...]
    rows: tuple[str, ...]
    columns: str
    points: tuple[Point[Any], ...]
    """Seed by seed, so that an unfinished grid already fills its tables."""
    baseline: Path | None
    """For a scorecard, and only then: where its stored run is looked for."""


def presets() -> dict[str, str]:
    """The title of each experiment that comes with fedwarden."""
    return {path.stem: _read(path).title for path in sorted(PRESETS.glob("*.toml"))}


def load_experiment(source: str | Path, overrides: Overrides | None = None) -> Experiment:
    """Read a preset by its name, or a file, and check every run before any starts."""
    path = PRESETS / f"{source}.toml" if source in presets() else Path(source)
    if not path.exists():
        raise InputError(f"{source} is neither a file nor a preset ({', '.join(presets())}).")
    file, overrides = _read(path), overrides or Overrides()
    try:
        kind = _kind(file.kind)
        if file.scorecard and kind.columns != "attack":
            raise InputError(f"A scorecard compares defences, which the kind {file.kind} has not.")
        rows, columns = tuple(file.rows or kind.rows), file.columns or kind.columns
        metrics = tuple(overrides.metrics or file.metrics or kind.metrics)
        axes = ["case", *kind.spec.model_fields]
        _choose("rows", rows, axes)
        _choose("columns", [columns], [axis for axis in ("metric", *axes) if axis not in rows])
        _choose("metrics", metrics, kind.metrics)
        shown = [*rows, columns, *kind.rows, kind.columns]
        points = list(_expand(file, overrides, path.parent, shown))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    seeded = [
        point
        for seed in dict.fromkeys(seed for _, seeds in points for seed in seeds)
        for point in kind.complete(
            [Point(p.spec.replace(seed=seed), p.place) for p, seeds in points if seed in seeds]
        )
    ]
    title = file.title or path.stem
    baseline = path.with_suffix(".baseline.json") if file.scorecard else None
    return Experiment(
        path.stem, title, file.kind, kind, metrics, rows, columns, tuple(seeded), baseline
    )


def _kind(name: str) -> Kind[Any]:
    _choose("kind", [name], KINDS)
    kind: Kind[Any] = load_object(KINDS[name])
    return kind


def _read(path: Path) -> File:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(version := tables.get("version"), int):
            check_format(version, FORMAT_VERSION, str(path))
        return _validate(File, tables)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _expand(
    file: File, overrides: Overrides, folder: Path, shown: Collection[str]
) -> Iterator[tuple[Point[Any], Collection[int]]]:
    """Each cell of the grid, with the seeds to run it on."""
    labels = list(dict.fromkeys(case.label for case in file.cases))
    _choose("case", overrides.cases, labels)
    cases = [case for case in file.cases if case.label in (overrides.cases or labels)]
    runs, places = 0, set()
    for case in cases or [Case(label="")]:
        own, kind = case.model_extra or {}, _kind(case.kind or file.kind)
        if kind.run is not _kind(file.kind).run:
            raise InputError(f"A case of the kind {case.kind} cannot join the kind {file.kind}.")
        seeds = overrides.seeds or case.seeds or file.seeds
        grid = {key: values for key, values in file.grid.items() if key not in own}
        grid |= case.grid | dict(overrides.grid)
        grid = {key: values for key, values in grid.items() if key not in overrides.settings}
        runs += math.prod(map(len, grid.values())) * len(seeds)
        if runs > MAX_RUNS:
            raise LimitError(
                f"An experiment may have {MAX_RUNS:,} runs; this has {runs:,} or more."
            )
        for values in itertools.product(*grid.values()):
            given = file.settings | own | dict(zip(grid, values, strict=True))
            if "seed" in given or "seed" in overrides.settings:
                raise InputError("seed is not a setting: list the seeds in `seeds`.")
            # A plug-in's path starts from the file's folder, unless it came from outside.
            outside = {key: given.pop(key) for key in overrides.grid if key in grid}
            outside |= overrides.settings
            spec = _validate(kind.spec, given | _anchored(outside), folder)
            kind.check(spec)
            axes = [axis for axis in (*shown, *grid) if axis in kind.spec.model_fields]
            place = {"case": case.label} | {axis: str(getattr(spec, axis)) for axis in axes}
            if (key := frozenset(place.items())) in places:
                raise InputError(f"Two runs have the same labels, {place}: change one.")
            places.add(key)
            yield Point(spec, place), seeds


def _anchored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _anchored(each) for key, each in value.items()}
    return str(Path(value).absolute()) if isinstance(value, str) and ".py:" in value else value


def _validate(model: type[Model], values: Mapping[str, Any], folder: Path | None = None) -> Model:
    try:
        return model.model_validate(values, context=folder)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(key, model.model_fields, 1) or model.model_fields
            raise InputError(f"{key!r} is not a key here; use {', '.join(close)}.") from None
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{key}: {message}." if key else f"{message}.") from None


def _choose(key: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{key} cannot be {name!r}; choose from {', '.join(known) or 'none'}.")
