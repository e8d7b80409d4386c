"""What the defence answers: verdicts on updates and on data, with their reasons."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypeAlias

from fedwarden.tensors import Array

Figures: TypeAlias = Mapping[str, tuple[float, ...]]
"""Named lists of numbers: the evidence behind a verdict."""


class Standing(StrEnum):
    """Whether a client may train, and whether its update can count."""

    ACTIVE = "active"
    PROBATION = "probation"
    """It may train. Its update is judged, but has no weight and counts toward no quorum."""
    EXCLUDED = "excluded"
    BANNED = "banned"
    """An operator keeps it out."""

    @property
    def eligible(self) -> bool:
        return self in (Standing.ACTIVE, Standing.PROBATION)


class Mode(StrEnum):
    """The evidence that a review had."""

    CLEAN_SET = "clean_set"
    UPDATES_ONLY = "updates_only"


@dataclass(frozen=True)
class Reason:
    """A stable code for programs, and a sentence with the figures for people."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


OBSERVE_ONLY = Reason(
    "observe_only",
    "The federation only observes, so the update was used in full. The rest was not enforced:",
)
"""The aggregator puts it before the reasons that it gives a worker, who sees no `Ruling`."""
REVOKED = Reason("banned", "The client's certificate is revoked.")


@dataclass(frozen=True)
class Verdict:
    """The judgement of one client's update.

    The next model is w + Σ weight · scale · (wᵢ − w) over the accepted updates, with
    `buffer_scale` in place of `scale` for buffers, plus the ruling's `correction`. An accepted
    update can have reasons too, such as having been clipped or repaired.
    """

    client_id: str
    accepted: bool
    reasons: tuple[Reason, ...]
    weight: float
    scale: float
    buffer_scale: float
    reputation: float
    """From 0 to 1, after this round."""
    standing: Standing
    """For the next round."""
    plain_weight: float = 0.0
    """Its share of the plain average, which replaces `weight` when nothing is enforced."""
    evidence: Figures = field(default_factory=dict)
    repaired: float = 0.0
    """From 0 to 1: the share of the update's L2 norm that its repair removed."""


@dataclass(frozen=True)
class Ruling:
    """The verdicts of one round, as they are recorded and as they travel."""

    request_id: str
    round: int
    """The federation's count of reviews, from 1."""
    policy: str
    mode: Mode
    enforced: bool
    verdicts: Mapping[str, Verdict]
    warnings: tuple[Reason, ...]
    """What an operator should know about the round as a whole."""
    buffers: tuple[str, ...]
    """The tensors to which `buffer_scale` applies."""
    coefficients: tuple[float, ...] = field(default=(), kw_only=True)
    """The correction's coefficient for each probe direction and trigger. Empty if it has none."""
    triggers: tuple[tuple[float, ...], ...] = field(default=(), kw_only=True, repr=False)
    """The backdoor triggers that the correction unlearns, in the detector's own encoding."""
    correction: dict[str, Array] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    """The repairs and any unlearning, as arrays to add to some of the merged model's float
    tensors. None if there is neither, and in the history, which keeps only the coefficients."""

    @property
    def merged(self) -> dict[str, Verdict]:
        """The verdicts of the updates to merge, with the weights and scales to apply."""
        verdicts: Iterable[Verdict] = self.verdicts.values()
        if not self.enforced:
            verdicts = (
                replace(v, weight=v.plain_weight, scale=1, buffer_scale=1) for v in verdicts
            )
        return {verdict.client_id: verdict for verdict in verdicts if verdict.weight > 0}


@dataclass(frozen=True)
class Review(Ruling):
    """A ruling together with the next global model."""

    weights: dict[str, Any] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Refusal:
    """Some rounds in a row for which the screen refused a client's data."""

    first_round: int
    """0 if it was not recorded."""
    last_round: int | None
    """None while the refusal stands."""
    reasons: tuple[Reason, ...]


@dataclass(frozen=True)
class Screening:
    """The judgement of one client's data, from its Waffle embedding."""

    accepted: bool
    reasons: tuple[Reason, ...]
    score: float
    """Higher is more suspect. Above `threshold`, the client is refused."""
    threshold: float
    embedding: tuple[float, ...] = field(default=(), repr=False)
    refusals: tuple[Refusal, ...] = field(default=(), repr=False, compare=False)
    """In a stored screening, the client's latest refusals, oldest first."""


@dataclass(frozen=True)
class Evaluation:
    """A model's score on a test set."""

    accuracy: float
    """NaN for a task that has no classes, whose `metrics` then lack it."""
    loss: float
    num_examples: int
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Every figure by name, the loss included. By default, the two above."""

    def __post_init__(self) -> None:
        figures = self.metrics or {"accuracy": self.accuracy, "loss": self.loss}
        object.__setattr__(self, "metrics", dict(sorted(figures.items())))
