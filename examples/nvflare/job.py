"""Runs a FLARE job in the simulator: eight sites, of which two poison their updates."""

import argparse
from pathlib import Path

import numpy as np
import site_script
from local_guard import LocalAggregator
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe import SimEnv

from fedwarden_nvflare import GuardedAggregator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--detector", default="127.0.0.1:50051")
parser.add_argument("--local", action="store_true", help="review without a detector")
parser.add_argument("--undefended", action="store_true")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--transfer", choices=["FULL", "DIFF"], default="FULL")
parser.add_argument("--workspace", type=Path, default=Path("workspace"))
args = parser.parse_args()

bookmark = "~/.fedwarden/nvflare.json"
aggregator = GuardedAggregator(args.detector, federation="nvflare", bookmark=bookmark)
if args.local:
    aggregator = LocalAggregator()
recipe = NumpyFedAvgRecipe(
    model=np.zeros((10, 784)),
    min_clients=site_script.SITES,
    num_rounds=args.rounds,
    train_script=site_script.__file__,
    params_transfer_type=args.transfer,
    aggregator=None if args.undefended else aggregator,
)
simulator = SimEnv(num_clients=site_script.SITES, workspace_root=str(args.workspace.resolve()))
result = Path(recipe.execute(simulator).get_result())

weight = np.load(next(result.rglob("server.npy")))
x, y = site_script.load("test")
print(f"Test accuracy: {((x @ weight.T).argmax(axis=1) == y).mean():.3f}")
