"""`fedwarden waffle`: train a screen on clean images, and embed a site's images for one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedwarden.data import Dataset, load_dataset
from fedwarden.errors import InputError
from fedwarden.files import expanded
from fedwarden.waffle import Screen
from fedwarden_cli.options import App, BitDepth, Size

app = App(
    help="Train or try the Waffle screen, which refuses clients with corrupted images.",
    no_args_is_help=True,
)

_SCREEN = Path("screen.safetensors")


@dataclass(frozen=True)
class ImageOptions:
    """Which images a command reads, and how."""

    data: Annotated[
        Path, Argument(help="An .npz file, a folder with a subfolder for each class, or IDX files.")
    ]
    split: Annotated[str, Option(help="The split to read, if DATA has several.")] = "train"
    size: Size = None
    pixel_range: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="BLACK WHITE",
            help="The pixel values of black and white.",
            show_default="0 255 for bytes, 0 65535 for 16 bits, 0 1 for floats",
        ),
    ] = None
    bit_depth: BitDepth = None

    def __post_init__(self) -> None:
        if self.pixel_range and self.bit_depth:
            raise InputError("--bit-depth brings pixels to 0 to 1, so leave --pixel-range out.")

    def load(self) -> Dataset:
        return load_dataset(self.data, split=self.split, size=self.size, bit_depth=self.bit_depth)


@app.command()
def train(
    images: ImageOptions,
    out: Annotated[Path, Option(help="The file to write.")] = _SCREEN,
    method: Annotated[str, Option(help="pooled, or the Waffle paper's wst or ft.")] = "pooled",
    false_alarm: Annotated[
        float, Option(help="For pooled: the share of clean clients that may be reported.")
    ] = 0.005,
    threshold: Annotated[
        float | None,
        Option(help="Refuse scores above this.", show_default="1 for pooled, otherwise 0.5"),
    ] = None,
    epochs: Annotated[int, Option(help="For wst and ft: the classifier's training epochs.")] = 100,
    seed: Annotated[int, Option(help="The same seed and images give the same screen.")] = 0,
) -> None:
    """Fit a screen on images that are known to be clean, and save it."""
    clean = images.load()
    if out.exists() and out.samefile(expanded(images.data)):
        raise InputError(f"--out names the data itself, {out}: choose another file.")
    screen = Screen.fit(
        clean.x,
        clean.y,
        method,
        false_alarm=false_alarm,
        epochs=epochs,
        pixel_range=images.pixel_range,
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
    images: ImageOptions,
    screen: Annotated[Path, Option(help="The file that `train` wrote.")] = _SCREEN,
) -> None:
    """Print as JSON the embedding that a site would send, and the screen's decision."""
    fitted = Screen.load(screen)
    embedding = fitted.embed(images.load().x, pixel_range=images.pixel_range)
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
