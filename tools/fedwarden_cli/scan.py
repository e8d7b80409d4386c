"""`fedwarden scan`: look for a backdoor in a finished model, and write a copy without it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden.tensors import Arrays
from fedwarden.triggers import scanning
from fedwarden_aggregator.checkpoints import Model, load_model, save_model
from fedwarden_cli.operator_common import NEEDS_ATTENTION
from fedwarden_cli.options import Config
from fedwarden_cli.scan_text import conclusion
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_detector.federations import build_clean_set
from fedwarden_detector.settings import DetectorSettings
from fedwarden_operator.trigger_evidence import picture_lines

app = typer.Typer()

_MAX_CLASSES = 10


@dataclass(frozen=True)
class _Cleaning:
    """The successes are the suspect trigger's, and None if there is none."""

    file: str
    success_before: float | None
    success_after: float | None
    accuracy_before: float
    accuracy_after: float


@app.command()
def scan(
    model: Annotated[Path, typer.Argument(help="A safetensors file, as `export` writes it.")],
    config: Config = None,
    federation: Annotated[
        str | None, typer.Option(help="The federation whose model and clean set to use.")
    ] = None,
    as_json: AsJson = False,
    cleaned: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a copy of the model with the trigger unlearnt."),
    ] = None,
) -> None:
    """Search a model for a backdoor trigger, using the clean set. Exit with 3 if one is found."""
    federations = load_settings(DetectorSettings, "detector", config).federations
    name = federation or (next(iter(federations)) if len(federations) == 1 else "default")
    scanned = load_model(model)
    if cleaned:
        _check_destination(cleaned, model)
    if name not in federations or not (clean := build_clean_set(federations[name])):
        raise InputError(
            f"A scan needs a model and a clean set under [detector.federations.NAME], and {name!r} "
            f"has none. The settings name: {', '.join(federations) or 'no federation'}."
        )
    found = scanning.scan(clean, scanned.arrays)
    backdoor = _backdoor(found)
    picture = backdoor and found.space.picture(backdoor.trigger)
    if not as_json:
        say(conclusion(found))
        _print_classes(found)
        for line in picture_lines(picture) if picture else ():
            print(line)
    cleaning = _clean(found, scanned, cleaned) if cleaned and found.collapsed is None else None
    if as_json:
        more = {"trigger": picture and picture.rows, "cleaned": cleaning and asdict(cleaning)}
        print_json(_json(found) | more)
    elif cleaned:
        say(_cleaning_text(cleaning))
    if found.suspect is not None:
        raise typer.Exit(NEEDS_ATTENTION)


def _check_destination(out: Path, model: Path) -> None:
    if out.is_dir():
        raise InputError(f"--cleaned names a folder, {out}: give a file's name.")
    if not out.parent.is_dir():
        raise InputError(f"--cleaned names a file in {out.parent}, and there is no such folder.")
    if out.exists() and out.samefile(model):
        raise InputError(f"--cleaned names the scanned model itself, {out}: choose another file.")


def _backdoor(found: scanning.Scan) -> scanning.Finding | None:
    planted = found.suspect if found.collapsed is None else None
    return None if planted is None else found.findings[planted]


def _clean(found: scanning.Scan, model: Model, out: Path) -> _Cleaning:
    def accuracy(weights: Arrays) -> float:
        clean = found.space.clean
        return float((clean.logits(weights).argmax(axis=1) == clean.labels).mean())

    weights, before, after = scanning.cleaned(found, model.arrays), None, None
    if backdoor := _backdoor(found):
        before = backdoor.success
        after = scanning.success_rate(found.space, weights, backdoor.trigger)
    cleaning = _Cleaning(str(out), before, after, accuracy(model.arrays), accuracy(weights))
    save_model(out, replace(model, arrays=weights))
    return cleaning


def _cleaning_text(done: _Cleaning | None) -> str:
    if done is None:
        return "No copy was written: such a model has no trigger to unlearn."
    if done.success_before is None:
        return f"There was nothing to unlearn, so {done.file} is an unchanged copy."
    return (
        f"Wrote a cleaned copy to {done.file}. The trigger's success went from "
        f"{done.success_before:.0%} to {done.success_after:.0%}, and the accuracy on the clean set "
        f"from {done.accuracy_before:.1%} to {done.accuracy_after:.1%}. The unlearning used those "
        "same samples, so test the copy on others, and scan it again."
    )


def _json(found: scanning.Scan) -> dict[str, Any]:
    return {
        "suspect": found.suspect,
        "collapsed": found.collapsed is not None,
        "limit": scanning.LIMIT,
        "ratios": [one.ratio for one in found.findings],
        "successes": [one.success for one in found.findings],
        "descriptions": [found.space.describe(one.trigger) for one in found.findings],
    }


def _print_classes(found: scanning.Scan) -> None:
    space, names = found.space, found.space.clean.class_names
    worst = sorted(found.findings, key=lambda one: (one.suspect, one.ratio), reverse=True)
    rows = [
        [names[x.trigger.target], f"{x.success:.0%}", f"{x.ratio:.2f}", space.describe(x.trigger)]
        for x in worst[:_MAX_CLASSES]
    ]
    header = ["Class", "Success", f"Ratio (limit {scanning.LIMIT:g})", "Strongest trigger"]
    print_table(rows, header, right=(1, 2))
