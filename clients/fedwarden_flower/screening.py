"""Waffle over Flower: the recipe goes out as a config, and only the embedding comes back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from numpy.typing import ArrayLike

from fedwarden import InputError
from fedwarden.tensors import Array
from fedwarden.v1 import recipe_pb2
from fedwarden.waffle import Recipe, embed
from fedwarden.waffle.pixels import PixelRange
from fedwarden.wire.verdicts import RECIPE

SCREEN_ACTION = "fedwarden_screen"
"""The action of the query that asks a node for its embedding: `@app.query(SCREEN_ACTION)`."""
RECORD = "fedwarden"
_RECIPE, _EMBEDDING = "fedwarden-recipe", "fedwarden-embedding"


def screen_reply(
    message: Message, images: ArrayLike, *, pixel_range: PixelRange | None = None
) -> Message:
    """A ClientApp's answer to the screening query. `pixel_range` is as in `waffle.embed`."""
    config = message.content.config_records[RECORD]
    answer = ConfigRecord(screen_properties(config, images, pixel_range=pixel_range))
    return Message(RecordDict({RECORD: answer}), reply_to=message)


def screen_properties(
    config: Mapping[str, Any], images: ArrayLike, *, pixel_range: PixelRange | None = None
) -> dict[str, Any]:
    """What a legacy client's `get_properties` adds. It is empty unless a screen is asking."""
    if _RECIPE not in config:
        return {}
    recipe = RECIPE.decode(recipe_pb2.Recipe.FromString(config[_RECIPE]))
    return {_EMBEDDING: embed(recipe, images, pixel_range=pixel_range).astype("<f8").tobytes()}


def recipe_config(recipe: Recipe) -> dict[str, Any]:
    return {_RECIPE: RECIPE.encode(recipe).SerializeToString()}


def read_embedding(answer: Mapping[str, Any]) -> Array:
    blob = answer.get(_EMBEDDING)
    if not isinstance(blob, bytes) or len(blob) % 8:
        raise InputError("its answer holds no embedding")
    return np.frombuffer(blob, "<f8")
