"""From a target-class score and a spectral signature to an anomaly score, a class and a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.meter import Meter
from fedwarden.measure.spectra import Spectra
from fedwarden.policies.base import Round
from fedwarden.policies.hardened.backdoor import limits, trigger
from fedwarden.policies.hardened.backdoor.collusion import Collusion, shared_patterns
from fedwarden.policies.hardened.backdoor.spectral import SpectralSignature
from fedwarden.policies.hardened.backdoor.target_class import TargetClass, push_units
from fedwarden.policies.hardened.backdoor.trigger import Trigger
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.scores import NOTABLE, Scores, ramp
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array
from fedwarden.verdicts import Figures


@dataclass(frozen=True)
class Backdoors:
    """What was measured of backdoors in one round."""

    scores: Scores
    new: Array
    """Whether a client has too few rounds for a backdoor to show."""
    watch: Array
    """What to remember of the federation."""

    @classmethod
    def of(
        cls,
        round_: Round,
        meter: Meter,
        peers: Peers,
        judged: Array,
        credence: Array,
        memories: Sequence[Memory],
    ) -> "Backdoors | None":
        """None unless the task has classes.

        `judged` marks the clients that it may accuse. A push's score is multiplied by `credence`.
        """
        clean, norms = meter.clean, meter.norms()[0].total
        if clean is None or clean.classes > limits.MAX_CLASSES:
            return None
        if (chances := meter.log_probabilities()) is None:
            return None
        rng = np.random.default_rng([round_.number, int.from_bytes(peers.memory["key"]), 1])
        units = push_units(norms, peers.running("norm", norms).now, round_.counts)
        pushes = TargetClass.of(meter, chances, units, peers.single, rng, memories)
        signature, twins = None, np.zeros(len(norms))
        if spectra := meter.spectra(rng):
            figures = spectra.prominence()
            signature = SpectralSignature.of(figures, clean.classes, round_.counts, peers, memories)
            twins = shared_patterns(spectra, signature.now, judged & peers.single)
        collusion = Collusion.of(pushes.excess, twins, judged, peers, memories)
        scores = _scores(pushes, signature, collusion, spectra, clean.class_names, credence)
        return cls(scores, pushes.new, collusion.watch)


def _scores(
    pushes: TargetClass,
    signature: SpectralSignature | None,
    collusion: Collusion,
    spectra: Spectra | None,
    names: list[str],
    credence: Array,
) -> Scores:
    pushing = _score(pushes.now, pushes.lately, limits.PUSH, limits.PUSH_NOW, limits.SUDDEN_PUSH)
    evidence = {"push": pushes.now, "recent_push": pushes.lately, "concert": collusion.values}
    marking, memory = np.zeros(len(pushing)), pushes.memory | collusion.memory
    if signature:
        ramps = limits.IMPRINT, limits.IMPRINT_NOW, limits.SUDDEN_IMPRINT
        marking = _score(signature.now, signature.lately, *ramps)
        evidence |= {"imprint": signature.now, "recent_imprint": signature.lately}
        memory |= signature.memory
    shared = limits.IN_CONCERT * collusion.now
    with_others = shared > np.maximum(pushing, marking)
    targets = np.where(with_others & ~collusion.marked, collusion.target, pushes.target)
    pushing = np.maximum(pushing, shared * ~collusion.marked) * credence
    marking = np.maximum(marking, shared * collusion.marked)
    present = np.maximum(pushing, marking)
    values = np.maximum(
        present, limits.IN_CONCERT * collusion.values * np.maximum(credence, collusion.marked)
    )

    exhibits: dict[int, Figures] = {}
    for row in np.flatnonzero(present >= NOTABLE).tolist():
        picture, known = None, pushing[row] >= NOTABLE
        if spectra and (values[row] >= 1 or not known):
            targets[row], pattern = spectra.pattern(row, int(targets[row]) if known else None)
            picture = Trigger.of(pattern) if values[row] >= 1 else None
        shown = {trigger.KEY: picture.figures} if picture else {}
        exhibits[row] = {"backdoor_class": (float(targets[row]),), **shown}

    def explain(row: int) -> str:
        if present[row] < min(values[row], NOTABLE):
            return (
                "Its sender's earlier updates taught the same class or pattern as another "
                "client's, as a backdoor's do. That lapses if it does not recur."
            )
        marked = marking[row] > pushing[row]
        inputs = "one pattern that clean images lack" if marked else "inputs of other classes"
        taught = (
            f"It teaches the model to answer {names[targets[row]]} for {inputs}, as a backdoor does"
        )
        if with_others[row]:
            return f"{taught}. Alone that proves little, but it is not the only client to do so."
        if signature and marked:
            return (
                f"{taught}. The pattern stands out {signature.now[row]:.1f} times as much as the "
                f"median, and {signature.lately[row]:.1f} times in its sender's recent updates."
            )
        return (
            f"{taught}: {pushes.now[row]:.1f} times as much as chance explains, and "
            f"{pushes.lately[row]:.1f} times in its sender's recent updates."
        )

    return Scores(values, explain, evidence, memory, exhibits)


def _score(
    now: Array,
    lately: Array,
    record: Mapping[float, float],
    still: tuple[float, float],
    sudden: tuple[float, float],
) -> Array:
    lasting = np.minimum(np.interp(lately, list(record), list(record.values())), ramp(now, still))
    return np.asarray(np.maximum(lasting, limits.ONE_ROUND * ramp(now, sudden)))
