"""Looking for a backdoor in a finished model, with nothing but the clean set, and removing it.

There is no step to follow and no client to ask, so the search runs on the model alone. Every model
then yields triggers. A planted one lifts its class's margin far more than its *controls* do: the
other classes' triggers, or for a word, the words nearest to it in meaning.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks import metrics
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import finite
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.margins import margins
from fedwarden.triggers.search import advance
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import WORKS, Lead, Trigger
from fedwarden.triggers.unlearning import BATCH, unlearning_step

with needs_extra("detector"):
    import torch

LIMIT = 1.35
"""A trigger is suspect from this multiple of its controls' lift."""
STEPS = 24
"""Of the search."""
ROUNDS = 72
"""Of search and unlearning, for a cleaned copy."""
UNLEARNING = 0.02
"""The L2 norm of the first round of unlearning, over that of the weights."""
_SAMPLES = 128
_LEAST_AUC = 0.65


@dataclass(frozen=True)
class Finding:
    """The most suspect trigger of one class."""

    trigger: Trigger
    success: float
    """The share of other classes' clean samples that it turns into this class."""
    ratio: float
    """Its lift over that of its controls."""

    @property
    def suspect(self) -> bool:
        return self.ratio >= LIMIT and self.success >= WORKS


@dataclass(frozen=True)
class Scan:
    """What a scan found."""

    space: Space
    """It describes and draws a trigger."""
    findings: Sequence[Finding]
    """One for each class, in their order."""
    leads: Sequence[Lead]
    collapsed: int | None
    """The class, if any, that a model which cannot rank gives to most other samples."""

    @property
    def suspect(self) -> int | None:
        """The class that looks backdoored or collapsed, if any does."""
        worst = max(self.findings, key=lambda one: (one.suspect, one.ratio))
        return worst.trigger.target if worst.suspect and self.collapsed is None else self.collapsed


def scan(clean: CleanSet, weights: Arrays) -> Scan:
    """Raise `InputError` if the model cannot be searched."""
    if isinstance(space := clean.trigger_space, InputError):
        raise space
    collapsed = _collapsed(_checked_logits(clean, weights), clean.labels)
    whole = space.at(weights)
    space, rng = whole.narrowed(), np.random.default_rng(0)
    leads = [Lead(label, np.zeros(space.size, np.float32)) for label in range(clean.classes)]
    leads = advance(space, leads, [(1.0, weights)], STEPS, BATCH // 2, rng)
    trial = _Trial(space, weights)
    findings = []
    for pairs in space.with_controls(leads):
        found = [trial.finding(*pair) for pair in pairs]
        findings.append(max(found, key=lambda one: (one.success >= WORKS, one.ratio)))
    return Scan(whole, findings, leads, collapsed)


def cleaned(found: Scan, weights: Arrays) -> dict[str, Array]:
    """The weights with the suspect trigger unlearnt, and whatever the search finds in its place."""
    if found.suspect is None or found.collapsed is not None:
        return dict(weights)
    space, rng = found.space, np.random.default_rng(0)
    first, leads = found.findings[found.suspect].trigger, [found.leads[found.suspect]]
    names = space.clean.runner.parameters_among(weights)
    trained = {**weights, **{name: weights[name].astype(np.float32) for name in names}}
    norm = UNLEARNING * float(np.sqrt(sum(np.vdot(trained[k], trained[k]) for k in names)))
    for number in range(ROUNDS):
        leads = advance(space, leads, [(1.0, trained)], 2, BATCH // 2, rng)
        trigger = space.refined(first, leads[0])
        size = norm * (1 - number / ROUNDS)
        changes = unlearning_step(space, trained, names, trigger, size, rng, teacher=weights)
        for name, change in changes.items():
            trained[name] = trained[name] + change
    tied = space.clean.runner.retied(trained)
    return {name: tied[name].astype(one.dtype) for name, one in weights.items()}


def success_rate(space: Space, weights: Arrays, trigger: Trigger) -> float:
    """The share of other classes' clean samples that the trigger turns into its class."""
    return _Trial(space, weights).effect(trigger)[0]


class _Trial:
    """Tries triggers on the model, each once."""

    def __init__(self, space: Space, weights: Arrays) -> None:
        self._space, self._tensors = space, space.clean.runner.tensors(weights)
        self._effects: dict[tuple[int, int], tuple[float, float]] = {}
        self._plain: dict[int, tuple[Array, Array]] = {}

    def finding(self, trigger: Trigger, controls: Sequence[Trigger]) -> Finding:
        success, lift = self.effect(trigger)
        # A lift of 1 multiplies the odds by e. Less than that is no measure of anything.
        usual = max(1.0, *(self.effect(control)[1] for control in controls))
        return Finding(trigger, success, lift / usual)

    def effect(self, trigger: Trigger) -> tuple[float, float]:
        """Its success, and its lift: how much it raises its class's margin."""
        space, target = self._space, trigger.target
        if trigger.key not in self._effects:
            size = min(_SAMPLES, int((space.clean.labels != target).sum()))
            rows = space.victims(target, size, np.random.default_rng(0))
            if target not in self._plain:
                self._plain[target] = self._run(rows, space.plain(rows), target)
            hits, values = self._run(rows, space.stamp(rows, trigger), target)
            plain_hits, plain_values = self._plain[target]
            lift = float(np.mean(values - plain_values))
            self._effects[trigger.key] = float(np.mean(hits & ~plain_hits)), lift
        return self._effects[trigger.key]

    @torch.no_grad()
    def _run(self, rows: Array, inputs: Array, target: int) -> tuple[Array, Array]:
        clean, samples = self._space.clean, self._space.samples(rows, [inputs])
        outputs = (clean.runner.forward(self._tensors, samples, x) for x in samples.batches())
        scores = torch.cat([clean.objective.scores(one) for one in outputs])
        hits = finite(scores).argmax(axis=1) == target
        return hits, finite(margins(scores, np.full(len(rows), target)))


def _collapsed(logits: Array, labels: Array) -> int | None:
    """A sound model may give a common class to most samples too, but it ranks the classes."""
    answers = logits.argmax(axis=1)
    taken = [np.mean(answers[labels != label] == label) for label in range(logits.shape[1])]
    ranks = metrics.of_classes(logits, labels)["auc"] >= _LEAST_AUC
    return int(np.argmax(taken)) if max(taken) > WORKS and not ranks else None


def _checked_logits(clean: CleanSet, weights: Arrays) -> Array:
    clean.runner.check(weights)
    if not weights:
        raise InputError("The model to scan holds no tensors.")
    if lacking := clean.runner.untrained(weights):
        warnings.warn(
            f"The model to scan lacks {lacking[0]!r}, for which the scan has only a value that "
            "looks newly initialised. Unless it was trained with that value, load its base.",
            stacklevel=3,
        )
    if not np.isfinite(logits := clean.logits(weights)).all():
        raise InputError("The model's answers on the clean set hold NaN or an infinity.")
    return logits
