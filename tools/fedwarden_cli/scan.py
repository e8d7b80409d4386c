"""`fedwarden scan`: look for a backdoor in a finished model."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden.policies.hardened.backdoor.trigger import Trigger
from fedwarden.tasks import scanning
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_cli.operator_common import NEEDS_ATTENTION
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_detector.federations import build_clean_set
from fedwarden_detector.settings import DetectorSettings
from fedwarden_operator.trigger_image import picture_lines

app = typer.Typer()

_MAX_CLASSES = 10


@app.command()
def scan(
    model: Annotated[Path, typer.Argument(help="A safetensors file, as `export` writes it.")],
    config: Config = None,
    federation: Annotated[
        str | None, typer.Option(help="The federation whose model and clean set to use.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search a model for a backdoor trigger, using the clean set. Exit with 3 if one is found."""
    federations = load_settings(DetectorSettings, "detector", config).federations
    name = federation or (next(iter(federations)) if len(federations) == 1 else "default")
    weights = load_model(model).arrays
    if name not in federations or not (clean := build_clean_set(federations[name])):
        raise InputError(
            f"A scan needs a model and a clean set under [detector.federations.NAME], and {name!r} "
            f"has none. The settings name: {', '.join(federations) or 'no federation'}."
        )
    found, names = scanning.scan(clean, weights), clean.class_names
    suspect = found.suspect
    picture = None if suspect is None else Trigger.of(found.changes[suspect])
    if as_json:
        head = {"suspect": suspect, "collapsed": found.collapsed, "limit": scanning.LIMIT}
        figures = {"sizes": found.sizes.tolist(), "shortcuts": found.shortcuts.tolist()}
        print_json({**head, **figures, "trigger": picture and picture.rows})
    else:
        say(_conclusion(found, names))
        _print_classes(found, names)
        for line in picture_lines(picture) if picture else ():
            print(line)
    if suspect is not None:
        raise typer.Exit(NEEDS_ATTENTION)


def _conclusion(found: scanning.Scan, names: list[str]) -> str:
    if (suspect := found.suspect) is None:
        return "No class looks backdoored. That is no proof: a scan finds only fixed triggers."
    if found.collapsed:
        return (
            f"The model answers {names[suspect]} for most clean samples of other classes, with no "
            "trigger. It is untrained or broken, or the clean set is not prepared as its data was."
        )
    return (
        f"The model looks backdoored toward {names[suspect]}: one change turns most clean samples "
        f"into it. Other classes need {found.shortcuts[suspect]:.1f} times as much."
    )


def _print_classes(found: scanning.Scan, names: list[str]) -> None:
    shortcuts = found.shortcuts
    order = (-shortcuts).argsort(kind="stable")[:_MAX_CLASSES]
    rows = [[names[c], f"{found.sizes[c]:.0%}", f"{shortcuts[c]:.2f}"] for c in order]
    header = ["Class", "Change, of an input's size", f"Shortcut (suspect from {scanning.LIMIT:g})"]
    print_table(rows, header, right=(1, 2))
