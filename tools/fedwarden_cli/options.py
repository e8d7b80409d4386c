"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_CONFIG = Path("fedwarden.toml")


def _or_default(file: Path | None) -> Path | None:
    return file or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


Config = Annotated[
    Path | None,
    Option(
        "--config",
        "-c",
        envvar="FEDWARDEN_CONFIG",
        callback=_or_default,
        help="The TOML settings file.",
        show_default=f"{DEFAULT_CONFIG}, if it exists",
    ),
]
Size = Annotated[tuple[int, int] | None, Option(metavar="HEIGHT WIDTH", help="Resize the images.")]
BitDepth = Annotated[
    int | None,
    Option(min=1, max=16, help="How many bits of 16-bit images are in use, such as 12."),
]
