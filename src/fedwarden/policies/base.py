"""What a policy is: a function from a round's measurements and a state to a plan."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from fedwarden.config.options import build
from fedwarden.measure.meter import Meter
from fedwarden.stores.records import ClientRecord, Memory
from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Trigger
from fedwarden.verdicts import Figures, Reason

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet


@dataclass(frozen=True)
class Round:
    """The eligible clients whose updates are well formed, in the order of their ids."""

    number: int
    client_ids: tuple[str, ...]
    counts: Array
    """The numbers of examples that the clients claim, all positive."""
    active: Array
    """False for probationers, who are judged but take no part in the round's statistics."""
    malformed: tuple[str, ...]
    """Eligible clients whose update was rejected for its form. Their records still change."""
    weight_factors: Mapping[str, float] = field(default_factory=dict)
    """By which some clients' weights must be multiplied, in a plan that has a correction."""


@dataclass(frozen=True)
class State:
    """The policy's own state for the federation, and the records of the round's clients."""

    memory: Memory
    clients: Mapping[str, ClientRecord]


@dataclass(frozen=True)
class Finding:
    """A policy's judgement of one update."""

    weight: float
    """Relative to the others. Zero rejects the update."""
    reasons: tuple[Reason, ...] = ()
    scale: float = 1.0
    buffer_scale: float = 1.0
    evidence: Figures = field(default_factory=dict)
    repaired: float = 0.0


@dataclass(frozen=True)
class Plan:
    """A finding for each of `Round.client_ids`, the correction, and the next state."""

    findings: Mapping[str, Finding]
    state: State
    warnings: tuple[Reason, ...] = ()
    coefficients: tuple[float, ...] = ()
    """Of each probe direction in the correction, in the order of the gains. Empty for none."""
    triggers: tuple[Trigger, ...] = ()
    """Those that the correction unlearns. The last coefficients are the norms of those steps."""


class Policy(ABC):
    """Subclasses are frozen dataclasses whose fields are their options."""

    name: ClassVar[str]
    memory_version: ClassVar[int] = 1
    """The version of what it writes in the state's memory."""
    evidence_version: ClassVar[int] = 0
    """Rises when a figure of its evidence changes meaning. It is stored with each review."""
    needs_updates: ClassVar[bool] = False
    """Whether it runs single updates or their mixes, which secure aggregation hides."""

    def sample_key(self, memory: Memory, secret: bytes) -> bytes | None:
        """The key that it will give to `Meter.geometry`, so that the first pass takes the sample.

        `secret` is the meter's.
        """
        return None

    def measure(self, round_: Round, state: State, meter: Meter) -> Any:
        """Take the measurements that `decide` needs. It needs none by default."""
        return None

    @abstractmethod
    def decide(self, round_: Round, state: State, measured: Any) -> Plan:
        """Judge a round. Pure: a review that loses a race to the store is run again."""

    def follow(self, memory: Memory, coefficients: Array, meter: Meter) -> Memory:
        """Study the step Σ cᵢuᵢ that the plan merges, and give the memory for the next round."""
        return memory

    def caution(self, clean: "CleanSet | None") -> str | None:
        """What to warn of at start-up, given the clean set that the policy will have."""
        return None

    @staticmethod
    def of(policy: "Policy | str", **options: Any) -> "Policy":
        """The policy of that name, with options: `Policy.of("triguard", warmup_rounds=10)`."""
        from fedwarden.policies import POLICIES

        return policy if isinstance(policy, Policy) else build("policy", POLICIES, policy, options)
