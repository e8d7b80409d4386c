"""What secure aggregation adds to the rounds: the sites' terms, and the review of their shares."""

from collections.abc import Sequence
from functools import partial

from fedwarden.errors import UnavailableError
from fedwarden.guards.secure_remote import SecureRemoteGuard
from fedwarden.secure.limits import require_large_enough
from fedwarden.secure.packing import Packing
from fedwarden.tensors import Arrays
from fedwarden.updates import Update
from fedwarden.v1.aggregator_pb2 import Masking
from fedwarden.verdicts import Ruling
from fedwarden.wire.tensors import manifest_of
from fedwarden_aggregator.checkpoints import Model
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving import Limits


def upload_form(model: Model, limits: Limits) -> Arrays:
    """The tensors of a masked update. A model that is too small or too large is refused."""
    if not model.arrays:
        return {}
    packing = Packing.of(model.arrays, model.buffers)
    require_large_enough(model.arrays, packing)
    limits.layout(manifest_of(packing.upload_form))
    return packing.upload_form


class SecureRounds:
    def __init__(self, federation: str, guard: SecureRemoteGuard, threads: ThreadPool) -> None:
        self._federation, self.guard, self._threads = federation, guard, threads
        self._key = b""

    async def fetch_key(self) -> None:
        """At a start and before each round, which opens only if the detector would review it."""
        self._key = await self._threads.run(self.guard.sealing_key)

    def terms(self, client_id: str) -> Masking:
        if not self._key:
            raise UnavailableError("The aggregator is waiting for the detector's key.")
        return Masking(detector_key=self._key, federation=self._federation, client_id=client_id)

    async def judge(self, model: Model, updates: Sequence[Update], request_id: str) -> Ruling:
        """The ruling's correction is the round's whole step."""
        judge = partial(self.guard.judge, request_id=request_id, buffers=model.buffers)
        return await self._threads.run(judge, model.arrays, updates)
