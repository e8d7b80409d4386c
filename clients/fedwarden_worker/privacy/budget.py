"""A site's privacy budget, and the plan of noise that follows from it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from fedwarden.config.options import check_range
from fedwarden.errors import InputError
from fedwarden.wire.privacy import EMBEDDING, HELD_OUT, STATISTICS
from fedwarden_worker.privacy.accounting import epsilon_of, noise_for

ALSO_SEND = (STATISTICS, EMBEDDING, HELD_OUT)
DELTA, CLIP_NORM = 1e-5, 1.0
LEAST_EPSILON, MOST_EPSILON = 0.01, 1000
LEAST_DELTA, MOST_DELTA = 1e-9, 0.01
ROW_BY_ROW = (
    "Opacus does not give this model's true gradient for each row, so the site takes one row at a "
    "time. The guarantee is the same, and training is slower."
)
_MOST_STEPS = 10**7
"""Of a plan, so that a server's total of rounds cannot exhaust the accountant."""
_NEEDS = {
    STATISTICS: "A study builds its schema from each site's counts and sums.",
    EMBEDDING: "This federation screens its sites by statistics of their images.",
}


@dataclass(frozen=True)
class Plan:
    """The mechanism of every step that a ledger will ever allow.

    Composition is proved for steps that are chosen in advance. With one fixed mechanism, all that
    a server can choose is when to stop.
    """

    noise_multiplier: float
    sample_rate: float
    """The chance that a row is in a step's batch."""
    round_steps: int

    def epsilon(self, steps: int, delta: float) -> float:
        return epsilon_of(self.noise_multiplier, self.sample_rate, steps, delta)


@dataclass(frozen=True)
class Budget:
    """All that a site's updates may ever reveal of one row: (ε, δ)-differential privacy.

    Args:
        epsilon: The most that all its updates may spend together.
        delta: Keep it well below 1 / the number of rows.
        clip_norm: The L2 norm to which each row's gradient is clipped.
        rounds: The rounds over which to spread the budget. By default, those that the federation
            has left when the site first trains.
        rows: The number of training rows to declare and to plan with. By default the true one,
            rounded down to a multiple of `min_rows`.
        also_send: What may leave the site although ε does not cover it: "statistics" for a study,
            "embedding" for the screen, and "held_out" for the figures of held-out rows.
    """

    epsilon: float
    delta: float = DELTA
    clip_norm: float = CLIP_NORM
    rounds: int | None = None
    rows: int | None = None
    also_send: Collection[str] = ()

    def __post_init__(self) -> None:
        check_range("epsilon", self.epsilon, LEAST_EPSILON, MOST_EPSILON)
        check_range("delta", self.delta, LEAST_DELTA, MOST_DELTA)
        check_range("clip_norm", self.clip_norm, 1e-6, 1e6)
        for name in ("rounds", "rows"):
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 1, 2**40, whole=True)
        if isinstance(self.also_send, str) or set(self.also_send) - set(ALSO_SEND):
            raise InputError(
                f"also_send must be a list of {', '.join(ALSO_SEND)}; got {self.also_send!r}."
            )

    def plan(self, sample_rate: float, round_steps: int, rounds_left: int) -> Plan:
        """The least noise with which the budget lasts. The site's own `rounds` comes first."""
        if (rounds := self.rounds or rounds_left) < 1:
            raise InputError(
                "The noise follows from the number of rounds, and the task names no total: "
                "set the privacy budget's `rounds`."
            )
        steps = max(round_steps, min(rounds * round_steps, _MOST_STEPS))
        noise = noise_for(self.epsilon, self.delta, sample_rate, steps)
        return Plan(noise, sample_rate, round_steps)

    def allows(self, plan: Plan, steps: int) -> bool:
        return plan.epsilon(steps, self.delta) <= self.epsilon

    def require(self, release: str) -> None:
        """Refuse to go on unless the site's owner lets this leave outside the budget."""
        if release not in self.also_send:
            raise InputError(
                f"{_NEEDS[release]} Those have no noise, so epsilon would not cover them, and this "
                f'site does not send them. To allow it, add "{release}" to `also_send` in '
                f"[worker.privacy], or give `fedwarden join` the option --also-send {release}. The "
                "model card then names them."
            )

    def declared_rows(self, rows: int, min_rows: int) -> int:
        """The count that may be known: `rows` if the site sets it, or a multiple of `min_rows`."""
        return self.rows or rows - rows % min_rows or rows

    def caution(self, rows: int) -> str:
        if self.delta * rows < 1:
            return ""
        return (
            f"A delta of {self.delta:g} would allow publishing a whole row of {rows:,}: "
            f"set it well below {1 / rows:.1g}."
        )


def poisson_schedule(rows: int, batch_size: int, epochs: int) -> tuple[float, int]:
    """The sample rate and the steps of a round, in which a row is seen about `epochs` times."""
    return min(1.0, batch_size / rows), epochs * math.ceil(rows / batch_size)
