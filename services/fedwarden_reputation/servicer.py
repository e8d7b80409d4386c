"""`ReputationService` over any store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection

import structlog
from google.protobuf.message import DecodeError

from fedwarden import admin
from fedwarden.errors import FormatError, InputError
from fedwarden.stores import Store, messages
from fedwarden.stores.records import Change
from fedwarden.stores.remote import MAX_CLIENTS_PAGE, MAX_HISTORY_PAGE
from fedwarden.v1 import record_pb2
from fedwarden.v1 import reputation_pb2 as pb
from fedwarden.wire.channel import IDS_PER_CALL
from fedwarden.wire.record_chunks import entry_chunks, snapshot_chunks
from fedwarden.wire.tensors import check_limit
from fedwarden.wire.verdicts import SCREENING
from fedwarden_serving import Caller, Limits, Role, allow
from fedwarden_serving.federation_names import require_known_federation

_MAX_REVISION = 2**53  # Redis orders the history by floating-point scores.
_MAX_REASON = 10_000
_ENTRIES_AT_ONCE = 10
_log = structlog.get_logger()


class ReputationServicer:
    """The role `stack` may call none of these: it changes reputations only through reviews."""

    def __init__(self, store: Store, limits: Limits, federations: Collection[str] = ()) -> None:
        self._store, self._limits, self._federations = store, limits, federations

    @allow(Role.SERVICE, Role.ADMIN)
    async def Read(self, request: pb.ReadRequest, caller: Caller) -> AsyncIterator[pb.ReadResponse]:
        federation = self._federation(request.federation, caller)

        def read(start: int) -> list[record_pb2.Snapshot]:
            names = request.client_ids[start : start + IDS_PER_CALL]
            request_id = "" if start else request.request_id
            snapshot = self._store.read(federation, names, request_id, brief=request.brief)
            message = messages.SNAPSHOT.encode(snapshot)
            if start:
                message.ClearField("federation")
                message.ClearField("lineage")
            return list(snapshot_chunks(message))

        # A batch at a time, so that memory does not grow with the request.
        for start in range(0, max(1, len(request.client_ids)), IDS_PER_CALL):
            for piece in await asyncio.to_thread(read, start):
                yield pb.ReadResponse(snapshot=piece)

    @allow(Role.SERVICE, Role.ADMIN)
    async def Commit(
        self, requests: AsyncIterator[pb.CommitRequest], caller: Caller
    ) -> pb.CommitResponse:
        first = await anext(requests, pb.CommitRequest())
        federation = self._federation(first.federation, caller)
        check_limit(
            "The change's size", first.size, "max_commit_bytes", self._limits.max_commit_bytes
        )
        data = bytearray(first.data)
        while len(data) < first.size and (piece := await anext(requests, None)) and piece.data:
            data += piece.data
        if len(data) != first.size:
            raise InputError(f"The change has {len(data)} bytes, not the {first.size} declared.")
        change = await asyncio.to_thread(self._change, bytes(data))
        await asyncio.to_thread(self._store.commit, federation, change)
        return pb.CommitResponse()

    @allow(Role.SERVICE, Role.ADMIN)
    async def RecordScreening(
        self, request: pb.RecordScreeningRequest, caller: Caller
    ) -> pb.RecordScreeningResponse:
        await asyncio.to_thread(
            self._store.record_screening,
            self._federation(request.federation, caller),
            self._limits.checked_id(request.client_id),
            SCREENING.decode(request.screening),
        )
        return pb.RecordScreeningResponse()

    @allow(Role.SERVICE, Role.ADMIN)
    async def ListClients(
        self, request: pb.ListClientsRequest, caller: Caller
    ) -> pb.ListClientsResponse:
        federation = self._federation(request.federation, caller)
        size = min(request.page_size or MAX_CLIENTS_PAGE, MAX_CLIENTS_PAGE)
        names = await asyncio.to_thread(self._store.client_ids, federation, request.after, size)
        return pb.ListClientsResponse(client_ids=names)

    @allow(Role.SERVICE, Role.ADMIN)
    async def ListHistory(
        self, request: pb.ListHistoryRequest, caller: Caller
    ) -> AsyncIterator[pb.ListHistoryResponse]:
        federation = self._federation(request.federation, caller)
        size = min(request.page_size or MAX_HISTORY_PAGE, MAX_HISTORY_PAGE)
        after = min(request.after, _MAX_REVISION)

        def read(after: int, count: int) -> list[record_pb2.Entry]:
            return list(map(messages.ENTRY.encode, self._store.history(federation, after, count)))

        # One ruling can take megabytes, so a few are read at a time.
        while size and (
            entries := await asyncio.to_thread(read, after, min(size, _ENTRIES_AT_ONCE))
        ):
            after, size = entries[-1].revision, size - len(entries)
            for entry in entries:
                for piece in entry_chunks(entry):
                    yield pb.ListHistoryResponse(entry=piece)

    @allow(Role.ADMIN)
    async def Ban(self, request: pb.BanRequest, caller: Caller) -> pb.BanResponse:
        await self._act(admin.ban, request, caller)
        return pb.BanResponse()

    @allow(Role.ADMIN)
    async def Pardon(self, request: pb.PardonRequest, caller: Caller) -> pb.PardonResponse:
        await self._act(admin.pardon, request, caller)
        return pb.PardonResponse()

    @allow(Role.ADMIN)
    async def Vouch(self, request: pb.VouchRequest, caller: Caller) -> pb.VouchResponse:
        await self._act(admin.vouch, request, caller, withdraw=request.withdraw)
        return pb.VouchResponse()

    async def _act(
        self,
        action: Callable[..., None],
        request: pb.BanRequest | pb.PardonRequest | pb.VouchRequest,
        caller: Caller,
        **options: bool,
    ) -> None:
        federation = self._federation(request.federation, caller)
        client_id = self._limits.checked_id(request.client_id)
        operator = self._limits.checked_id(caller.name or request.operator, "operator's name")
        if not 0 < len(request.reason.strip()) <= len(request.reason) <= _MAX_REASON:
            raise InputError(f"The reason must be text of 1 to {_MAX_REASON} characters.")
        why = {"operator": operator, "reason": request.reason, **options}
        await asyncio.to_thread(action, self._store, federation, client_id, **why)
        _log.info(action.__name__, federation=federation, client=client_id, **why)

    def _federation(self, name: str, caller: Caller) -> str:
        caller.require_federation(self._limits.checked_id(name, "federation name"))
        require_known_federation(name, self._federations)
        return name

    def _change(self, data: bytes) -> Change:
        try:
            change = messages.CHANGE.decode(record_pb2.Change.FromString(data))
        except (DecodeError, FormatError, KeyError, ValueError) as error:
            raise InputError(f"The bytes are not a valid Change: {error}") from error
        before, after = change.expected_revision, change.federation.revision
        if change.restores and not change.lineage:
            raise InputError("A change that restores needs a lineage.")
        before = 0 if change.restores else before
        only_lineage = change.lineage and not change.clients and before == after
        if not (only_lineage or before < after <= _MAX_REVISION):
            raise InputError(f"A change must raise the revision; got {before} to {after}.")
        if not all(before < entry.revision <= after for entry in change.entries):
            raise InputError(f"The entries' revisions must be from {before + 1} to {after}.")
        for name in change.clients:
            self._limits.checked_id(name)
        return change
