"""The probe step for backdoors: the direction in weight space that teaches each trigger.

It is the gradient of the trigger's *lift*: its target's margin on clean samples that carry the
trigger, less that on the same samples without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.gradients import Gradients, finite
from fedwarden.tasks.group_gradients import Direction, GroupGradients
from fedwarden.tasks.outputs import Outputs
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.margins import margins
from fedwarden.triggers.search import advance
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import Lead, Trigger
from fedwarden.triggers.unlearning import unlearning_step
from fedwarden.triggers.whitening import Whitening, flatten

with needs_extra("detector"):
    import torch

LOOK_AHEAD = 5
"""The search compares the global model with itself after this many of the round's steps."""
STEPS = 2
"""Of the search, for each lead in each round. The most suspect takes four times as many."""
SAMPLE = 0.05
"""The share of the clean set on which a trigger is probed, and a step of the search is taken."""
_SAMPLES = (8, 32)
"""The fewest and the most that this may be."""


@dataclass(frozen=True)
class Probe:
    """What one trigger does to the global model."""

    direction: Direction
    """The whitened gradient of its lift, at norm 1."""
    success: float
    """The share of other classes' samples that get its target with it, and not without."""


class TriggerProbes:
    """They follow from the global model, the clean set and the round's number alone."""

    def __init__(self, groups: GroupGradients, space: Space, number: int) -> None:
        self._groups, self._number = groups, number
        self.space = space.at(groups.weights)
        self._samples = int(np.clip(SAMPLE * len(space.clean.samples), *_SAMPLES))

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.of(self._groups)

    def batches(self, triggers: Sequence[Trigger]) -> Iterator[list[Probe]]:
        """A probe for each trigger, as many at a time as may be held."""
        held = self._groups.held
        return (self._of(triggers[at : at + held]) for at in range(0, len(triggers), held))

    def unlearn(self, trigger: Trigger, norm: float) -> dict[str, Array]:
        """A change of the model, of at most about that L2 norm."""
        groups = self._groups
        return unlearning_step(
            self.space, groups.weights, groups.names, trigger, norm, self._rng(*trigger.key)
        )

    def search(self, leads: Sequence[Lead], step: Arrays) -> list[Lead]:
        """Follow what the round's merged step teaches beyond the clean set."""
        whitening, weights = self._whitening, self._groups.weights
        ahead = flatten(step, whitening.sizes, torch.empty_like(whitening.scales))
        distance = LOOK_AHEAD * torch.linalg.vector_norm(ahead).nan_to_num(0, 0, 0)
        later = {
            name: weights[name] + values.reshape(weights[name].shape)
            for name, values in whitening.named(whitening.apply(ahead[None])[0] * distance).items()
        }
        models = [(1.0, {**weights, **later}), (-1.0, weights)]
        search = partial(advance, self.space, models=models, batch=self._samples, rng=self._rng())
        leads = search(leads, steps=STEPS)
        first = int(np.argmax([lead.suspicion for lead in leads]))
        (leads[first],) = search([leads[first]], steps=3 * STEPS)
        return leads

    def _of(self, triggers: Sequence[Trigger]) -> list[Probe]:
        clean, groups, whitening = self.space.clean, self._groups, self._whitening
        vectors = torch.empty(len(triggers), len(whitening.scales))
        with torch.inference_mode(False), torch.enable_grad():
            # A batch's own statistics would normalise the trigger away.
            gradients = Gradients(clean, clean.runner.tensors(groups.weights), groups.names, False)
            successes = [
                self._lift(gradients, *pair) for pair in zip(triggers, vectors, strict=True)
            ]
        return list(map(Probe, map(whitening.named, whitening.apply(vectors)), successes))

    def _lift(self, gradients: Gradients, trigger: Trigger, out: torch.Tensor) -> float:
        """Write the gradient of the trigger's lift to `out`, and return its success."""
        space, size, hits = self.space, self._samples, []
        rows = space.victims(trigger.target, size, self._rng(*trigger.key))
        both = space.samples(np.tile(rows, 2), [space.stamp(rows, trigger), space.plain(rows)])
        signs = np.repeat([1, -1], size)

        def lift(batch: Array, outputs: Outputs) -> torch.Tensor:
            scores = space.clean.objective.scores(outputs)
            hits.append(finite(scores).argmax(axis=1) == trigger.target)
            values = margins(scores, np.full(len(batch), trigger.target))
            return values @ torch.as_tensor(signs[batch]).to(values)

        found = replace(gradients, samples=both).of(np.arange(2 * size), lift)
        flatten({k: one.numpy(force=True) for k, one in found.items()}, self._whitening.sizes, out)
        stamped, plain = np.split(np.concatenate(hits), 2)
        return float(np.mean(stamped & ~plain))

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._number, *key])
