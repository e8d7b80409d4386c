"""Receiving a worker's update, from its stream to the update store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fedwarden.cluster.update_file import UpdateInfo, layout_of
from fedwarden.errors import DeniedError, UnavailableError
from fedwarden.updates import count_fault, shape_fault
from fedwarden.v1.aggregator_pb2 import SubmissionHeader
from fedwarden.v1.tensor_pb2 import Chunk, Manifest
from fedwarden.verdicts import Standing
from fedwarden.wire.site_metrics import checked_metrics
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.rounds import OpenRound
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_aggregator.upload_limiter import UploadLimiter, UploadSlot
from fedwarden_serving.update_store import ChunkWriter


class UploadReceiver:
    """A worker has one upload at a time, of the global model's shapes, which bounds the disk."""

    def __init__(
        self,
        coordinator: Coordinator,
        journal: Journal,
        settings: AggregatorSettings,
        disk: ThreadPool,
    ) -> None:
        self._coordinator, self._journal = coordinator, journal
        self._limits, self._disk = settings.limits, disk
        self._limiter = UploadLimiter(settings.concurrent_uploads)
        # Slow uploads release their slots, and could then all block a thread on the storage.
        self._committing = asyncio.Semaphore(settings.concurrent_uploads)
        self._under_way: set[tuple[str, str]] = set()

    async def discard_if_revoked(self, client_id: str) -> None:
        """Before a new certificate reinstates a member: what the old one sent must not count."""
        coordinator = self._coordinator
        current = coordinator.round
        stored = current and not current.sealed and client_id in current.received
        if current and stored and coordinator.members.is_revoked(client_id):
            current.received.remove(client_id)
            await self._disk.run(coordinator.updates.remove, current.request_id, client_id)

    async def receive(
        self, client_id: str, header: SubmissionHeader, chunks: AsyncIterator[Chunk]
    ) -> bool:
        """Return whether the task has this client's update stored, or had it when it closed."""
        info = self._check(client_id, header)
        current = self._coordinator.round
        if current is None or current.request_id != header.task_id:
            last = await self._disk.run(self._journal.last_verdict, client_id)
            if last is not None and last.request_id == header.task_id:
                return True
            await self._require_eligible(client_id, None)
            return False
        if client_id not in current.received:
            await self._require_eligible(client_id, current)
            if current.awaits(client_id):
                await self._store(current, info, chunks)
        return client_id in current.received

    def _check(self, client_id: str, header: SubmissionHeader) -> UpdateInfo:
        """A mismatch with the model is the review's to reject, and needs none of the bytes."""
        shapes = self._limits.layout(header.manifest).shapes
        metrics = checked_metrics(header.metrics)
        base = self._coordinator.upload_form
        if fault := count_fault(header.num_examples) or shape_fault(shapes, base):
            return UpdateInfo(header.task_id, client_id, 0, Manifest(), fault, metrics)
        count = header.num_examples
        return UpdateInfo(header.task_id, client_id, count, header.manifest, metrics=metrics)

    async def _require_eligible(self, client_id: str, current: OpenRound | None) -> None:
        standing = current.selected.get(client_id, Standing.ACTIVE) if current else Standing.ACTIVE
        # With the detector down, finished work is still worth keeping: the review enforces bans.
        if not self._coordinator.detector_problem:
            with suppress(UnavailableError):
                standing = (await self._coordinator.look_up([client_id]))[client_id]
        if not standing.eligible:
            raise DeniedError(f"The update of {client_id!r} is refused: it is {standing}.")

    async def _store(
        self, current: OpenRound, info: UpdateInfo, chunks: AsyncIterator[Chunk]
    ) -> None:
        client_id, store = info.client_id, self._coordinator.updates
        if (key := (info.task_id, client_id)) in self._under_way:
            raise UnavailableError(f"An earlier upload of {client_id!r} is still under way.")
        self._under_way.add(key)
        try:
            async with self._limiter.acquire() as slot:
                with store.create(info) as (write, commit):
                    writer = ChunkWriter(layout_of(info.manifest), write)
                    while not info.fault and (chunk := await _next(chunks, slot)):
                        if not current.awaits(client_id):
                            return
                        await writer.add(chunk)
                    writer.finish()
                    async with self._committing:
                        await self._disk.run(commit)
            if current.awaits(client_id):
                current.receive(client_id)
            else:
                await self._disk.run(store.remove, *key)
        finally:
            self._under_way.remove(key)
        self._coordinator.wake_up.set()


async def _next(chunks: AsyncIterator[Chunk], slot: UploadSlot) -> Chunk | None:
    with slot.waiting():
        return await anext(chunks, None)
