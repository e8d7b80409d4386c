"""Held-out rows for a private site. A stratified split would let one row move many others."""

from hashlib import sha256

import numpy as np

from fedwarden.data import Dataset
from fedwarden.errors import InputError


def hold_out_by_row(data: Dataset, share: float) -> tuple[Dataset, Dataset | None]:
    """As `hold_out`, but each row's own checksum decides, so the share is only about `share`."""
    if data.held_out is not None or not share:
        return data, data.held_out
    digests = (sha256(x.tobytes() + y.tobytes()) for x, y in zip(data.x, data.y, strict=True))
    tested = np.array([int.from_bytes(each.digest()[:6]) < share * 2**48 for each in digests])
    if tested.all():
        raise InputError(f"With a test_share of {share:g}, no row is left to train on.")
    return (data.take(~tested), data.take(tested)) if tested.any() else (data, None)
