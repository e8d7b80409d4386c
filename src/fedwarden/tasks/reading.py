"""Reading the files that a section of the settings names, as its task needs them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from fedwarden.config.factories import LOSS_NAMES, load_function, load_loss
from fedwarden.data import Dataset, NumberColumn, load_dataset, read_schema
from fedwarden.errors import InputError

if TYPE_CHECKING:
    from fedwarden.tasks.evaluator import MetricsFunction


class DataSettings(Protocol):
    @property
    def loss(self) -> str | None: ...
    @property
    def metrics(self) -> str | None: ...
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


def shared_settings(settings: DataSettings, *, runs_model: bool = True) -> dict[str, object]:
    """What every site must set alike. A loss function's name says nothing of what it computes."""
    loss = loss_of(settings) if runs_model else settings.loss
    return {
        "loss": loss if loss in LOSS_NAMES else None,
        "image_size": settings.image_size,
        "channels": settings.channels,
        "bit_depth": settings.bit_depth,
    }


def objective_for(settings: DataSettings) -> Any:
    """The section's loss, ready for use. A table's errors come in the units of its labels."""
    schema = read_schema(settings.schema_file) if settings.schema_file else None
    if schema is None or schema.kind != "numbers" or loss_of(settings) != "mse":
        return load_loss(loss_of(settings))
    from fedwarden.tasks.objectives.mse import SquaredError

    return SquaredError(scales=tuple(c.scale for c in schema.labels if isinstance(c, NumberColumn)))


def metrics_of(settings: DataSettings) -> "MetricsFunction | None":
    return load_function(settings.metrics) if settings.metrics else None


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
