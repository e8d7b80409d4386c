"""A hash of a round's content, which tells a retry from a request id used for something else.

The callers are trusted, so this catches mistakes and need not resist forgery: it is chosen to
read at the speed of memory. It is stored with each review, so a new input needs a new version.
"""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from fedwarden.review.submissions import Submissions
from fedwarden.stored_weights import specs_of
from fedwarden.tensors import DTYPES, Arrays
from fedwarden.updates import Update, first_of_each

if TYPE_CHECKING:
    from fedwarden.tasks.samples import Samples

_VERSION = "2:"
SECURE = "secure-1:"
"""It begins the fingerprint of a round that was reviewed from secret shares."""
_SUMS = 7
_TOLERANCE = 0.01
_CODES = {dtype: f"{dtype.name} " for dtype in DTYPES}


def fingerprint(sent: Submissions) -> str:
    """The same for any order of the clients and of the tensors. It reads no update again."""
    base, stats = sent.deltas.base, sent.deltas.stats
    names = sorted(base)
    state = xxhash.xxh3_128(json.dumps([(name, base[name].shape) for name in names]).encode())

    def add(header: object, weights: Arrays) -> None:
        specs = specs_of(weights)
        dtypes = "".join(_CODES[specs[name].dtype] for name in names) if specs else ""
        state.update(json.dumps([header, dtypes]).encode())

    add(stats.base_hash, base)
    for name, update in sent.updates.items():
        add([name, update.num_examples, update.fault and update.fault.code], update.weights)
    state.update(stats.hashes.astype("<u8").tobytes())
    return _VERSION + state.hexdigest()


def samples_fingerprint(samples: "Samples") -> str:
    """Of a clean set, from which a repeated review computes its correction again."""
    inputs = samples.inputs if isinstance(samples.inputs, dict) else {"": samples.inputs}
    state = xxhash.xxh3_64()
    for array in (samples.targets, *(inputs[name] for name in sorted(inputs))):
        state.update(np.ravel(array).view(np.uint8).data)
    return state.hexdigest()


def sketch(correction: Arrays) -> list[float]:
    """Its L2 norm and a few sums, which unlike a hash hardly change with the processor."""
    flat = [np.ravel(correction[name]) for name in sorted(correction)]
    sums = [sum(float(each[at::_SUMS].sum(dtype=float)) for each in flat) for at in range(_SUMS)]
    return [math.hypot(*(float(np.linalg.norm(each)) for each in flat)), *sums]


def is_sketch_of(recorded: Sequence[float], correction: Arrays) -> bool:
    return math.dist(recorded, sketch(correction)) <= _TOLERANCE * math.hypot(*recorded)


def matches(recorded: str, content: str, sent: Submissions) -> bool:
    """Whether a review was recorded of this round, whose `fingerprint` is `content`."""
    if recorded.startswith(_VERSION):
        return recorded == content
    return recorded == fingerprint_v1(sent.deltas.base, list(sent.updates.values()))


def fingerprint_v1(base: Arrays, updates: Sequence[Update]) -> str:
    """Version 1, which stored reviews may hold. A hash cannot be migrated, so it is computed."""
    state = xxhash.xxh3_128()

    def add(header: object, arrays: Arrays) -> None:
        tensors = sorted(arrays.items())
        specs = [(name, array.dtype.name, array.shape) for name, array in tensors]
        state.update(json.dumps([header, specs]).encode())
        for _, array in tensors:
            state.update(np.ravel(array).view(np.uint8).data)

    add(None, base)
    for name, update in sorted(first_of_each(updates).items()):
        add([name, update.num_examples, update.fault and update.fault.code], update.weights)
    return state.hexdigest()
