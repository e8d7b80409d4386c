"""All that the policy knows of a round's updates."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.gains import Gains
from fedwarden.measure.meter import Geometry, Meter, Norms
from fedwarden.measure.teaching import Teaching
from fedwarden.policies.base import Round, State
from fedwarden.policies.hardened.backdoor.watchlist import Watchlist
from fedwarden.policies.hardened.bounds import capped_counts
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.scores import ramp
from fedwarden.policies.hardened.signals.copies import copy_gap
from fedwarden.policies.hardened.signals.opposition import Dissent

COVERAGE_GAP = (0.8, 1.2)
"""A clean set from the clients' own source seldom passes the first, even under label skew."""


@dataclass(frozen=True)
class Measurements:
    """Small arrays, with one row an update."""

    key: bytes
    """The federation's secret, which chose the samples."""
    parameters: Norms
    buffers: Norms
    geometry: Geometry
    gains: Gains | None = None
    """None without a clean set."""
    uncovered: float = 0.0
    """From 0 to 1: how clearly the clean set is of another source than most clients."""
    teaching: Teaching | None = None
    """None where no trigger is searched for."""
    calibrated: Gains | None = None
    """None unless a client is a suspect for `harmful`."""

    @classmethod
    def of(
        cls,
        round_: Round,
        state: State,
        meter: Meter,
        key: bytes,
        without: Collection[str],
        count_cap: float,
    ) -> "Measurements":
        parameters, buffers = meter.norms()
        voters = round_.active & (parameters.total > 0)
        gap = (lambda _: 0.0) if "copied" in without else copy_gap
        geometry = meter.geometry(key, round_.number, voters, gap)
        if meter.clean is None:
            return cls(key, parameters, buffers, geometry)
        # The next measurements depend on who dissents, which `decide` works out again.
        memories = [state.clients[name].memory for name in round_.client_ids]
        counts = capped_counts(round_.counts, Peers(geometry.votes, state.memory), count_cap)
        suspect = Dissent.of(geometry, counts, memories).suspect.any()
        triggers = []
        if "backdoor" not in without and (space := meter.trigger_space):
            triggers = Watchlist.recall(state.memory, space).triggers(space)
        gains, calibrated, teaching = meter.probed(calibrated=bool(suspect), triggers=triggers)
        rng = np.random.default_rng([round_.number, int.from_bytes(key), 3])
        uncovered = float(ramp(meter.coverage_gap(geometry, rng), COVERAGE_GAP))
        return cls(key, parameters, buffers, geometry, gains, uncovered, teaching, calibrated)
