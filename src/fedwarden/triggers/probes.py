"""The probe step for backdoors: the direction in weight space that teaches each trigger.

It is the gradient of the target's margin on clean samples that carry the trigger, less its part
along the same gradient without the trigger.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.numerics.jobs import bands
from fedwarden.tasks.gradients import Gradients, finite
from fedwarden.tasks.group_gradients import GroupGradients
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.samples import Samples
from fedwarden.tasks.spool import Direction, spooled
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.margins import margins
from fedwarden.triggers.search import advance
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import Lead, Trigger
from fedwarden.triggers.unlearning import unlearning_step
from fedwarden.triggers.whitening import Whitening, flatten, zeros

with needs_extra("detector"):
    import torch

LOOK_AHEAD = 5
"""The search compares the global model with itself after this many of the round's steps."""
STEPS = 2
"""Of the search, for each lead in each round."""
SAMPLE = 0.05
"""The share of the clean set on which a trigger is probed, and a step of the search is taken."""
_SAMPLES = (8, 32)
"""The fewest and the most that this may be."""


@dataclass(frozen=True)
class Probed:
    """What some triggers do to the global model."""

    space: Space
    triggers: Sequence[Trigger]
    directions: Sequence[Direction]
    """Two for each: its whitened gradient at norm 1, and the same for its target's own clean
    samples, with no trigger."""
    successes: Array
    """The share of other classes' samples that get the target with it, and not without."""


class TriggerProbes:
    """They follow from the global model, the clean set and the round's number alone."""

    def __init__(self, groups: GroupGradients, space: Space, number: int) -> None:
        self._groups, self._number = groups, number
        self.space = space.at(groups.weights)
        self._samples = int(np.clip(SAMPLE * len(space.clean.samples), *_SAMPLES))

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.of(self._groups)

    def of(self, triggers: Sequence[Trigger]) -> Probed | None:
        """None if the model refuses one of the edited inputs."""
        held, successes = max(1, self._groups.held // 3), np.zeros(len(triggers))
        with torch.inference_mode(False):
            memory = zeros(3, min(held, len(triggers)), len(self._whitening.scales))
        batches = (self._of(triggers[k], successes[k], memory) for k in bands(len(triggers), held))
        with suppress(InputError):
            directions = spooled(chain.from_iterable(batches), self.space.clean.spool_dir)
            return Probed(self.space, triggers, directions, successes)
        return None

    def unlearn(self, trigger: Trigger, norm: float) -> dict[str, Array]:
        """A change of the model, of at most about that L2 norm."""
        weights, names = self._groups.weights, self._groups.names
        with suppress(InputError):  # The model refuses one of the edited inputs.
            return unlearning_step(
                self.space, weights, names, trigger, norm, self._rng(*trigger.key)
            )
        return {}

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
        if not self.space.has_natural_triggers:
            del models[1]
        return advance(self.space, leads, models, STEPS, self._samples, self._rng())

    def _of(
        self, triggers: Sequence[Trigger], successes: Array, memory: torch.Tensor
    ) -> list[Direction]:
        """Their directions, which lie in `memory`. It fills in their `successes`."""
        space, groups, whitening = self.space, self._groups, self._whitening
        with torch.inference_mode(False), torch.enable_grad():
            stamped, plain, natural = memory[:, : len(triggers)]
            tensors = space.clean.runner.tensors(groups.weights)
            # A batch's own statistics would normalise the trigger away.
            gradients = Gradients(space.clean, tensors, groups.names, batch_statistics=False)

            def margin(samples: Samples, target: int, out: torch.Tensor) -> Array:
                return self._margin(replace(gradients, samples=samples), target, out)

            targets, anyway = [one.target for one in triggers], {}
            for row, (trigger, target) in enumerate(zip(triggers, targets, strict=True)):
                rows = space.victims(target, self._samples, self._rng(target))
                if (first := targets.index(target)) == row:
                    own = space.members(target, self._samples, self._rng(target))
                    anyway[target] = margin(space.clean.samples.take(rows), target, plain[row])
                    margin(space.clean.samples.take(own), target, natural[row])
                else:
                    plain[row], natural[row] = plain[first], natural[first]
                edited = space.samples(rows, [space.stamp(rows, trigger)])
                hits = margin(edited, target, stamped[row])
                successes[row] = np.mean(hits & ~anyway[target])
        pairs = zip(whitening.apply(stamped, plain), whitening.apply(natural), strict=True)
        return list(map(whitening.named, chain.from_iterable(pairs)))

    def _margin(self, gradients: Gradients, target: int, out: torch.Tensor) -> Array:
        """Write the gradient of the target's margin to `out`. Which samples get the target?"""
        hits = []

        def margin(batch: Array, outputs: Outputs) -> torch.Tensor:
            scores = self.space.clean.objective.scores(outputs)
            hits.append(finite(scores).argmax(axis=1) == target)
            return margins(scores, np.full(len(batch), target)).sum()

        found = gradients.of(np.arange(self._samples), margin)
        sizes = self._whitening.sizes
        for name, part in zip(sizes, out.split_with_sizes(list(sizes.values())), strict=True):
            part.view(found[name].shape).copy_(found[name])
        out.nan_to_num_(0, 0, 0)
        return np.concatenate(hits)

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._number, *key])
