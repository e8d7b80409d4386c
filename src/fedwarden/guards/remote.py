"""The defence behind a detector's address. It needs only the bare install."""

import math
import os
import uuid
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.cluster.bucket_weights import BucketWeights
from fedwarden.config.tls import TLS
from fedwarden.errors import FedwardenError, InputError
from fedwarden.guards.base import Guard
from fedwarden.numerics.average import Average
from fedwarden.recipe import Recipe
from fedwarden.stored_weights import loaded, specs_of
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.messages import POSITION
from fedwarden.tensors import Arrays, Weights, as_array, as_arrays
from fedwarden.updates import FractionalCount, Update, check_id
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.detector_pb2_grpc import DetectorServiceStub
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.verdicts import Evaluation, Ruling, Screening, Standing
from fedwarden.wire.channel import IDS_PER_CALL, Connection
from fedwarden.wire.framing import framed_chunks, framing
from fedwarden.wire.ruling_stream import read_ruling
from fedwarden.wire.tensors import manifest_of
from fedwarden.wire.verdicts import EVALUATION, REASON, RECIPE, SCREENING, STANDING

_STUB = framing(DetectorServiceStub, pb.DESCRIPTOR.services_by_name["DetectorService"])
_MAX_EMBEDDING = 2**18


class RemoteGuard(Guard):
    """Asks a detector to review rounds, and merges the updates here. It connects on first use.

    Args:
        address: The detector's `host:port`. Calls are spread over all of the name's addresses.
        federation: The federation's name at the detector.
        tls: This caller's certificate, which needs the role `stack` or `service`.
        insecure: Allow a detector beyond loopback without `tls`, which is otherwise refused.
        timeout: Seconds for one call, upload and retries included. While the detector is
            unavailable a call is repeated, which never counts a round twice. Past the timeout
            it raises `UnavailableError`.
        bookmark: A file in which to keep how far the federation's store has come. By default the
            guard keeps that in memory. If the store goes backwards, the federation holds, and
            calls are unavailable until an operator restores it or accepts the loss.
    """

    def __init__(
        self,
        address: str,
        federation: str = "default",
        *,
        tls: TLS | None = None,
        insecure: bool = False,
        timeout: float = 300.0,
        bookmark: Bookmark | str | os.PathLike[str] | None = None,
    ) -> None:
        check_id(federation, "federation name")
        self._federation = federation
        self._link = Connection(_STUB, address, tls, timeout, insecure=insecure)
        self._bookmark = bookmark if isinstance(bookmark, Bookmark) else Bookmark(bookmark)

    @property
    def bookmark(self) -> Bookmark:
        """How far the federation's store had come at the last answer."""
        return self._bookmark

    @property
    def waiting_for(self) -> str:
        """Why the detector last asked for a call to be repeated, or nothing."""
        return self._link.waiting_for

    def recipe(self) -> Recipe | None:
        request = pb.GetScreenRecipeRequest(federation=self._federation)
        response = self._link.call(lambda stub, left: stub.GetScreenRecipe(request, timeout=left))
        return RECIPE.decode(response.recipe) if response.HasField("recipe") else None

    def screen(
        self, client_id: str, embedding: ArrayLike, *, recipe: Recipe | None = None
    ) -> Screening:
        check_id(client_id)
        seen = self._bookmark.position
        request = pb.ScreenRequest(
            federation=self._federation,
            client_id=client_id,
            embedding=_values(embedding),
            recipe=RECIPE.encode(recipe) if recipe else None,
            seen=POSITION.encode(seen),
        )
        response = self._link.call(lambda stub, left: stub.Screen(request, timeout=left))
        self._bookmark.advance(seen, POSITION.decode(response.position))
        return SCREENING.decode(response.screening)

    def evaluate(self, weights: Weights) -> Evaluation | None:
        arrays = as_arrays(weights)
        header = pb.EvaluateHeader(federation=self._federation, manifest=manifest_of(arrays))

        def messages() -> Iterator[pb.EvaluateRequest]:
            yield pb.EvaluateRequest(header=header)
            yield from framed_chunks(pb.EvaluateRequest, arrays)

        response = self._link.call(lambda stub, left: stub.Evaluate(messages(), timeout=left))
        return EVALUATION.decode(response.evaluation) if response.HasField("evaluation") else None

    def close(self) -> None:
        self._link.close()

    def _standings(self, client_ids: Sequence[str]) -> dict[str, Standing]:
        standings: dict[str, Standing] = {}
        # Even with no ids, the detector checks the store.
        for start in range(0, len(client_ids) or 1, IDS_PER_CALL):
            standings |= self._some_standings(client_ids[start : start + IDS_PER_CALL])
        return standings

    def _some_standings(self, client_ids: Sequence[str]) -> dict[str, Standing]:
        seen = self._bookmark.position
        request = pb.EligibleRequest(
            federation=self._federation, client_ids=client_ids, seen=POSITION.encode(seen)
        )
        response = self._link.call(lambda stub, left: stub.Eligible(request, timeout=left))
        self._bookmark.advance(seen, POSITION.decode(response.position))
        return dict(zip(client_ids, map(STANDING.decode, response.standings), strict=True))

    def _judge(
        self,
        base: Arrays,
        updates: Sequence[Update],
        request_id: str | None,
        buffers: frozenset[str],
        average: Average | None = None,
    ) -> Ruling:
        seen = self._bookmark.position
        header = pb.ReviewHeader(
            federation=self._federation,
            request_id=request_id or uuid.uuid4().hex,
            manifest=manifest_of(base, buffers),
            update_count=len(updates),
            seen=POSITION.encode(seen),
        )
        openings = [_update_header(update, base) for update in updates]
        unread: list[FedwardenError] = []

        def messages() -> Iterator[pb.ReviewRequest]:
            yield pb.ReviewRequest(header=header)
            yield from framed_chunks(pb.ReviewRequest, base)
            for opening, update in zip(openings, updates, strict=True):
                try:
                    payload = {} if opening.HasField("stored") else loaded(update.weights)
                except FedwardenError as error:
                    unread.append(error)
                    return  # The detector refuses a round that is cut short.
                yield pb.ReviewRequest(update=opening)
                yield from framed_chunks(pb.ReviewRequest, payload)

        def attempt(stub: DetectorServiceStub, seconds: float) -> tuple[Ruling, Position]:
            call = stub.ReviewAndRepair(messages(), timeout=seconds)
            try:
                return read_ruling(call, base)
            finally:
                call.cancel()

        try:
            ruling, position = self._link.call(attempt)
        except InputError as error:
            raise (unread or [error])[-1] from None
        self._bookmark.advance(seen, POSITION.decode(position))
        return ruling


def _update_header(update: Update, base: Arrays) -> pb.UpdateHeader:
    header = pb.UpdateHeader(
        client_id=update.client_id, num_examples=math.ceil(update.num_examples)
    )
    if isinstance(update.num_examples, FractionalCount):
        header.fractional_count = update.num_examples
    if update.fault:
        header.fault.CopyFrom(REASON.encode(update.fault))
        return header
    specs = specs_of(update.weights)
    if [(name, spec.dtype) for name, spec in specs.items()] != [
        (name, array.dtype) for name, array in base.items()
    ]:
        header.manifest.CopyFrom(manifest_of(update.weights))
    if isinstance(update.weights, BucketWeights) and update.weights.send_key:
        header.stored.key = update.weights.key
        header.stored.seed = update.weights.seed
    return header


def _values(embedding: ArrayLike) -> list[float]:
    """What cannot travel is sent as no values, so that the screen refuses that client."""
    try:
        array = as_array(embedding)
    except InputError:
        return []
    fits = array.ndim == 1 and array.size <= _MAX_EMBEDDING
    return list(array.astype(np.float64)) if fits else []
