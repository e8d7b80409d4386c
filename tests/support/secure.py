"""A model that is just large enough for secure aggregation, and rounds of it."""

import numpy as np
import torch

from fedwarden import LocalGuard, Update
from fedwarden.secure.packing import MASKED, SEALED, Packing
from fedwarden.secure.sealing import SealingKey, Secret, context, seal
from fedwarden.secure.shares import Mask
from fedwarden.secure.simulation import masked, review_uploads

SHAPES = {
    "hidden.weight": (384, 784),
    "hidden.bias": (384,),
    "norm.running_mean": (384,),
    "norm.running_var": (384,),
    "out.weight": (10, 384),
    "out.bias": (10,),
}


def model(seed=0):
    rng = np.random.default_rng(seed)
    base = {name: rng.standard_normal(shape, np.float32) / 30 for name, shape in SHAPES.items()}
    base["norm.running_var"] += 1
    return base | {"norm.num_batches_tracked": np.array(3)}


def trained(base, seed, size=0.01):
    """A step that all sites share, and as much noise of this site's own."""
    shared, own = np.random.default_rng(999), np.random.default_rng(seed)

    def step(shape):
        return size * (shared.standard_normal(shape, np.float32) + own.standard_normal(shape, "f"))

    return {
        name: array + (step(array.shape) if name in SHAPES else 1) for name, array in base.items()
    }


def sites(base, count=5, **sizes):
    names = [f"s{k}" for k in range(count)]
    return [Update(x, trained(base, k, sizes.get(x, 0.01)), 100) for k, x in enumerate(names)]


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(784, 384), torch.nn.ReLU(), torch.nn.Linear(384, 10))


def arrays(module):
    return {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}


def stepped(x, y):
    module = network()
    torch.nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y)).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    return arrays(module)


class Parties:
    """A detector, and the means to send it a round."""

    def __init__(self, base, guard=None, key=None):
        self.base, self.guard = base, guard or LocalGuard()
        self.detector = self.guard.secure(key or SealingKey())
        self.packing = Packing.of(base, ())

    def uploads(self, updates, task="task"):
        return [masked(self.detector, self.base, update, task, ()) for update in updates]

    def forged(self, name, integers, units=(1e-8, 1e-8), task="task", seed=bytes(range(32))):
        """The upload of a site that chooses its integers itself."""
        sealed = seal(Secret(seed, units), self.detector.key.public, context("default", task, name))
        values = integers.view(np.uint64) + Mask(seed).read(slice(0, len(integers)))
        return Update(name, {MASKED: values, SEALED: np.frombuffer(sealed, np.uint8)}, 100)

    def review(self, uploads, task="task"):
        return review_uploads(self.detector, self.base, uploads, task)


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


def rejected(ruling):
    return {name: codes(one) for name, one in ruling.verdicts.items() if not one.accepted}
