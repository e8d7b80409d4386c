"""The `[worker]` section."""

from pathlib import Path
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from fedwarden.config.losses import LossSetting
from fedwarden.config.settings import Address, Channels, Location, Reference, Section, TLSSettings
from fedwarden.data import Dataset, hold_out
from fedwarden_worker.hyperparameters import KEYS
from fedwarden_worker.limits import MIN_ROWS
from fedwarden_worker.masking import checked_key
from fedwarden_worker.privacy import Ledger
from fedwarden_worker.privacy.holdout import hold_out_by_row
from fedwarden_worker.privacy.settings import PrivacySettings
from fedwarden_worker.sent_log import SentLog
from fedwarden_worker.site_folder import SENT_LOG, STATE_DIR, site_folder

_STUDY_TEST_SHARE = 0.25


class ConnectionSettings(Section):
    """How a site reaches its aggregator, whatever trains for it."""

    aggregator: Address = "127.0.0.1:50050"
    """The aggregator's address."""
    client_id: str | None = None
    """The worker's id. Under TLS the certificate gives it."""
    tls: TLSSettings | None = None
    """Mutual TLS, with a worker's certificate."""
    insecure: bool = False
    """Allow an aggregator beyond loopback without TLS. Anyone on the way can then read updates."""
    timeout_seconds: PositiveFloat | None = None
    """How long to wait for an unavailable aggregator. By default, for ever."""
    state_dir: Location = STATE_DIR
    """It holds a folder for each site, with its record of what it sent and its results."""

    def folder(self) -> Path:
        """This site's own folder."""
        return site_folder(self.state_dir, self.client_id, self.tls.cert if self.tls else None)

    def sent_log(self) -> SentLog:
        return SentLog(self.folder() / SENT_LOG)


class WorkerSettings(ConnectionSettings):
    """One site, with the built-in trainer."""

    model: Reference | None = None
    """A function that returns the torch model: `file.py:name` or `package.module:name`. A site
    with a table may leave it out, and gets the federation's built-in model."""
    base_weights: Location | None = None
    """A safetensors file with the tensors that rounds do not carry, such as a frozen base."""
    loss: LossSetting | None = None
    """The [task](losses.md): `cross-entropy`, `bce`, `mse`, `dice`, `cox`, or your function as
    `file.py:name`. By default the schema's, or else `cross-entropy`."""
    metrics: Reference | None = None
    """A function from the outputs and targets of the held-out data to more figures by name."""
    schema_file: Location | None = Field(default=None, alias="schema")
    """For tables: the file that says how all sites encode and scale them."""
    data: Location
    """This site's data: a table, an `.npz` file, or a folder with a subfolder for each class."""
    test_share: float = Field(0.0, ge=0, lt=1)
    """The share of the data held out to score each round's model, unless a table marks its own."""
    classes: tuple[str, ...] | None = None
    """The federation's class names in order. A site that lacks a class needs it."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width to which images are resized."""
    channels: Channels | None = None
    """1 reads images as grey, and 3 as colour. By default, grey if all are."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white, for the screen. By default 0 to 255 for bytes, else 0 to 1."""
    epochs: PositiveInt = 1
    """Passes over the data in each round."""
    batch_size: PositiveInt = 32
    """Examples in a step."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """It starts afresh in each round."""
    learning_rate: PositiveFloat = 0.05
    """The optimizer's step size."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """For `sgd`."""
    weight_decay: NonNegativeFloat = 0.0
    """The optimizer's weight decay."""
    proximal_mu: NonNegativeFloat = 0.0
    """FedProx's μ: how strongly training is pulled back to the round's global model."""
    device: str = "cpu"
    """Where to train, such as `cuda`."""
    out: Location | None = None
    """A safetensors file for the trained model."""
    bit_depth: int | None = Field(default=None, ge=1, le=16)
    """How many bits of 16-bit images are in use, such as 12. A site with another is refused."""
    min_rows: PositiveInt = MIN_ROWS
    """No update, metric or count that rests on [fewer rows](../how-to/site.md) leaves the site."""
    rounds_may_set: tuple[str, ...] = KEYS
    """The settings that the aggregator's `task_config` may change. Others stay the site's."""
    keep_local: tuple[str, ...] = ()
    """Tensors that stay at the site, as in FedBN: their names, modules, or patterns with `*`."""
    compare_seconds: NonNegativeFloat = 600.0
    """The most time to spend at the end on training models to compare the shared one with. With 0,
    none is trained."""
    detector_key: str | None = None
    """Send only [masked updates](../how-to/secure-aggregation.md), for the detector with this
    public key. By default the site holds to the first key that it is offered."""
    privacy: PrivacySettings | None = None
    """Train with [differential privacy](../how-to/differential-privacy.md), within this budget."""

    def ledger(self) -> Ledger | None:
        if self.privacy is None:
            return None
        return Ledger(self.privacy.as_budget(), self.privacy.ledger_dir or self.folder())

    def study_test_share(self, rows: int) -> float:
        """In a study, a site holds rows out by default, if they are enough to report on."""
        if "test_share" in self.model_fields_set:
            return self.test_share
        return _STUDY_TEST_SHARE * (_STUDY_TEST_SHARE * rows >= self.min_rows)

    def hold_out(self, data: Dataset, share: float) -> tuple[Dataset, Dataset | None]:
        """The site's training and held-out rows."""
        return (hold_out_by_row if self.privacy else hold_out)(data, share)

    @field_validator("detector_key")
    @classmethod
    def _is_key(cls, key: str | None) -> str | None:
        return key if key is None else checked_key(key)

    @field_validator("rounds_may_set")
    @classmethod
    def _known(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := sorted(set(keys) - set(KEYS)):
            raise ValueError(f"it may name {', '.join(KEYS)}; it names {unknown[0]!r}")
        return keys

    @field_validator("pixel_range")
    @classmethod
    def _rising(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("it must rise from black to white")
        return ends

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.bit_depth and self.pixel_range:
            raise ValueError("bit_depth brings pixels to 0 to 1, so leave pixel_range out")
        return self
