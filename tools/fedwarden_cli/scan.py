"""`fedwarden scan`: look for a backdoor in a finished model."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden.policies.hardened.trigger import Trigger
from fedwarden.tasks import scanning
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_cli.operating import NEEDS_ATTENTION
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_detector.federations import build_clean_set
from fedwarden_detector.settings import DetectorSettings
from fedwarden_operator.pictures import picture_lines

app = typer.Typer()

_MOST_CLASSES = 10


@app.command()
def scan(
    model: Annotated[Path, typer.Argument(help="A safetensors file, as `export` writes it.")],
    config: Config = None,
    federation: Annotated[
        str | None, typer.Option(help="Whose model and clean set to use, if there are several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which class, if any, looks backdoored on the clean set. Exit with 3 if one does."""
    federations = load_settings(DetectorSettings, "detector", config).federations
    name = federation or (next(iter(federations)) if len(federations) == 1 else "default")
    weights = load_model(model).arrays
    if name not in federations or not (clean := build_clean_set(federations[name])):
        raise InputError(
            f"A scan needs a model and a clean set under [detector.federations.NAME], and {name!r} "
            f"has none. The settings name: {', '.join(federations) or 'no federation'}."
        )
    found, names = scanning.scan(clean, weights), clean.class_names
    suspect, shortcuts = found.suspect, found.shortcuts
    images = suspect is not None and found.changes.ndim > 2
    picture = Trigger.of(found.changes[suspect]) if images else None
    if as_json:
        figures = {"sizes": found.sizes.tolist(), "shortcuts": shortcuts.tolist()}
        drawn = picture and picture.rows
        print_json({"suspect": suspect, "limit": scanning.LIMIT, **figures, "trigger": drawn})
    else:
        if suspect is None:
            say("No class looks backdoored. That is no proof: a scan finds only fixed triggers.")
        else:
            say(
                f"The model looks backdoored toward {names[suspect]}: one change turns most "
                f"clean samples into it. Other classes need {shortcuts[suspect]:.1f} times as much."
            )
        order = (-shortcuts).argsort(kind="stable")[:_MOST_CLASSES]
        rows = [[names[c], f"{found.sizes[c]:.0%}", f"{shortcuts[c]:.2f}"] for c in order]
        header = [
            "Class",
            "Change, of an input's size",
            f"Shortcut (suspect from {scanning.LIMIT:g})",
        ]
        print_table(rows, header, right=(1, 2))
        for line in picture_lines(picture) if picture else ():
            print(line)
    if suspect is not None:
        raise typer.Exit(NEEDS_ATTENTION)
