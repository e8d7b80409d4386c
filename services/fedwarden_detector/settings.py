"""The `[detector]` section."""

import tempfile
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from fedwarden.config.losses import LossSetting
from fedwarden.config.settings import Address, Channels, Location, Options, Reference, Section
from fedwarden.policies import DEFAULT_POLICY, Policy
from fedwarden.updates import check_id
from fedwarden_serving.settings import RoundSettings


class FederationSettings(Section):
    """One federation's model, data and policy."""

    model: Reference | None = None
    """A function that takes no arguments and returns the `torch.nn.Module`."""
    base_weights: Location | None = None
    """A safetensors file with the tensors that rounds do not carry, such as a frozen base."""
    loss: LossSetting | None = None
    """The [task](losses.md): `cross-entropy`, `bce`, `mse`, `dice`, `cox`, or your function as
    `file.py:name`. By default the schema's, or else `cross-entropy`."""
    metrics: Reference | None = None
    """A function from the outputs and targets of the test set to more figures by name."""
    schema_file: Location | None = Field(default=None, alias="schema")
    """For tables: the file that says how all sites encode and scale them."""
    study: bool = False
    """The aggregator writes `schema` after a study's round of statistics. The model and the data
    are then loaded at the first review, and only if there is a clean set or a test set."""
    clean_set: Location | None = None
    """A few trusted samples, of each class if any: a table, an `.npz` file or an image folder."""
    clean_set_factory: Reference | None = None
    """Instead, a function that returns `(inputs, targets)` as the model takes them."""
    test_set: Location | None = None
    """The samples on which `Evaluate` scores a model."""
    test_set_factory: Reference | None = None
    """Instead, a function that returns them."""
    classes: tuple[str, ...] | None = None
    """The class names in the order of the model's outputs. By default, the clean set's."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width to which images are resized."""
    channels: Channels | None = None
    """1 reads images as grey, and 3 as colour. By default, grey if all are."""
    screen: Location | None = None
    """A screen from `fedwarden waffle train`. Without one, data is not screened."""
    policy: str = DEFAULT_POLICY
    """The policy that judges updates."""
    policy_options: Options = Field(default_factory=dict)
    """That policy's options, as a table."""
    observe_only: bool = False
    """Record the verdicts, and enforce nothing but bans."""
    device: str = "cpu"
    """Where the model runs, such as `cuda`."""
    bit_depth: int | None = Field(default=None, ge=1, le=16)
    """How many bits of 16-bit images are in use, such as 12. A site with another is refused."""
    vocabulary: Location | None = None
    """For text: a file with one token a line, in the order of their ids, as BERT's `vocab.txt`.
    A backdoor's trigger is then named by its word."""

    @property
    def runs_model(self) -> bool:
        return any((self.clean_set, self.clean_set_factory, self.test_set, self.test_set_factory))

    @field_validator("policy")
    @classmethod
    def _known_policy(cls, name: str) -> str:
        Policy.of(name)
        return name

    @field_validator("policy_options")
    @classmethod
    def _known_options(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "policy" in info.data:
            Policy.of(info.data["policy"], **options)
        return options

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("clean_set", "test_set"):
            if getattr(self, key) and getattr(self, f"{key}_factory"):
                raise ValueError(f"give {key} or {key}_factory, not both")
        if self.study and not self.schema_file:
            raise ValueError("study needs a schema: the file that the aggregator will write")
        if self.vocabulary and self.schema_file:
            raise ValueError("give schema for a table or vocabulary for text, not both")
        for key in (
            "base_weights",
            "clean_set",
            "clean_set_factory",
            "test_set",
            "test_set_factory",
        ):
            if getattr(self, key) and not self.model:
                raise ValueError(f"{key} needs a model")
        return self

    def before_schema(self) -> Self:
        """A study's settings, without all that needs its schema."""
        keys = ("model", "schema_file", "clean_set", "clean_set_factory", "test_set")
        return self.model_copy(update=dict.fromkeys((*keys, "test_set_factory", "base_weights")))


class DetectorSettings(RoundSettings):
    """The detector."""

    listen: Address = "127.0.0.1:50051"
    """Where to listen. Port 0 picks a free one."""
    connection_seconds: float = Field(default=60.0, ge=1, le=86_400)
    """How often callers reconnect, and so find new replicas. Calls under way are not cut."""
    reputation: Address | None = None
    """The reputation service. Without one, the detector opens `[reputation]`'s store itself."""
    spool_dir: Location | None = None
    """Where a round's updates, and a large model's gradients on the clean set, lie during its
    review. By default, the system's temporary folder."""
    sealing_key: Location = Path("state/detector/sealing.key")
    """For [secure aggregation](../how-to/secure-aggregation.md): the private key, which is made if
    it is missing. All replicas need the same one, and the aggregator must never read it."""
    concurrent_reviews: PositiveInt = 4
    """How many reviews and evaluations are computed at once. Others wait on disk."""
    federations: dict[str, FederationSettings] = Field(default_factory=dict)
    """The federations served, by name. With none, any name is served, without a model."""

    @field_validator("federations")
    @classmethod
    def _valid_names(cls, federations: dict[str, Any]) -> dict[str, Any]:
        for name in federations:
            check_id(name, "federation name")
        return federations

    def spool_folder(self) -> Path:
        return self.spool_dir or Path(tempfile.gettempdir())
