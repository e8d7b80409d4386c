"""`fedwarden bench`: run an experiment in the simulator, and report on it."""

import inspect
import re
import time
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from fedwarden.config.addresses import require_ray_tls
from fedwarden.errors import FedwardenError, InputError
from fedwarden.files import expanded
from fedwarden.numerics.executors import usable_cores
from fedwarden_cli.options import Insecure

if TYPE_CHECKING:
    from fedwarden_lab.runner import Finished

app = typer.Typer()

Texts = list[str] | None


@app.command()
def bench(
    experiment: Annotated[str, typer.Argument(help="A preset's name, or a TOML file.")] = "quick",
    show: Annotated[
        bool, Option("--list", help="List the presets, attacks, defences, models and data sets.")
    ] = False,
    out: Annotated[Path, Option(help="The folder for results. Finished runs are reused.")] = Path(
        "runs"
    ),
    data: Annotated[
        list[Path] | None,
        Option(envvar="FEDWARDEN_DATA", help="A folder that holds data sets. Repeatable."),
    ] = None,
    seeds: Annotated[str, Option(metavar="1,2,3", help="The seeds to run.")] = "",
    rounds: Annotated[int | None, Option(min=1, help="Short for --set rounds=N.")] = None,
    settings: Annotated[
        Texts, Option("--set", metavar="KEY=VALUE", help="Fix a setting in every run. Repeatable.")
    ] = None,
    grid: Annotated[
        Texts, Option(metavar="KEY=A,B", help="Replace or add an axis of the grid. Repeatable.")
    ] = None,
    case: Annotated[Texts, Option(metavar="LABEL", help="Run only this case. Repeatable.")] = None,
    metric: Annotated[Texts, Option(metavar="NAME", help="Tabulate this. Repeatable.")] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Runs at a time.", show_default="every core; 1 on a GPU")
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run part I of N, counting from 0.")] = "0/1",
    device: Annotated[str, Option(help="Where models run, such as cuda:0.")] = "cpu",
    fresh: Annotated[bool, Option("--fresh", help="Run finished runs again.")] = False,
    report_only: Annotated[
        bool, Option("--report-only", help="Run nothing; report on what has finished.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Run on the Ray cluster at this address.")
    ] = None,
    insecure: Insecure = False,
    cache: Annotated[
        Path, Option(help="Where runs that use no policy are kept, for every --out to reuse.")
    ] = Path("~/.cache/fedwarden/results"),
    baseline: Annotated[
        Path | None,
        Option(
            help="Compare a scorecard with this stored run.", show_default="the scorecard's own"
        ),
    ] = None,
    save_baseline: Annotated[
        Path | None, Option(help="Store this run of a scorecard in this file.")
    ] = None,
) -> None:
    """Compare defences under attack, in simulation."""
    if show:
        print(_catalogue())
        return
    if ray:
        require_ray_tls(ray, insecure=insecure)
    part = _shard(shard)
    if not re.fullmatch(r"(\d+(, *\d+)*)?", seeds):
        raise InputError(f"--seeds must be whole numbers, as in 1,2,3; got {seeds!r}.")
    fixed = {key: _value(text) for key, text in _pairs("--set", settings).items()}

    from fedwarden_lab import scorecard
    from fedwarden_lab.experiment import Overrides, load_experiment
    from fedwarden_lab.report import write_report
    from fedwarden_lab.results import Results
    from fedwarden_lab.runner import execute, execute_on_ray, pending

    overrides = Overrides(
        settings=fixed | ({"rounds": rounds} if rounds else {}),
        grid={key: _values(text) for key, text in _pairs("--grid", grid).items()},
        seeds=[int(seed) for seed in seeds.split(",") if seed],
        cases=case or (),
        metrics=metric or (),
    )
    loaded = load_experiment(experiment, overrides)
    if loaded.baseline is None and (baseline or save_baseline):
        raise InputError(f"A baseline is for a scorecard: {experiment} lacks `scorecard = true`.")
    if baseline is None and loaded.baseline and loaded.baseline.exists():
        baseline = loaded.baseline
    stored = scorecard.read_baseline(baseline) if baseline else []
    # Devices round differently, so each has its own cache.
    results = Results(out, tuple(data or ()), expanded(cache) / device.partition(":")[0])
    results.require_data(point.spec for point in loaded.points)
    out.mkdir(parents=True, exist_ok=True)
    points = [] if report_only else pending(loaded, results, part, fresh)
    if ray is None:
        jobs = jobs or (usable_cores() if device == "cpu" else 1)
        runs = execute(loaded.kind_name, points, results, jobs, device)
    else:
        runs = execute_on_ray(loaded.kind_name, points, results, jobs, device, ray)
    failures = _follow(runs, len(points))
    print(write_report(loaded, results, stored))
    if save_baseline:
        scorecard.write_baseline(save_baseline, scorecard.rows_of(loaded, results))
    typer.echo(f"\nThe full report: {out / loaded.name}.md", err=True)
    if failures:
        raise FedwardenError(f"{failures} of {len(points)} runs failed; the others are kept.")


def _follow(runs: Iterable["Finished"], count: int) -> int:
    """Show progress, a line a run, and count the failures."""
    from fedwarden_lab.tables import escape

    typer.echo(f"Runs to do: {count}.", err=True)
    failures, start = 0, time.monotonic()
    for done, run in enumerate(runs, 1):
        minutes = (time.monotonic() - start) / done * (count - done) / 60
        labels = escape(", ".join(filter(None, run.point.place.values())))
        line = f"[{done}/{count}, {minutes:.0f} min left] seed {run.point.spec.seed}, {labels}"
        typer.echo(f"{line} failed: {run.error}" if run.error else line, err=True)
        failures += bool(run.error)
    return failures


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard must be I/N, with I from 0 to N - 1; got {text!r}.")
    return int(match[1]), int(match[2])


def _pairs(flag: str, texts: Texts) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or ()]
    for key, _, value in parts:
        if not value:
            raise InputError(f"{flag} takes KEY=VALUE; got no value for {key!r}.")
    return {key.strip(): value for key, _, value in parts}


def _value(text: str) -> Any:
    """A TOML value, or a bare word."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def _values(text: str) -> list[Any]:
    values = _value(f"[{text}]")
    return values if isinstance(values, list) and values else list(map(_value, text.split(",")))


def _catalogue() -> str:
    from fedwarden_lab.attacks import ATTACKS
    from fedwarden_lab.datasets import DATASETS
    from fedwarden_lab.defences import DEFENCES
    from fedwarden_lab.experiment import presets
    from fedwarden_lab.models import MODELS
    from fedwarden_lab.natural.spec import FEDERATIONS

    def described(known: Mapping[str, Any], options: bool = True) -> dict[str, str]:
        entries = {}
        for name, factory in known.items():
            entries[name] = (factory.__doc__ or "").partition("\n")[0]
            if options and (parameters := inspect.signature(factory).parameters.values()):
                listed = ", ".join(f"{each.name}={each.default}" for each in parameters)
                entries[name] += f"\n{'':22}Options: {listed}"
        return entries

    sections = {
        "Presets": presets(),
        "Attacks": described(ATTACKS),
        "Defences": described(DEFENCES),
        "Models": described(MODELS, options=False),
        "Data sets": dict.fromkeys(DATASETS, ""),
        "Natural federations": {name: each.file for name, each in FEDERATIONS.items()},
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<19} {text}".rstrip() for name, text in each.items())])
        for title, each in sections.items()
    )
