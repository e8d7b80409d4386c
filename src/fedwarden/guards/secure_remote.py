"""The aggregator's end of a secure review: it sends the seals, and answers the queries."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from queue import SimpleQueue

from fedwarden.config.tls import TLS
from fedwarden.errors import FedwardenError
from fedwarden.secure.holder import SealedUpdate, ShareHolder
from fedwarden.secure.packing import Packing
from fedwarden.secure.queries import QUERIES
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.messages import POSITION
from fedwarden.tensors import Arrays
from fedwarden.updates import Update
from fedwarden.v1 import secure_pb2 as pb
from fedwarden.v1.detector_pb2 import ReviewHeader
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.v1.secure_pb2_grpc import SecureReviewServiceStub as Stub
from fedwarden.verdicts import Ruling
from fedwarden.wire.channel import Connection
from fedwarden.wire.framing import framed_chunks, framed_stream, framing
from fedwarden.wire.ruling_stream import read_ruling
from fedwarden.wire.tensors import PayloadLayout, assemble_next, manifest_of
from fedwarden.wire.verdicts import REASON

_STUB = framing(Stub, pb.DESCRIPTOR.services_by_name["SecureReviewService"])
_KEY_SECONDS = 10.0


class SecureRemoteGuard:
    """The arguments are those of `RemoteGuard`."""

    def __init__(
        self,
        address: str,
        federation: str,
        *,
        tls: TLS | None,
        insecure: bool,
        timeout: float,
        bookmark: Bookmark,
    ) -> None:
        self._federation, self._bookmark = federation, bookmark
        self._link = Connection(_STUB, address, tls, timeout, insecure=insecure)

    @property
    def waiting_for(self) -> str:
        return self._link.waiting_for

    def sealing_key(self) -> bytes:
        request = pb.GetSealingKeyRequest(federation=self._federation)
        return self._link.call(
            lambda stub, left: stub.GetSealingKey(request, timeout=left), _KEY_SECONDS
        ).key

    def judge(
        self, base: Arrays, uploads: Sequence[Update], *, request_id: str, buffers: Collection[str]
    ) -> Ruling:
        """The ruling, whose `correction` is the round's whole step."""
        seen, packing = self._bookmark.position, Packing.of(base, buffers)

        def attempt(stub: Stub, seconds: float) -> tuple[Ruling, Position]:
            holder = ShareHolder(packing, uploads)
            header = ReviewHeader(
                federation=self._federation,
                request_id=request_id,
                manifest=manifest_of(base, buffers),
                update_count=len(holder.sealed),
                seen=POSITION.encode(seen),
            )
            outbox = _Outbox()
            outbox.put([pb.ReviewSharesRequest(header=header)])
            outbox.put(framed_chunks(pb.ReviewSharesRequest, base))
            outbox.put(map(_encoded, holder.sealed))
            call = stub.ReviewShares(iter(outbox), timeout=seconds)
            try:
                return _converse(call, outbox, holder, base)
            except Exception:
                if outbox.error:
                    raise outbox.error from None
                raise
            finally:
                outbox.put(None)
                call.cancel()

        ruling, position = self._link.call(attempt)
        self._bookmark.advance(seen, POSITION.decode(position))
        return ruling

    def close(self) -> None:
        self._link.close()


class _Outbox:
    """gRPC's thread draws the messages, so an answer is computed as fast as it is sent."""

    def __init__(self) -> None:
        self._parts: SimpleQueue[Iterable[pb.ReviewSharesRequest] | None] = SimpleQueue()
        self.put = self._parts.put
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[pb.ReviewSharesRequest]:
        try:
            yield from chain.from_iterable(iter(self._parts.get, None))
        except Exception as error:  # gRPC would only log it. The detector ends the cut stream.
            self.error = error


def _converse(
    responses: Iterator[pb.ReviewSharesResponse], outbox: _Outbox, holder: ShareHolder, base: Arrays
) -> tuple[Ruling, Position]:
    while (message := next(responses, pb.ReviewSharesResponse())).HasField("query"):
        if (kind := QUERIES.get(message.query.kind)) is None:
            raise FedwardenError(
                f"The detector asks for {message.query.kind!r:.100}, which this aggregator does "
                "not know: run the same release on both."
            )
        layout = PayloadLayout.of(message.query.arguments, max_model_bytes=2**63)
        query = kind(**assemble_next(layout, (each.chunk for each in responses)))
        outbox.put(framed_stream(pb.ReviewSharesRequest, holder.answer(query)))
    return read_ruling(chain([message], responses), base)


def _encoded(update: SealedUpdate) -> pb.ReviewSharesRequest:
    fault = REASON.encode(update.fault) if update.fault else None
    return pb.ReviewSharesRequest(update=pb.SealedUpdate(**{**vars(update), "fault": fault}))
