"""All that a policy may ask about a round's updates. No answer holds an update."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import InputError
from fedwarden.measure.copies import Copies, may_hold_copies
from fedwarden.measure.coverage import coverage_gap
from fedwarden.measure.gains import Gains
from fedwarden.measure.layers import LayerComparison
from fedwarden.measure.panel import nearest_gap, panel_of
from fedwarden.measure.sketches import Sketches
from fedwarden.measure.teaching import Teaching
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Lead, Trigger

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet
    from fedwarden.tasks.group_gradients import GroupGradients
    from fedwarden.triggers.probes import TriggerProbes
    from fedwarden.triggers.spaces import Space


@dataclass(frozen=True)
class Norms:
    """The L2 norms of one part of n updates: their parameters, or their buffers."""

    total: Array
    by_tensor: Mapping[str, Array]


@dataclass(frozen=True)
class Geometry:
    """How n updates lie beside each other."""

    sketches: Array
    """n x 256 numbers that keep the updates' inner products, here and with other rounds."""
    model_sketch: Array
    copies: Copies
    votes: Array
    """Each update's say in a median. Copies share one, and non-voters have none."""
    sign_balance: Array
    """From −1, if all of its values lie below the voters' median, to 1 if all lie above."""
    peers: Array
    """The rows of the voters, or of a secret draw of them, that are not copies."""
    layers: LayerComparison
    """With those peers."""


def probes_of(clean: "CleanSet", deltas: Measurable) -> "GroupGradients":
    """The round's probe directions, in the tensors that most of its updates train.

    So a correction never moves a frozen layer, and no minority can make it.
    """
    from fedwarden.tasks.group_gradients import GroupGradients

    layout = deltas.layout
    enough = max(1, np.count_nonzero(deltas.norms(layout.floats)) / 2)
    names = [name for name in layout.parameters if np.count_nonzero(deltas.norms([name])) >= enough]
    batch_statistics = bool(np.count_nonzero(deltas.norms(layout.buffers)) >= enough)
    return GroupGradients(clean, deltas.base, names, batch_statistics)


def trigger_probes_of(probes: "GroupGradients | None", number: int) -> "TriggerProbes | None":
    """None where no trigger can be searched for."""
    if not probes or not probes.names or isinstance(space := probes.clean.trigger_space, Exception):
        return None
    from fedwarden.triggers.probes import TriggerProbes

    return TriggerProbes(probes, space, number)


class Meter:
    """Measures the updates of one round. Each answer has a row an update, in the round's order."""

    def __init__(
        self,
        deltas: Measurable,
        probes: "GroupGradients | None" = None,
        trigger_probes: "TriggerProbes | None" = None,
        secret: bytes = b"",
    ) -> None:
        self.secret = secret
        """If given, a policy takes it in place of a random key, so a retry asks nothing new."""
        self._deltas, self._probes, self._trigger_probes = deltas, probes, trigger_probes

    @property
    def clean(self) -> "CleanSet | None":
        return self._probes.clean if self._probes else None

    def norms(self) -> tuple[Norms, Norms]:
        """Of the parameters, and of the buffers."""
        deltas, layout = self._deltas, self._deltas.layout
        parameters, buffers = (
            Norms(deltas.norms(names), {name: deltas.norms([name]) for name in names})
            for names in (layout.parameters, layout.buffers)
        )
        return parameters, buffers

    def geometry(
        self, key: bytes, round_number: int, voters: Array, copy_gap: Callable[[float], float]
    ) -> Geometry:
        """`key` chooses the samples. `voters` marks the updates that set the medians.

        `copy_gap` takes the median of 1 − cosine between nearest neighbours, and gives the value
        below which two updates are copies. It must never fall as that median grows.
        """
        deltas = self._deltas
        sketches, panel = Sketches.of(deltas, key), panel_of(voters, key, round_number)
        limit = 0.0
        if may_hold_copies(deltas, sketches.updates, copy_gap(math.inf)):
            limit = copy_gap(nearest_gap(deltas, voters, panel))
        copies = Copies.of(deltas, sketches.updates, limit)
        votes = voters / np.maximum(1, copies.count(voters))
        peers = panel[votes[panel] == 1]
        rng = np.random.default_rng([round_number, int.from_bytes(key), 2])
        layers = LayerComparison.of(deltas, peers, rng, key)
        balance = sketches.sign_balance(votes)
        return Geometry(sketches.updates, sketches.model, copies, votes, balance, peers, layers)

    def products_with_sum(self, coefficients: Array) -> Array:
        """⟨uᵢ, Σ cⱼuⱼ⟩."""
        return self._plain.dot_with_mix(coefficients)

    def probed(
        self, *, calibrated: bool, triggers: Sequence[Trigger]
    ) -> tuple[Gains, Gains | None, Teaching | None]:
        """The inner products with all of the probe directions, from one reading of the updates.

        They are the gains; with `calibrated` the same where a shift of all outputs neither gains
        nor harms, which takes more passes over the clean set; and the teaching of the triggers.
        """
        assert self._probes is not None
        groups = [self._probes, *[replace(self._probes, calibrated=True)] * calibrated]
        taught = self._trigger_probes.of(triggers) if self._trigger_probes and triggers else None
        parts = self._deltas.dots([one.directions for one in (*groups, taught) if one])
        gains = list(map(Gains.of, groups, parts))
        teaching = Teaching.of(taught, parts[-1], self._deltas) if taught else None
        return gains[0], gains[1] if calibrated else None, teaching

    def coverage_gap(self, geometry: Geometry, rng: np.random.Generator) -> float:
        """How far the clean set's inputs are from those of the peers."""
        assert self._probes is not None
        return coverage_gap(self._probes, geometry.layers.samples, rng)

    @property
    def trigger_space(self) -> "Space | None":
        """None where no trigger can be searched for."""
        return self._trigger_probes.space if self._trigger_probes else None

    def search(self, leads: Sequence[Lead], coefficients: Array) -> list[Lead]:
        """Advance the search on the merged step Σ cᵢuᵢ, which every client is about to see."""
        assert self._probes is not None
        assert self._trigger_probes is not None
        step = self._deltas.weighted_sum(self._probes.names, coefficients)
        return self._trigger_probes.search(leads, step)

    def class_losses(self, row: int) -> Array:
        """The clean loss of one client's model on each class. It is not linear in the update."""
        assert self.clean is not None
        deltas = self._plain
        # An integer tensor may be an index, with which a client could crash the model.
        trained = {name: deltas.members[row][name] for name in deltas.layout.floats}
        return self.clean.class_losses({**deltas.base, **trained})

    def class_losses_of_sum(self, coefficients: Array) -> Array:
        """The same of the model w + Σ cᵢuᵢ."""
        assert self.clean is not None
        return self.clean.class_losses(self._plain.mix(coefficients))

    @property
    def _plain(self) -> Deltas:
        if not isinstance(self._deltas, Deltas):
            raise InputError("The policy needs the updates, which secure aggregation hides.")
        return self._deltas
