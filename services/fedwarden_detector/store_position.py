"""Noticing lost reputations: each caller sends the last store position that it was given."""

from fedwarden.errors import InputError
from fedwarden.stores import Store
from fedwarden.stores.data_loss import verify_position
from fedwarden.stores.messages import POSITION
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.lineage_pb2 import Position

_MAX_BYTES = 2048
"""A position that the store has lost is recorded there, so its size needs a limit."""


def check_position(
    store: Store, request: pb.ScreenRequest | pb.EligibleRequest | pb.ReviewHeader
) -> Position:
    """The position to answer with. Raises while the federation holds."""
    if request.seen.ByteSize() > _MAX_BYTES:
        raise InputError("`seen` must be a position that the detector gave.")
    return POSITION.encode(
        verify_position(store, request.federation, POSITION.decode(request.seen))
    )
