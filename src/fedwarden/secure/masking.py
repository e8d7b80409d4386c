"""The site's step: from trained weights to an upload that tells its holder nothing."""

import math
import secrets
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fedwarden.errors import InputError
from fedwarden.layout import is_counter
from fedwarden.numerics.jobs import SLICE_WIDTH, blocks, working_dtype
from fedwarden.secure.packing import MASKED, NORM, SEALED, Packing
from fedwarden.secure.sealing import Secret, seal
from fedwarden.secure.shares import SEED_BYTES, Mask
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, conform


def mask_update(
    base: Arrays, trained: Arrays, buffers: Collection[str], public_key: bytes, context: bytes
) -> dict[str, Array]:
    """The tensors to upload. Each call draws a new mask."""
    update = conform(Update("site", trained), base)
    if update.fault:
        raise InputError(f"The trained weights cannot be masked. {update.fault.message}")
    packing, trained = Packing.of(base, buffers), update.weights
    _require_averaged(base, trained, packing)
    mask, units = Mask(secrets.token_bytes(SEED_BYTES)), []
    masked = mask.read(slice(0, packing.size))
    with np.errstate(all="ignore"):
        for names in packing.parts:
            pieces = _differences(base, trained, names, packing)
            units.append(unit := math.sqrt(sum(float(one @ one) for _, one in pieces)) / NORM)
            # A part that is not finite goes as zeros, and its unit tells the detector why.
            if 0 < unit < math.inf:
                for span, values in _differences(base, trained, names, packing):
                    values *= 1 / unit
                    masked.view(np.int64)[span] += np.rint(values, values).astype(np.int32)
    sealed = seal(Secret(mask.seed, (units[0], units[1])), public_key, context)
    return {MASKED: masked, SEALED: np.frombuffer(sealed, np.uint8)}


def _differences(
    base: Arrays, trained: Arrays, names: Sequence[str], packing: Packing
) -> Iterator[tuple[slice, Array]]:
    for name in names:
        start, dtype = packing.spans[name].start, working_dtype(base[name])
        before, after = base[name].reshape(-1), trained[name].reshape(-1)
        for part in blocks(0, before.size, SLICE_WIDTH):
            difference = np.subtract(after[part], before[part], dtype=dtype, casting="unsafe")
            yield slice(start + part.start, start + part.stop), difference


def _require_averaged(base: Arrays, trained: Arrays, packing: Packing) -> None:
    """Other tensors take a median, which no sum gives. Of a counter, that loses nothing."""
    for name in packing.layout.not_averaged:
        if not is_counter(name) and not np.array_equal(trained[name], base[name]):
            raise InputError(
                f"Training changed {name!r}, which holds integers or an infinity. Secure "
                "aggregation only averages, so the change would be lost: leave that tensor out of "
                "the rounds, or name it in keep_local."
            )
