"""The `[worker.privacy]` table."""

from typing import Literal

from pydantic import Field

from fedwarden.config.settings import Location, Section
from fedwarden_worker.privacy import budget


class PrivacySettings(Section):
    """A site's budget of differential privacy."""

    epsilon: float = Field(ge=budget.LEAST_EPSILON, le=budget.MOST_EPSILON)
    """The ε that all the site's updates may ever spend together. Lower is more private."""
    delta: float = Field(budget.DELTA, ge=budget.LEAST_DELTA, le=budget.MOST_DELTA)
    """The δ of the guarantee. Keep it well below 1 / the number of rows."""
    clip_norm: float = Field(budget.CLIP_NORM, ge=1e-6, le=1e6)
    """The L2 norm to which each row's gradient is clipped. It does not change ε."""
    rounds: int | None = Field(default=None, ge=1, le=2**40)
    """The rounds over which to spread the budget. By default, those that the federation has left
    when the site first trains."""
    rows: int | None = Field(default=None, ge=1, le=2**40)
    """The number of training rows to declare and to plan with. By default the true one, rounded
    down to a multiple of `min_rows`."""
    also_send: tuple[Literal["statistics", "embedding", "held_out"], ...] = ()
    """What may leave although ε does not cover it: a study's `statistics`, the screen's
    `embedding`, and the figures of `held_out` rows."""
    ledger_dir: Location | None = None
    """The ledger's folder, by default the site's own. Name the same one in every federation that
    trains on these rows."""

    def as_budget(self) -> budget.Budget:
        return budget.Budget(**self.model_dump(exclude={"ledger_dir"}))
