"""Everything that is measured of a round, before anything is decided."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.base import Round
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.concert import Concert
from fedwarden.policies.hardened.copies import Copies
from fedwarden.policies.hardened.habits import Habits
from fedwarden.policies.hardened.imprint import Imprint
from fedwarden.policies.hardened.merit import Merit
from fedwarden.policies.hardened.notes import recall
from fedwarden.policies.hardened.panel import Panel
from fedwarden.policies.hardened.peers import Peers, Typical
from fedwarden.policies.hardened.relabelling import Relabelling
from fedwarden.policies.hardened.sketches import Sketches
from fedwarden.stores.records import ClientRecord, Memory
from fedwarden.tensors import Array

_MAX_CLASSES_IN_EVIDENCE = 128
_MAX_T = 99


@dataclass(frozen=True)
class Facts:
    """Each array has one entry an update."""

    round: Round
    vouched: Array
    peers: Peers
    panel: Panel
    copies: Copies
    lengths: Array
    length: Typical
    buffer_length: Typical
    count: Typical
    peak: float
    """The greatest typical length of late."""
    lean: Array
    habits: Habits
    merit: Merit | None
    """None without a clean set."""
    relabelling: Relabelling | None
    """None without a clean set that has classes."""
    imprint: Imprint | None
    """Also None unless the model has a dense layer for images."""
    concert: Concert | None
    """None where `relabelling` is."""

    @classmethod
    def of(
        cls,
        round_: Round,
        memory: Memory,
        records: Sequence[ClientRecord],
        without: Collection[str],
    ) -> "Facts":
        """Measure at least one update. `memory` holds the key, and `without` unused signals."""
        deltas, layout = round_.deltas, round_.deltas.layout
        clients = [one.memory for one in records]
        vouched = np.array([one.vouched for one in records])
        lengths = deltas.norms(layout.parameters)
        voters = round_.active & (lengths > 0)
        sketches = Sketches.of(deltas, memory["key"])
        panel = Panel.of(deltas, voters, memory["key"], round_.number)
        copies = Copies.none(len(deltas))
        if "copied" not in without:
            copies = Copies.of(deltas, sketches.updates, panel, voters)
        peers = Peers(voters / np.maximum(1, copies.count(voters)), memory)
        length = peers.typical("norm", lengths)
        buffer_length = peers.typical("buffer_norm", deltas.norms(layout.buffers))
        merit, relabelling, imprint, concert = None, None, None, None
        if round_.clean is not None:
            from fedwarden.tasks.validation_gain import gains

            normalised = buffer_length.high > 0
            found = gains(round_.clean, deltas, batch_statistics=normalised)
            merit = Merit.of(found, lengths, peers, clients)
            if "backdoor" not in without:
                relabelling, imprint = _backdoor_signs(
                    round_, found.scores, length.now, peers, clients, batch_statistics=normalised
                )
        if relabelling:
            concert = Concert.of(relabelling, imprint, round_.active & ~vouched, peers, clients)
        return cls(
            round=round_,
            vouched=vouched,
            peers=peers,
            panel=panel,
            copies=copies,
            lengths=lengths,
            length=length,
            buffer_length=buffer_length,
            count=peers.typical("count", round_.counts),
            peak=max(length.low, limits.PEAK_FADING * recall(memory, "peak", 1)[0]),
            lean=sketches.lean(peers.votes),
            habits=Habits.of(sketches, clients),
            merit=merit,
            relabelling=relabelling,
            imprint=imprint,
            concert=concert,
        )

    @property
    def sizes(self) -> Array:
        """Each update's length over the typical one."""
        return ratio(self.lengths, self.length.high)

    @property
    def effects(self) -> Array:
        """Its effect on the clean set's answers over the typical one, or else its size."""
        if self.merit is None:
            return self.sizes
        return ratio(self.merit.now.spread, self.merit.effect.high, default=1)

    @property
    def training(self) -> Array:
        """How many times longer than a typical client's its count would let it train."""
        return np.asarray(np.maximum(1, self.round.counts / self.count.now))

    @property
    def federation_notes(self) -> dict[str, Array | float]:
        effects = {"effects": self.merit.effect.history} if self.merit else {}
        watch = {"watch": self.concert.watch} if self.concert else {}
        return {
            "norm": self.length.history,
            "buffer_norm": self.buffer_length.history,
            "count": self.count.history,
            "peak": self.peak,
            **effects,
            **watch,
        }

    @property
    def client_notes(self) -> dict[str, Array]:
        parts = (self.habits, self.merit, self.relabelling, self.imprint, self.concert)
        return {name: one for part in parts if part for name, one in part.notes.items()}

    @property
    def evidence(self) -> dict[str, Array]:
        figures = {"size": self.sizes, "pull": self.habits.score, "lean": self.lean}
        figures["likeness"] = self.habits.likeness
        if merit := self.merit:
            now, lately = (gain.t.clip(-_MAX_T, _MAX_T) for gain in (merit.now, merit.lately))
            figures |= {"gain": now, "effect": self.effects, "recent_gain": lately}
            figures["potency"] = merit.potency
            if 0 < merit.by_class.shape[1] <= _MAX_CLASSES_IN_EVIDENCE:
                figures["class_gains"] = merit.by_class
        return figures


def _backdoor_signs(
    round_: Round,
    scores: Array | None,
    typical: float,
    peers: Peers,
    clients: Sequence[Memory],
    *,
    batch_statistics: bool,
) -> tuple[Relabelling | None, Imprint | None]:
    """Each where the task and the model allow it. `scores` are the global model's."""
    from fedwarden.tasks.dense import DenseLayer

    clean, deltas = round_.clean, round_.deltas
    if clean is None or not 0 < clean.classes <= limits.MAX_CLASSES:
        return None, None
    parameters = deltas.layout.parameters
    trained = any(deltas.base[name].size for name in parameters)
    if not trained or scores is None or not np.isfinite(scores).all():
        return None, None
    rng = np.random.default_rng([round_.number, int.from_bytes(peers.memory["key"]), 1])
    relabelling = Relabelling.of(
        round_,
        clean,
        scores,
        typical,
        peers.single,
        rng,
        clients,
        batch_statistics=batch_statistics,
    )
    layer = DenseLayer.of(clean, deltas.base, parameters, batch_statistics)
    return relabelling, Imprint.of(round_, layer, rng, peers, clients) if layer else None
