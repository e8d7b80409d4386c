"""Calls to the detector, made from the event loop."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial

import structlog

from fedwarden.cluster.bucket_weights import BucketWeights, without_key
from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden.guards.remote import RemoteGuard
from fedwarden.recipe import Recipe
from fedwarden.stores.bookmark import Bookmark
from fedwarden.updates import Update
from fedwarden.verdicts import Evaluation, Ruling, Screening, Standing
from fedwarden_aggregator.checkpoints import Model
from fedwarden_aggregator.threads import ThreadPool

_log = structlog.get_logger()


class DetectorClient:
    """The guard `queries` times out within seconds, and `reviews` waits as long as a review may."""

    def __init__(self, queries: RemoteGuard, reviews: RemoteGuard) -> None:
        self._queries, self._reviews = queries, reviews
        self._rounds = ThreadPool("review", 2)
        self._joins = ThreadPool("screen", 4)
        self._lookup_lock = asyncio.Lock()
        self._asked: set[str] = set()
        self._next_lookup: asyncio.Task[dict[str, Standing]] | None = None

    @property
    def bookmark(self) -> Bookmark:
        return self._queries.bookmark

    @property
    def waiting_for(self) -> str:
        """Why a call to the detector is being retried, or nothing."""
        return self._queries.waiting_for or self._reviews.waiting_for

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

    async def recipe(self) -> Recipe | None:
        try:
            return await self._joins.run(self._queries.recipe)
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
        await self._joins.close(self._queries.close)
        await self._rounds.close(self._close_connections)

    def _close_connections(self) -> None:
        self._queries.close()
        self._reviews.close()


def _as_unavailable(error: FedwardenError) -> UnavailableError:
    """A worker gives up when it is denied, and should not when the aggregator was."""
    return UnavailableError(f"The detector cannot be used: {error}")
