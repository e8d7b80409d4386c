"""Reading the files that a section of the settings names, as its task needs them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from fedwarden.data import Dataset, load_dataset, read_schema
from fedwarden.errors import InputError


class DataSettings(Protocol):
    @property
    def loss(self) -> str | None: ...
    @property
    def schema_file(self) -> Path | None: ...
    @property
    def classes(self) -> Sequence[str] | None: ...
    @property
    def image_size(self) -> tuple[int, int] | None: ...
    @property
    def channels(self) -> int | None: ...
    @property
    def bit_depth(self) -> int | None: ...


def loss_of(settings: DataSettings) -> str:
    """The section's loss, or else its schema's, or else that of classification."""
    if settings.loss:
        return settings.loss
    return read_schema(settings.schema_file).loss if settings.schema_file else "cross-entropy"


def read_samples(
    path: Path, settings: DataSettings, split: str = "train", classes: Sequence[str] | None = None
) -> Dataset:
    """`classes` are those of the federation's other files, where the settings name none."""
    load = partial(
        load_dataset,
        path,
        split=split,
        classes=classes or settings.classes,
        size=settings.image_size,
        channels=settings.channels,
        schema=settings.schema_file,
        bit_depth=settings.bit_depth,
    )
    labelled = loss_of(settings) == "cross-entropy"
    try:
        return load(as_classes=labelled)
    except InputError:
        # Cross-entropy also takes a class for each token or pixel, and any loss takes class names.
        with suppress(InputError):
            data = load(as_classes=not labelled)
            if not labelled or data.y[0].size > 1:
                return data
        raise
