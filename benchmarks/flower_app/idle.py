"""The server reads initial.npz from its folder, and writes final.npz and when each round ended."""

import json
import time
from pathlib import Path

import numpy as np
from benchmarks.sites import EXAMPLES, moved
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, ends = context.run_config, []
    folder, nodes = Path(config["folder"]), config["nodes"]
    strategy = FedAvg(min_train_nodes=nodes, min_available_nodes=nodes, fraction_evaluate=0.0)
    result = strategy.start(
        grid,
        _record(dict(np.load(folder / "initial.npz"))),
        num_rounds=config["rounds"],
        evaluate_fn=lambda *_: ends.append(time.monotonic()),
    )
    np.savez(folder / "final.npz", **_arrays(result.arrays))
    (folder / "ends.json").write_text(json.dumps(ends[1:]))  # It is called before round 1 too.


@client.train()
def train(message: Message, context: Context) -> Message:
    site, round_ = context.node_config["partition-id"], message.content["config"]["server-round"]
    arrays = _record(moved(_arrays(message.content["arrays"]), site, round_))
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": EXAMPLES})})
    return Message(content, reply_to=message)


def _record(arrays: dict[str, np.ndarray]) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _arrays(record: ArrayRecord) -> dict[str, np.ndarray]:
    return {name: array.numpy() for name, array in record.items()}
