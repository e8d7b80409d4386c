"""A review with the clean set, beside the training that it reviews."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import models
from benchmarks.measuring import Line, Scale, cpu_seconds, require
from fedwarden import LocalGuard, Update
from fedwarden.tensors import as_arrays
from fedwarden.verdicts import Mode
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer

CLIENTS = 16


def clean_set(scale: Scale) -> Iterator[Line]:
    """Every client does the same arithmetic, so one epoch is timed and counted 16 times."""
    base = models.weights(scale.model)
    task = Task(1, base, 0)

    def trainer(images: int) -> TorchTrainer:
        optimizer = partial(torch.optim.SGD, lr=0.01)
        return TorchTrainer(models.build(scale.model), *models.images(images), optimizer)

    trainer(2)(task)  # Torch loads much of itself on first use.
    epoch, (trained, count) = cpu_seconds(partial(trainer(scale.client_images), task))
    updates = [
        Update(f"{k:02}", models.nearby(as_arrays(trained), 1e-3, k), count) for k in range(CLIENTS)
    ]
    clean = models.images(scale.clean_images)
    with LocalGuard(models.build(scale.model), clean, policy="hardened") as guard:
        seconds, review = cpu_seconds(partial(guard.review, base, updates))
    probed = [verdict for verdict in review.verdicts.values() if verdict.evidence["effect"][0] > 0]
    require(review.mode is Mode.CLEAN_SET and len(probed) == CLIENTS, "An update was not probed.")
    yield Line(
        f"Review with {scale.clean_images} clean images",
        f"{seconds:.3g} s",
        f"{CLIENTS} epochs of {scale.client_images} images, {epoch:.3g} s each",
        100 * seconds / (CLIENTS * epoch),
        "%",
        at_most=10,
    )
