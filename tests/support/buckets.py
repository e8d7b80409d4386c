"""Rounds whose updates lie in a bucket."""

import io

import numpy as np
import xxhash

from fedwarden import Update
from fedwarden.cluster.bucket_weights import BucketWeights
from fedwarden.cluster.settings import StorageSettings
from fedwarden.cluster.update_file import UpdateInfo
from fedwarden.wire.tensors import ChunkAssembler, PayloadLayout, manifest_of
from fedwarden_aggregator.checkpoint_store import MODELS, file_name
from fedwarden_aggregator.checkpoints import read_model
from support.chunks import chunks_of
from support.commands import fedwarden
from support.deployment import write_config
from support.federation import InProcess


def save(store, client_id, arrays, task_id="task", num_examples=1, **more):
    """Store an update as the aggregator does."""
    info = UpdateInfo(task_id, client_id, num_examples, manifest_of(arrays), **more)
    with store.create(info) as (write, commit):
        write(block_of(arrays))
        commit()


def block_of(arrays):
    block = io.BytesIO()
    assembler = ChunkAssembler(PayloadLayout.of(manifest_of(arrays)), block.write)
    for chunk in chunks_of(arrays):
        assembler.add(chunk)
    assembler.finish()
    return block.getvalue()


def put(bucket, key, arrays):
    """Store arrays as `StoredPayload` describes, without our writer, and return their reader."""
    block = block_of(arrays)
    seed = xxhash.xxh3_64_intdigest(block)
    checksums = (
        xxhash.xxh3_64_intdigest(block[at : at + 2**15], (seed + number) % 2**64)
        for number, at in enumerate(range(0, len(block), 2**15))
    )
    bucket.write(key, block + b"".join(each.to_bytes(8, "little") for each in checksums))
    return BucketWeights.of(bucket, key, seed, manifest_of(arrays), arrays)


def stored(bucket, updates):
    return [
        Update(one.client_id, put(bucket, f"updates/{row}", one.weights), one.num_examples)
        for row, one in enumerate(updates)
    ]


def mixed_round(count=8):
    """A model of several dtypes, and updates of which the last is huge and the first not finite."""
    rng = np.random.default_rng(0)
    base = {
        "weight": rng.standard_normal((150, 300), np.float32),
        "flag": np.array([True, False, True]),
        "half": rng.standard_normal(33).astype(np.float16),
        "norm.running_var": np.ones(70),
        "norm.num_batches_tracked": np.array(3),
    }
    updates = []
    for row in range(count):
        weights, size = dict(base), 1 if row == count - 1 else 0.01
        for name in "weight", "half", "norm.running_var":
            step = size * np.abs(rng.standard_normal(base[name].shape))
            weights[name] = (base[name] + step).astype(base[name].dtype)
        weights["norm.num_batches_tracked"] = np.array(4 + row)
        updates.append(Update(f"site-{row}", weights, 10 + row))
    updates[0].weights["weight"][149, 299] = np.nan
    return base, updates


class InBucket(InProcess):
    """`tables` holds what each service is given beyond the usual. At first, both have all."""

    def __init__(self, folder, storage, both=None, **options):
        super().__init__(folder, **options)
        self.storage, self.bucket = storage, StorageSettings(**storage).of("default")
        shared = {"storage": storage, **(both or {})}
        self.tables = {"detector": shared, "aggregator": shared}

    def _server(self, name, listen):
        return super()._server(name, listen) | self.tables[name]

    def checkpoint(self, number):
        return read_model(self.bucket, file_name(MODELS, number))[0].arrays

    def command(self, line, *more):
        tables = {"aggregator": {"state_dir": self.state_dir}, "aggregator.storage": self.storage}
        config = write_config(self.folder / "commands.toml", tables)
        return fedwarden(line, *more, "--config", config)

    def held_by(self, words):
        """Wait until the rounds hold for this cause, and return all that the status says of it."""
        return self.wait_for(lambda status: words in status.problem).problem
