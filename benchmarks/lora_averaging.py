"""What it costs to average LoRA's A and B apart: `python -m benchmarks.lora_averaging`.

For the exact merge, the difference between the mean of the products BA and the product of the means
is added to the frozen weight, at every site.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import require
from fedwarden.tensors import Array
from fedwarden_lab.natural.models import LowRank
from fedwarden_lab.natural.spec import NaturalSpec
from fedwarden_lab.simulator import Observation, simulate


def adapters(model: torch.nn.Module) -> Iterator[tuple[str, str, float, torch.Tensor]]:
    """For each adapter: the names of B and A, the scale of their product, and the frozen weight."""
    layer: Any
    for path, layer in model.named_modules():
        if isinstance(layer, LowRank):
            yield f"{path}.up.weight", f"{path}.down.weight", 1.0, layer.base.weight
        elif hasattr(layer, "lora_A"):
            b, a = (f"{path}.lora_{each}.default.weight" for each in "BA")
            yield b, a, layer.scaling["default"], layer.base_layer.weight


class Errors:
    """Each round's ‖mean(BA) − mean(B) mean(A)‖, as a share of the exact mean and of its step."""

    def __init__(self, *, mend: bool) -> None:
        self._mend = mend
        self.shares: list[Array] = []

    def __call__(self, seen: Observation) -> None:
        network, start = seen.server.network, seen.round.weights
        shares, ends = seen.round.counts / seen.round.counts.sum(), start + seen.round.updates
        require(np.allclose(shares @ ends, seen.decision.weights, atol=1e-5), "It is not FedAvg.")
        before, after, *sites = map(network.layout.split, [start, seen.decision.weights, *ends])
        squares = np.zeros(3)
        for b, a, scale, frozen in adapters(network.module):
            exact = sum(share * one[b] @ one[a] for share, one in zip(shares, sites, strict=True))
            error, step = exact - after[b] @ after[a], exact - before[b] @ before[a]
            squares += [np.square(scale * each).sum() for each in (error, exact, step)]
            if self._mend:
                frozen += torch.from_numpy(scale * error).to(frozen)
        self.shares.append(np.sqrt(squares[0] / squares[1:]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lora_averaging", description=__doc__)
    parser.add_argument("dataset", choices=["lora", "reviews"])
    parser.add_argument("--data", nargs="*", default=[], help="folders that hold the data set")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--last-rounds", type=int, default=2, help="whose accuracy is averaged")
    options = parser.parse_args()
    print("| Seed | Error of BA | Error of the step | Accuracy | Accuracy, exact |")
    print("|--:|--:|--:|--:|--:|")
    for seed in options.seeds:
        spec = NaturalSpec(dataset=options.dataset, seed=seed, last_rounds=options.last_rounds)
        apart, exact = Errors(mend=False), Errors(mend=True)
        scores = [simulate(spec, options.data, observe=each).accuracy for each in (apart, exact)]
        errors = (f"{np.median(each):.2%} ({max(each):.2%})" for each in np.array(apart.shares).T)
        print("", seed, *errors, *(f"{each:.2%}" for each in scores), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
