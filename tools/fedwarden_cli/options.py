"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("fedwarden.toml")


def _or_default(file: Path | None) -> Path | None:
    return file or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        envvar="FEDWARDEN_CONFIG",
        callback=_or_default,
        help="The TOML settings file.",
        show_default=f"{DEFAULT_CONFIG}, if it exists",
    ),
]
BitDepth = Annotated[
    int | None,
    typer.Option(min=1, max=16, help="How many bits of 16-bit images are in use, such as 12."),
]
