"""Unlearning: train the model to answer a triggered input as it answers the plain one.

The search finds only a likeness of the planted trigger. The shortest step that disarms that
likeness leaves the backdoor as it was. Adam moves every weight that responds to it, and so takes
the backdoor too.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.gradients import Gradients, finite
from fedwarden.tasks.outputs import Outputs
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import Trigger

with needs_extra("detector"):
    import torch

STEPS = 4
BATCH = 32
"""Half of it carries the trigger. The other half keeps the model's answers as they are."""


def unlearning_step(
    space: Space,
    weights: Arrays,
    names: Sequence[str],
    trigger: Trigger,
    norm: float,
    rng: np.random.Generator,
    teacher: Arrays | None = None,
) -> dict[str, Array]:
    """The change of the named tensors. Its L2 norm is at most about `norm`.

    `teacher` has the weights whose answers are kept, if they are not these.
    """
    clean = space.clean
    rate = norm / STEPS / math.sqrt(sum(weights[name].size for name in names))
    with torch.inference_mode(False), torch.enable_grad():
        before, tensors = clean.runner.tensors(teacher or weights), clean.runner.tensors(weights)
        trained = {name: tensors[name] for name in names if name in tensors}
        start = {name: tensor.clone() for name, tensor in trained.items()}
        optimizer = torch.optim.Adam(trained.values(), rate)
        for _ in range(STEPS):
            victims = space.victims(trigger.target, BATCH // 2, rng)
            others = rng.integers(len(clean.samples), size=BATCH // 2)
            rows = np.concatenate([victims, others])
            with torch.no_grad():
                plain = clean.runner.forward(before, clean.samples, rows)
            chances = clean.objective.scores(plain).softmax(dim=1)

            def loss(batch: Array, outputs: Outputs, goal: torch.Tensor = chances) -> torch.Tensor:
                scores = clean.objective.scores(outputs)
                return torch.nn.functional.cross_entropy(scores, goal[batch], reduction="sum")

            mixed = space.samples(rows, [space.vary(victims, trigger, rng), space.plain(others)])
            gradients = Gradients(clean, tensors, names, False, mixed).of(np.arange(BATCH), loss)
            for name, gradient in gradients.items():
                trained[name].grad = gradient.nan_to_num_(0, 0, 0).to(trained[name])
            optimizer.step()
            optimizer.zero_grad()
    return {name: finite(tensor - start[name]) for name, tensor in trained.items()}
