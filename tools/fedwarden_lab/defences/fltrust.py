"""FLTrust (Cao, Fang, Liu and Gong, NDSS 2021)."""

from dataclasses import replace

import numpy as np

from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, average
from fedwarden_lab.network import Matrix, Vector
from fedwarden_lab.training import Job


def trust(updates: Matrix, own: Vector) -> tuple[Array, Array]:
    """Each update's trust max(0, cos(u, u₀)), and the factor that gives it the length of u₀."""
    norms, length = np.linalg.norm(updates, axis=1), np.linalg.norm(own)
    usable = norms * length > 0
    cosines = np.divide(updates @ own, norms * length, np.zeros_like(norms), where=usable)
    return np.maximum(cosines, 0), np.divide(length, norms, np.zeros_like(norms), where=usable)


class FLTrust(Defence):
    """Weights updates by their cosine with the server's own, and rescales them to its length."""

    def decide(self, round_: Round) -> Merge:
        server, d = self.server, self.server.network.layout.parameters
        own = server.trainer.train(round_.weights, [Job(server.clean_set(), server.rng)])[0]
        scores, factors = trust(round_.updates[:, :d], own[:d])
        rescaled = round_.updates.copy()
        rescaled[:, :d] *= factors[:, None]
        merged = average(replace(round_, updates=rescaled), scores)
        return Merge(merged, round_.only(scores == 0).clients)
