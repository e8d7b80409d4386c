"""`fedwarden waffle`: train a screen on clean images, and embed a site's images for one."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedwarden.data import load_dataset
from fedwarden.errors import InputError
from fedwarden.files import expanded
from fedwarden.waffle import Screen
from fedwarden_cli.options import BitDepth, Size

app = typer.Typer(
    help="Train or try the Waffle screen, which refuses clients with corrupted images.",
    no_args_is_help=True,
)

Data = Annotated[
    Path, Argument(help="An .npz file, a folder with a subfolder for each class, or IDX files.")
]
Split = Annotated[str, Option(help="The split to read, if DATA has several.")]
PixelRange = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="BLACK WHITE",
        help="The pixel values of black and white.",
        show_default="0 255 for bytes, 0 65535 for 16 bits, 0 1 for floats",
    ),
]


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The file to write.")] = Path("screen.safetensors"),
    method: Annotated[str, Option(help="pooled, or the Waffle paper's wst or ft.")] = "pooled",
    false_alarm: Annotated[
        float, Option(help="For pooled: the share of clean clients that may be refused.")
    ] = 0.005,
    threshold: Annotated[
        float | None,
        Option(help="Refuse scores above this.", show_default="1 for pooled, otherwise 0.5"),
    ] = None,
    epochs: Annotated[int, Option(help="For wst and ft: the classifier's training epochs.")] = 100,
    seed: Annotated[int, Option(help="The same seed and images give the same screen.")] = 0,
    split: Split = "train",
    size: Size = None,
    pixel_range: PixelRange = None,
    bit_depth: BitDepth = None,
) -> None:
    """Fit a screen on images that are known to be clean, and save it."""
    _require_one_scale(pixel_range, bit_depth)
    clean = load_dataset(data, split=split, size=size, bit_depth=bit_depth)
    if out.exists() and out.samefile(expanded(data)):
        raise InputError(f"--out names the data itself, {out}: choose another file.")
    screen = Screen.fit(
        clean.x,
        clean.y,
        method,
        false_alarm=false_alarm,
        epochs=epochs,
        pixel_range=pixel_range,
        seed=seed,
    )
    if threshold is not None:
        screen = screen.with_threshold(threshold)
    screen.save(out)
    print(
        f"Wrote {out}: a {method} screen for images of {screen.recipe.height} x "
        f"{screen.recipe.width}, with threshold {screen.threshold:g}."
    )


@app.command()
def embed(
    data: Data,
    screen: Annotated[Path, Option(help="The file that `train` wrote.")] = Path(
        "screen.safetensors"
    ),
    split: Split = "train",
    size: Size = None,
    pixel_range: PixelRange = None,
    bit_depth: BitDepth = None,
) -> None:
    """Print as JSON the embedding that a site would send, and the screen's decision."""
    _require_one_scale(pixel_range, bit_depth)
    fitted = Screen.load(screen)
    images = load_dataset(data, split=split, size=size, bit_depth=bit_depth).x
    embedding = fitted.embed(images, pixel_range=pixel_range)
    screening = fitted.judge(embedding)
    result = {
        "method": fitted.recipe.method,
        "accepted": screening.accepted,
        "score": screening.score,
        "threshold": screening.threshold,
        "reasons": [vars(reason) for reason in screening.reasons],
        "embedding": embedding.tolist(),
    }
    print(json.dumps(result, indent=2))


def _require_one_scale(pixel_range: tuple[float, float] | None, bit_depth: int | None) -> None:
    if pixel_range and bit_depth:
        raise InputError("--bit-depth brings pixels to 0 to 1, so leave --pixel-range out.")
