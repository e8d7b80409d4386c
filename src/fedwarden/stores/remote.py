"""The store behind a reputation service's address, or a detector's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedwarden.config.tls import TLS
from fedwarden.errors import ConflictError
from fedwarden.stores import messages
from fedwarden.stores.records import Change, Entry, Snapshot
from fedwarden.v1 import record_pb2
from fedwarden.v1 import reputation_pb2 as pb
from fedwarden.v1.reputation_pb2_grpc import ReputationServiceStub
from fedwarden.verdicts import Screening
from fedwarden.wire.channel import IDS_PER_CALL, Connection
from fedwarden.wire.record_chunks import join_entries
from fedwarden.wire.tensors import CHUNK_BYTES
from fedwarden.wire.verdicts import SCREENING

MAX_CLIENTS_PAGE = 1000
MAX_HISTORY_PAGE = 100


class RemoteStore:
    """A `Store` whose calls are repeated for up to `timeout` seconds while it is unavailable."""

    def __init__(
        self, address: str, *, tls: TLS | None = None, insecure: bool = False, timeout: float = 30.0
    ) -> None:
        self._link = Connection(ReputationServiceStub, address, tls, timeout, insecure=insecure)

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        first = self._read(federation, client_ids[:IDS_PER_CALL], request_id, brief)
        clients, screenings = dict(first.clients), dict(first.screenings)
        for start in range(IDS_PER_CALL, len(client_ids), IDS_PER_CALL):
            more = self._read(federation, client_ids[start : start + IDS_PER_CALL], "", brief)
            clients.update(more.clients)
            screenings.update(more.screenings)
        return replace(first, clients=clients, screenings=screenings)

    def commit(self, federation: str, change: Change) -> None:
        data = messages.CHANGE.encode(change).SerializeToString()
        attempts = 0

        def parts() -> Iterator[pb.CommitRequest]:
            nonlocal attempts
            attempts += 1
            for start in range(0, len(data), CHUNK_BYTES):
                piece = data[start : start + CHUNK_BYTES]
                yield pb.CommitRequest(federation=federation, size=len(data), data=piece)

        try:
            self._link.call(lambda stub, left: stub.Commit(parts(), timeout=left))
        except ConflictError:
            # If the answer to an earlier attempt was lost, the other writer may be that attempt.
            if attempts == 1 or not self._holds(federation, change):
                raise

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        request = pb.RecordScreeningRequest(
            federation=federation,
            client_id=client_id,
            screening=SCREENING.encode(screening),
        )
        self._link.call(lambda stub, left: stub.RecordScreening(request, timeout=left))

    def client_ids(self, federation: str, after: str = "", limit: int = 1000) -> list[str]:
        size = min(limit, MAX_CLIENTS_PAGE)
        request = pb.ListClientsRequest(federation=federation, after=after, page_size=size)
        response = self._link.call(lambda stub, left: stub.ListClients(request, timeout=left))
        page = list(response.client_ids)[:limit]
        if len(page) == size < limit:
            page += self.client_ids(federation, page[-1], limit - size)
        return page

    def history(self, federation: str, after: int = 0, limit: int = 100) -> list[Entry]:
        size = min(limit, MAX_HISTORY_PAGE)
        request = pb.ListHistoryRequest(federation=federation, after=after, page_size=size)
        entries = self._link.call(
            lambda stub, left: join_entries(
                r.entry for r in stub.ListHistory(request, timeout=left)
            )
        )
        page = [messages.ENTRY.decode(entry) for entry in entries[:limit]]
        if len(page) == size < limit:
            page += self.history(federation, page[-1].revision, limit - size)
        return page

    def ban(self, federation: str, client_id: str, *, operator: str, reason: str) -> None:
        """`fedwarden.admin.ban`, run by the service. Under TLS it records the certificate's id."""
        request = pb.BanRequest(
            federation=federation, client_id=client_id, operator=operator, reason=reason
        )
        self._link.call(lambda stub, left: stub.Ban(request, timeout=left))

    def pardon(self, federation: str, client_id: str, *, operator: str, reason: str) -> None:
        """`fedwarden.admin.pardon`, run by the service, like `ban`."""
        request = pb.PardonRequest(
            federation=federation, client_id=client_id, operator=operator, reason=reason
        )
        self._link.call(lambda stub, left: stub.Pardon(request, timeout=left))

    def vouch(
        self, federation: str, client_id: str, *, operator: str, reason: str, withdraw: bool = False
    ) -> None:
        """`fedwarden.admin.vouch`, run by the service, like `ban`."""
        request = pb.VouchRequest(
            federation=federation,
            client_id=client_id,
            operator=operator,
            reason=reason,
            withdraw=withdraw,
        )
        self._link.call(lambda stub, left: stub.Vouch(request, timeout=left))

    def why_not_ready(self) -> str:
        """After any other call: what the service lacks, such as a Redis that takes writes."""
        return self._link.why_not_ready()

    def close(self) -> None:
        self._link.close()

    def _read(
        self, federation: str, client_ids: Sequence[str], request_id: str, brief: bool
    ) -> Snapshot:
        request = pb.ReadRequest(
            federation=federation, client_ids=client_ids, request_id=request_id, brief=brief
        )

        def attempt(stub: ReputationServiceStub, left: float) -> record_pb2.Snapshot:
            whole = record_pb2.Snapshot()
            for response in stub.Read(request, timeout=left):
                whole.MergeFrom(response.snapshot)
            return whole

        return messages.SNAPSHOT.decode(self._link.call(attempt))

    def _holds(self, federation: str, change: Change) -> bool:
        if not change.entries:
            return False
        ours = change.entries[-1]
        stored = self.history(federation, ours.revision - 1, 1)
        return [(entry.revision, entry.time) for entry in stored] == [(ours.revision, ours.time)]
