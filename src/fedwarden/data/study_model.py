"""The built-in model of a table. It follows from the schema, so no code has to travel."""

from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.data.schema import TableSchema
from fedwarden.data.schema_file import read_schema
from fedwarden.errors import needs_extra
from fedwarden.tensors import Array

if TYPE_CHECKING:
    import torch

_HIDDEN = 32


def table_model(schema: TableSchema | str | PathLike[str]) -> "torch.nn.Module":
    """The model that a study trains: one hidden layer of 32 units, from a schema or its file."""
    with needs_extra("worker"):
        from torch import nn

    schema = schema if isinstance(schema, TableSchema) else read_schema(schema)
    inputs, outputs = len(schema.features), schema.outputs
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))


def initial_weights(schema: TableSchema, seed: int) -> dict[str, Array]:
    """That model's tensors, without torch and as it draws them: uniform within ±1/√inputs."""
    rng, arrays = np.random.default_rng(seed % 2**64), {}
    layers = {"0": (_HIDDEN, len(schema.features)), "2": (schema.outputs, _HIDDEN)}
    for layer, (outputs, inputs) in layers.items():
        for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
            drawn = rng.uniform(-1, 1, shape) / np.sqrt(inputs)
            arrays[f"{layer}.{name}"] = drawn.astype(np.float32)
    return arrays
