"""Calls to the detector, made from the event loop."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog

from fedwarden import admin
from fedwarden.cluster.bucket_weights import BucketWeights, without_key
from fedwarden.config.settings import tls_of
from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden.guards.remote import RemoteGuard
from fedwarden.guards.secure_remote import SecureRemoteGuard
from fedwarden.recipe import Recipe
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.remote import RemoteStore
from fedwarden.updates import Update
from fedwarden.v1.detector_pb2 import GetScreenRecipeRequest, GetScreenRecipeResponse
from fedwarden.v1.detector_pb2_grpc import DetectorServiceStub
from fedwarden.verdicts import Evaluation, Ruling, Screening, Standing
from fedwarden.wire.channel import Connection
from fedwarden.wire.codec import message_codec
from fedwarden.wire.encoding import ENCODING, Encoding
from fedwarden.wire.verdicts import RECIPE
from fedwarden_aggregator.checkpoints import Model
from fedwarden_aggregator.secure_rounds import SecureRounds
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.threads import ThreadPool

_QUERY_SECONDS = 10.0
_log = structlog.get_logger()


@dataclass(frozen=True)
class JoinTerms:
    """What the detector asks of a worker that joins."""

    recipe: Recipe | None
    encoding: Encoding


_TERMS = message_codec(JoinTerms, GetScreenRecipeResponse, recipe=RECIPE, encoding=ENCODING)


class DetectorClient:
    """A query times out within seconds, and a review or an evaluation waits as long as it may."""

    def __init__(self, settings: AggregatorSettings, bookmark: Bookmark) -> None:
        address, self._federation = settings.detector, settings.federation
        tls, insecure = tls_of(settings.tls), settings.insecure
        options: dict[str, Any] = {"tls": tls, "insecure": insecure, "bookmark": bookmark}
        guard = partial(RemoteGuard, address, self._federation, **options)
        self._queries = guard(timeout=_QUERY_SECONDS)
        self._reviews = guard(timeout=settings.review_seconds)
        self._store = RemoteStore(address, tls=tls, insecure=insecure, timeout=_QUERY_SECONDS)
        self._link = Connection(
            DetectorServiceStub, address, tls, _QUERY_SECONDS, insecure=insecure
        )
        self._rounds = ThreadPool("review", 2)
        self._joins = ThreadPool("screen", 4)
        self.secure: SecureRounds | None = None
        if settings.secure_aggregation:
            seconds = settings.review_seconds
            shares = SecureRemoteGuard(address, self._federation, timeout=seconds, **options)
            self.secure = SecureRounds(self._federation, shares, self._rounds)
        self._lookup_lock = asyncio.Lock()
        self._asked: set[str] = set()
        self._next_lookup: asyncio.Task[dict[str, Standing]] | None = None

    @property
    def bookmark(self) -> Bookmark:
        return self._queries.bookmark

    @property
    def waiting_for(self) -> str:
        """Why a call to the detector is being retried, or nothing."""
        reviews = self.secure.guard if self.secure else self._reviews
        return self._queries.waiting_for or reviews.waiting_for

    async def standings(self, client_ids: Iterable[str]) -> dict[str, Standing]:
        """Standings read after this call began. Callers that wait together share one request."""
        names = list(client_ids)
        self._asked.update(names)
        if self._next_lookup is None:
            self._next_lookup = asyncio.create_task(self._look_up())
            # Its error is of no interest if every caller has gone.
            self._next_lookup.add_done_callback(lambda task: task.cancelled() or task.exception())
        found = await asyncio.shield(self._next_lookup)
        return {name: found[name] for name in names}

    async def _look_up(self) -> dict[str, Standing]:
        async with self._lookup_lock:
            names, self._asked, self._next_lookup = self._asked, set(), None
            try:
                return await self._rounds.run(self._queries.standings, names)
            except FedwardenError as error:
                raise _as_unavailable(error) from error

    async def terms(self) -> JoinTerms:
        request = GetScreenRecipeRequest(federation=self._federation)

        def ask() -> GetScreenRecipeResponse:
            return self._link.call(lambda stub, left: stub.GetScreenRecipe(request, timeout=left))

        try:
            return _TERMS.decode(await self._joins.run(ask))
        except FedwardenError as error:
            raise _as_unavailable(error) from error

    async def record_revocations(self, revoked: Mapping[str, bool]) -> None:
        try:
            await self._joins.run(admin.record_revocations, self._store, self._federation, revoked)
        except FedwardenError as error:
            raise _as_unavailable(error) from error

    async def screen(self, client_id: str, embedding: Sequence[float], recipe: Recipe) -> Screening:
        try:
            return await self._joins.run(self._queries.screen, client_id, embedding, recipe=recipe)
        except InputError:
            raise
        except FedwardenError as error:
            raise _as_unavailable(error) from error

    async def judge(self, model: Model, updates: Sequence[Update], request_id: str) -> Ruling:
        """A detector that has no bucket refuses the updates' keys, and is sent their tensors."""
        if self.secure:
            return await self.secure.judge(model, updates, request_id)
        judge = partial(self._reviews.judge, request_id=request_id, buffers=model.buffers)
        try:
            return await self._rounds.run(judge, model.arrays, updates)
        except InputError as error:
            if not any(isinstance(update.weights, BucketWeights) for update in updates):
                raise
            _log.warning("detector_refused_keys", cause=str(error), then="sending the updates")
        return await self._rounds.run(judge, model.arrays, list(map(without_key, updates)))

    async def evaluate(self, model: Model) -> Evaluation | None:
        return await self._rounds.run(self._reviews.evaluate, model.arrays)

    async def close(self) -> None:
        await self._joins.close(self._close_connections)
        await self._rounds.close(self._close_connections)

    def _close_connections(self) -> None:
        for each in (self._queries, self._reviews, self._store, self._link):
            each.close()
        if self.secure:
            self.secure.guard.close()


def _as_unavailable(error: FedwardenError) -> UnavailableError:
    """A worker gives up when it is denied, and should not when the aggregator was."""
    return UnavailableError(f"The detector cannot be used: {error}")
