"""SGD for all of a round's MLP clients at once, by batched matrix products.

It sees the same batches as the plain loop and gives the same updates, up to rounding.
Shapes: K clients, B samples a batch, D inputs, H hidden units, C classes.
"""

from collections.abc import Sequence

import numpy as np
import torch

from fedwarden_lab.network import Matrix, Vector
from fedwarden_lab.training import Job, Trainer, draw_batches


class StackedTrainer(Trainer):
    """Trains `fedwarden_lab.models.mlp` with SGD."""

    def train(self, weights: Vector, jobs: Sequence[Job]) -> Matrix:
        if not jobs or any(job.noise for job in jobs):
            return super().train(weights, jobs)
        plans = [draw_batches(self.spec, len(job.samples), job.rng) for job in jobs]
        order = np.argsort([-len(plan) for plan in plans], kind="stable")
        updates = self._together(weights, [jobs[k] for k in order], [plans[k] for k in order])
        return updates[order.argsort()] if self.spec.local_epochs else updates

    @torch.inference_mode()
    def _together(
        self, weights: Vector, jobs: Sequence[Job], plans: Sequence[Sequence[np.ndarray]]
    ) -> Matrix:
        """Train jobs in order of falling length, so those still running are always a prefix."""
        network, count = self.network, len(jobs)
        w1, b1, w2, b2 = (network.tensor(each) for each in network.layout.split(weights).values())
        # K x H x D, K x H x 1, K x C x H and K x C x 1.
        stacks = [each.repeat(count, 1, 1) for each in (w1, b1[:, None], w2, b2[:, None])]
        steps, width = len(plans[0]), max(len(rows) for plan in plans for rows in plan)

        # A short batch is padded with samples whose step size is 0.
        rows = np.zeros((steps, count, width), np.int64)
        rates = np.zeros((steps, count, width, 1), np.float32)
        for client, plan in enumerate(plans):
            for step, batch in enumerate(plan):
                rows[step, client, : len(batch)] = batch
                rates[step, client, : len(batch)] = self.spec.learning_rate / len(batch)
        labels = np.stack([job.samples.y[rows[:, k]] for k, job in enumerate(jobs)], axis=1)
        targets = network.tensor(np.eye(len(b2), dtype=np.float32)[labels])
        step_sizes = network.tensor(rates)
        inputs = [job.samples.x.reshape(len(job.samples), -1) for job in jobs]
        x = np.empty((count, width, w1.shape[1]), np.float32)

        for step in range(steps):
            running = sum(step < len(plan) for plan in plans)
            for client in range(running):
                inputs[client].take(rows[step, client], axis=0, out=x[client], mode="clip")
            tensors = [network.tensor(x), targets[step], step_sizes[step], *stacks]
            _step(*(tensors if running == count else [each[:running] for each in tensors]))

        trained = torch.cat([each.flatten(1) for each in stacks], dim=1)
        return trained.sub_(network.tensor(weights)).numpy(force=True)


def _step(
    x: torch.Tensor,
    targets: torch.Tensor,
    step_sizes: torch.Tensor,
    w1: torch.Tensor,
    b1: torch.Tensor,
    w2: torch.Tensor,
    b2: torch.Tensor,
) -> None:
    """One step on the cross-entropy, in place. `x` is K x B x D and `targets` K x B x C."""
    hidden = torch.baddbmm(b1, w1, x.mT).relu_()
    at_logits = torch.baddbmm(b2, w2, hidden).softmax(1).sub_(targets.mT).mul_(step_sizes.mT)
    at_hidden = torch.bmm(w2.mT, at_logits).mul_(hidden.sign())
    w2.baddbmm_(at_logits, hidden.mT, alpha=-1)
    b2.sub_(at_logits.sum(2, keepdim=True))
    w1.baddbmm_(at_hidden, x, alpha=-1)
    b1.sub_(at_hidden.sum(2, keepdim=True))
