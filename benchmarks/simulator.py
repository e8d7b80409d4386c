"""The CPU time of a simulated run, as a ratio to a bare PyTorch loop with the same training.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/simulator.py [--data DIR]

The bare loop only trains and averages. The simulator also deals the data, attacks, defends and
evaluates. Exits with 1 if a ratio is above the target.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch.nn import functional

from fedwarden.policies import DEFAULT_POLICY
from fedwarden_lab import datasets
from fedwarden_lab.federation import Federation
from fedwarden_lab.models import mlp
from fedwarden_lab.simulator import simulate
from fedwarden_lab.spec import RunSpec

TARGET = 1.5
RUNS = [("none", "none"), ("triguard", "min-max"), (DEFAULT_POLICY, "min-max")]


def bare_loop(spec: RunSpec, federation: Federation) -> float:
    """FedAvg as one would write it by hand. Returns the final accuracy."""
    torch.manual_seed(spec.seed)
    shards = [(torch.from_numpy(each.x), torch.from_numpy(each.y)) for each in federation.shards]
    net = mlp()
    optimizer = torch.optim.SGD(net.parameters(), lr=spec.learning_rate)
    model = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    for _ in range(spec.rounds):
        chosen = [shards[k] for k in torch.randperm(spec.clients)[: spec.per_round]]
        total = sum(len(y) for _, y in chosen)
        merged = {name: torch.zeros_like(tensor) for name, tensor in model.items()}
        for x, y in chosen:
            net.load_state_dict(model)
            for rows in torch.randint(len(y), (spec.local_steps, spec.batch_size)):
                optimizer.zero_grad()
                functional.cross_entropy(net(x[rows]), y[rows]).backward()
                optimizer.step()
            for name, tensor in net.state_dict().items():
                merged[name].add_(tensor, alpha=len(y) / total)
        model = merged
    net.load_state_dict(model)
    predicted = net(torch.from_numpy(federation.test.x)).argmax(1).numpy()
    return float((predicted == federation.test.y).mean())


def simulated(spec: RunSpec, data: datasets.Data) -> float:
    return simulate(spec, data).accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, action="append", default=[])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    spec = RunSpec(seed=100)
    data = datasets.load(spec.dataset, tuple(options.data))
    federation = spec.deal(data).standardised()
    bare_loop(spec.replace(rounds=1), federation)  # Torch loads much of itself on first use.
    runs: dict[str, Callable[[], float]] = {"bare PyTorch": partial(bare_loop, spec, federation)}
    for defence, attack in RUNS:
        run = partial(simulated, spec.replace(defence=defence, attack=attack), data)
        runs[f"defence {defence}, attack {attack}"] = run

    seconds: dict[str, list[float]] = {name: [] for name in runs}
    accuracy = {}
    for _ in range(options.repeats):  # In turns, so that a change of load falls on all alike.
        for name, run in runs.items():
            start = time.process_time()
            accuracy[name] = run()
            seconds[name].append(time.process_time() - start)

    ratios = {
        name: median(each) / median(seconds["bare PyTorch"]) for name, each in seconds.items()
    }
    print("| Run | CPU seconds, median (range) | Ratio | Accuracy, % |\n|---|--:|--:|--:|")
    for name, each in seconds.items():
        spent = f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})"
        print(f"| {name} | {spent} | {ratios[name]:.2f} | {100 * accuracy[name]:.1f} |")
    sys.exit(max(ratios.values()) > TARGET)


if __name__ == "__main__":
    main()
