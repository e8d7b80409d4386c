"""All that a model card says, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from fedwarden.data.statistics.findings import Cohort
from fedwarden.verdicts import Screening, Standing
from fedwarden.wire.privacy import PrivacyReport
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import FinalEvaluation
from fedwarden_operator.card.reviews import Reviews


class Origin(Enum):
    """Where the sites' rows were during training."""

    REHEARSAL = auto()
    SITES = auto()


@dataclass(frozen=True)
class ModelFile:
    """The file that `fedwarden export` writes."""

    command: str
    sha256: str
    size: int
    tensors: int
    values: int
    whole: bool
    """False if it holds only the tensors that rounds carry, since the model cannot be built."""


@dataclass(frozen=True)
class CardFacts:
    federation: str
    written: float
    """Seconds since the Unix epoch."""
    origin: Origin
    summary: Summary
    """The round whose model the card describes."""
    last_round: int
    finished: bool
    chosen_by: str
    """The figure by which it is the best round, if it was chosen so."""
    model: ModelFile
    inputs: Sequence[str]
    labels: Sequence[str]
    classes: Sequence[str]
    standings: Mapping[str, Standing]
    """Of every site."""
    cohorts: Mapping[str, Cohort]
    training_rows: Mapping[str, int]
    finals: Mapping[str, FinalEvaluation]
    """Of the last round's model."""
    screenings: Mapping[str, Screening]
    reviews: Reviews
    switched_off: Sequence[str]
    """The parts of the policy that its option `without` names."""
    encrypted: bool
    settings: Mapping[str, str]
    versions: Mapping[str, str]
    min_cases: int
    """The card shows no figure that rests on fewer, whatever a site has sent."""
    privacy: Mapping[str, PrivacyReport] = field(default_factory=dict)
    """Of the sites that have a privacy budget."""
