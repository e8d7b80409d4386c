"""Training all of a round's clients at once, by batched products and grouped convolutions.

Small models leave a processor's vector units idle; a stack of them does not. Clients see the
same batches as in the plain loop and reach the same updates, up to rounding.
Shapes: K clients, B samples a batch, C classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwarden.tensors import Array
from fedwarden_lab.network import Matrix, Vector
from fedwarden_lab.training import Job, Trainer, rotate


@dataclass(frozen=True)
class _Step:
    """One batch for each client that is still training. Those are a prefix of the clients."""

    x: Tensor
    """K x B x channels x height x width."""
    y: Tensor
    shares: Tensor
    """K x B: each sample's share of its batch's loss. It is 0 where a short batch is padded."""


class StackedTrainer(Trainer):
    """Trains small classifiers: convolutions, pooling and ReLU, and then linear layers."""

    def train(self, weights: Vector, jobs: Sequence[Job]) -> Matrix:
        if not jobs or self.recipe.private or any(job.noise for job in jobs):
            return super().train(weights, jobs)
        plans = [self.recipe.batches(len(job.samples), job.rng) for job in jobs]
        order = np.argsort([-len(plan) for plan in plans], kind="stable")
        start = map(self.network.tensor, self.network.layout.split(weights).values())
        stacks = [each.expand(len(jobs), *each.shape).clone() for each in start]
        self._fit(stacks, self._steps([jobs[k] for k in order], [plans[k] for k in order]))
        trained = torch.cat([each.flatten(1) for each in stacks], dim=1)
        updates = trained.sub_(self.network.tensor(weights)).numpy(force=True)
        return updates[order.argsort()] if self.recipe.epochs else updates

    def _steps(self, jobs: Sequence[Job], plans: Sequence[Sequence[Array]]) -> Iterator[_Step]:
        tensor, limit = self.network.tensor, self.recipe.rotation
        for step in range(len(plans[0])):
            batches = [plan[step] for plan in plans if step < len(plan)]
            shape = (len(batches), max(map(len, batches)))
            x = np.empty((*shape, *jobs[0].samples.x.shape[1:]), np.float32)
            y, shares = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
            angles = np.zeros(shape)
            for client, rows in enumerate(batches):
                job, used = jobs[client], (client, slice(len(rows)))
                job.samples.x.take(rows, axis=0, out=x[used], mode="clip")
                x[client, len(rows) :] = 0
                y[used], shares[used] = job.samples.y[rows], 1 / len(rows)
                if limit:
                    angles[used] = job.rng.uniform(-limit, limit, len(rows))
            images = tensor(x)
            if limit:
                images = rotate(images.flatten(0, 1), angles.ravel()).view_as(images)
            yield _Step(images, tensor(y), tensor(shares))

    def _fit(self, stacks: Sequence[Tensor], steps: Iterator[_Step]) -> None:
        """Train the stacks, each K x a parameter's shape, in place."""
        # The optimiser holds each client's own views, and passes over those with no gradient.
        views = [list(stack) for stack in stacks]
        optimizer = self.recipe.make_optimizer([view for each in views for view in each])
        for step in steps:
            running = [stack[: len(step.x)].detach().requires_grad_() for stack in stacks]
            logits = self._forward(iter(running), step.x).flatten(0, 1)
            losses = functional.cross_entropy(logits, step.y.flatten(), reduction="none")
            gradients = torch.autograd.grad(losses @ step.shares.flatten(), running)
            optimizer.zero_grad()
            for each, gradient in zip(views, gradients, strict=True):
                for view, own in zip(each, gradient.contiguous(), strict=False):
                    view.grad = own
            optimizer.step()

    def _forward(self, parameters: Iterator[Tensor], x: Tensor) -> Tensor:
        """K x B x C logits. Until they are flattened, the clients lie side by side as channels."""
        clients, batch = x.shape[:2]
        x = x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        for layer in self.network.module.children():
            if isinstance(layer, nn.Conv2d):
                weight, bias = next(parameters).flatten(0, 1), next(parameters).flatten()
                x = functional.conv2d(x, weight, bias, layer.stride, layer.padding, groups=clients)
            elif isinstance(layer, nn.Flatten):
                x = x.reshape(batch, clients, -1).permute(1, 2, 0)
            elif isinstance(layer, nn.Linear):
                weight, bias = next(parameters), next(parameters)
                x = torch.baddbmm(bias[:, :, None], weight, x)
            else:
                x = layer(x)
        return x.mT


class StackedPerceptron(StackedTrainer):
    """Trains `mlp` with SGD. Each gradient is added to the weights as it is multiplied out."""

    def _fit(self, stacks: Sequence[Tensor], steps: Iterator[_Step]) -> None:
        rate = self.recipe.learning_rate
        for step in steps:
            w1, b1, w2, b2 = (stack[: len(step.x)] for stack in stacks)
            x = step.x.flatten(2)
            hidden = torch.baddbmm(b1[:, :, None], w1, x.mT).relu_()
            at_logits = torch.baddbmm(b2[:, :, None], w2, hidden).softmax(1)
            at_logits.sub_(functional.one_hot(step.y, w2.shape[1]).mT)
            at_logits.mul_(rate * step.shares[:, None])
            at_hidden = torch.bmm(w2.mT, at_logits).mul_(hidden.sign())
            w2.baddbmm_(at_logits, hidden.mT, alpha=-1)
            b2.sub_(at_logits.sum(2))
            w1.baddbmm_(at_hidden, x, alpha=-1)
            b1.sub_(at_hidden.sum(2))
