"""`fedwarden init`: a small project that runs as it is written."""

import json
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from fedwarden.data import as_model_input, load_dataset
from fedwarden.data.images import looks_like_images
from fedwarden.errors import InputError
from fedwarden.policies import DEFAULT_POLICY
from fedwarden_cli.options import DEFAULT_CONFIG
from fedwarden_cli.split import SITES, Size
from fedwarden_cli.terminal import say

app = typer.Typer()

_NAMES = (str(DEFAULT_CONFIG), "model.py", "README.md")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    data: Annotated[
        Path | None,
        typer.Option(
            help="A data set to which the model and the settings are fitted.",
            show_default="the demo's Fashion-MNIST images",
        ),
    ] = None,
    size: Size = None,
) -> None:
    """Write settings, a model to edit and the next commands. No file is ever replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: name a folder for the project.")
    if taken := [name for name in _NAMES[:2] if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists already: choose another folder.")
    if data and not data.expanduser().exists():
        raise InputError(f"{data} does not exist: --data takes an .npz file or a folder.")
    if size and not (data and data.expanduser().is_dir()):
        raise InputError("--size resizes the images of a folder: name one with --data.")
    images, inputs, outputs, classes = True, 1, 10, None
    if data is not None:
        dataset = load_dataset(data, size=size).without_gaps()
        images, sample = looks_like_images(dataset.x), as_model_input(dataset.x[:1])[0]
        inputs, classes = len(sample) if images else sample.size, dataset.classes
        outputs = len(classes)
    commands = _commands(data, size, images)
    channels = inputs if data and images and inputs in (1, 3) else None
    values = {
        "inputs": inputs,
        "outputs": outputs,
        "policy": DEFAULT_POLICY,
        "sites": SITES,
        "classes": _toml(classes or ("cat", "dog")),
        "size": _toml(size or (64, 64)),
        "channels": channels or 3,
        "if_images": "# " * (not images),
        "if_classes": "# " * (not classes),
        "if_size": "# " * (not size),
        "if_channels": "# " * (not channels),
        "commands": "\n".join(commands),
    }
    sources = ("fedwarden.toml", "images.py" if images else "features.py", "README.md")
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for name, source in zip(_NAMES, sources, strict=True):
        if not (folder / name).exists():
            text = (files("fedwarden_cli") / f"templates/{source}.in").read_text(encoding="utf-8")
            (folder / name).write_text(Template(text).substitute(values), encoding="utf-8")
            written.append(name)
    say(f"Wrote {', '.join(written)} in {folder}. Next:")
    print("", f"cd {shlex.quote(str(folder))}", *commands, sep="\n    ")


def _commands(data: Path | None, size: tuple[int, int] | None, images: bool) -> list[str]:
    source = shlex.quote(str(data.expanduser().resolve())) if data else "--sample"
    numbers = " ".join(str(number + 1) for number in range(SITES))
    worker = "fedwarden worker --client-id site-$n --data data/site-$n.npz"
    return [
        f"fedwarden split {source}" + (f" --size {size[0]} {size[1]}" if size else ""),
        *["fedwarden waffle train data/clean.npz"] * images,
        "fedwarden check data/site-*.npz",
        "fedwarden serve all 2> services.log &",
        f"(for n in {numbers}; do OMP_NUM_THREADS=1 {worker} 2> site-$n.log & done; wait)",
        "fedwarden status",
        "fedwarden report",
    ]


def _toml(values: tuple[object, ...]) -> str:
    # TOML reads JSON's arrays, but for a raw DEL and the surrogate pairs of ASCII-only JSON.
    return json.dumps(values, ensure_ascii=False).replace("\x7f", "\\u007f")
