"""Receiving a worker's update, from its stream to the update store."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import cast

from fedwarden.cluster.update_file import UpdateInfo, layout_of
from fedwarden.errors import DeniedError, UnavailableError
from fedwarden.tensors import Arrays
from fedwarden.updates import count_fault, shape_fault
from fedwarden.v1.aggregator_pb2 import SubmissionHeader, SubmitUpdateRequest
from fedwarden.v1.tensor_pb2 import Chunk, Manifest
from fedwarden.verdicts import Reason, Standing
from fedwarden.wire.differences import Codec, Expanded
from fedwarden.wire.framing import framed_chunks
from fedwarden.wire.site_metrics import checked_metrics
from fedwarden.wire.tensors import CHUNK_BYTES, manifest_of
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
        self._secure = settings.secure_aggregation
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
        codec = None
        if header.transfer and not self._secure:
            model = self._coordinator.model
            codec = await self._disk.run(Codec, header.transfer, model.arrays, model.buffers)
        info = self._check(client_id, header, codec)
        current = self._coordinator.round
        if current is None or current.request_id != header.task_id:
            last = await self._disk.run(self._journal.last_verdict, client_id)
            if last is not None and last.request_id == header.task_id:
                return True
            await self._require_eligible(client_id, None)
            return False
        if client_id not in current.received:
            await self._require_eligible(client_id, current)
            if current.awaits(client_id) and codec:
                async with aclosing(self._expanded(codec, header.manifest, chunks)) as whole:
                    await self._store(current, info, whole)
            elif current.awaits(client_id):
                await self._store(current, info, chunks)
        return client_id in current.received

    def _check(self, client_id: str, header: SubmissionHeader, codec: Codec | None) -> UpdateInfo:
        """A mismatch with the model is the review's to reject, and needs none of the bytes."""
        layout = self._limits.layout(header.manifest)
        metrics = checked_metrics(header.metrics)
        form = codec.form if codec else self._coordinator.upload_form
        fault = count_fault(header.num_examples) or shape_fault(layout.shapes, form)
        if codec and not fault and layout.shapes.keys() != form.keys():
            fault = Reason("missing_tensor", "Its tensors are not named as those of a difference.")
        if fault:
            return UpdateInfo(header.task_id, client_id, 0, Manifest(), fault, metrics)
        count, manifest = header.num_examples, header.manifest
        if codec:
            manifest = manifest_of(Expanded(codec, cast(Arrays, layout.tensors)))
        return UpdateInfo(header.task_id, client_id, count, manifest, metrics=metrics)

    async def _expanded(
        self, codec: Codec, manifest: Manifest, chunks: AsyncIterator[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        """The chunks of the whole update that a difference stands for, which is what is stored."""
        with self._coordinator.updates.scratch() as file:
            file.begin(layout := layout_of(manifest))
            async for chunk in chunks:
                await file.add(chunk)
            payload = layout.view(file.finish())
        messages = framed_chunks(SubmitUpdateRequest, Expanded(codec, payload), CHUNK_BYTES)
        while message := await self._disk.run(next, messages, None):
            yield message.chunk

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
