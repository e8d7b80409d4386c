"""`SecureReviewService`: the review runs in a thread, and its queries pass through the stream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from functools import cached_property

import numpy as np

from fedwarden.errors import InputError, UnavailableError
from fedwarden.secure.holder import SealedUpdate
from fedwarden.secure.queries import Query, answer_size
from fedwarden.secure.reviewer import SecureReviewer
from fedwarden.secure.sealing import SealingKey
from fedwarden.tensors import Array, Arrays
from fedwarden.v1 import secure_pb2 as pb
from fedwarden.v1.detector_pb2 import ReviewHeader
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.verdicts import Ruling
from fedwarden.wire.framing import framed_chunks
from fedwarden.wire.ruling_stream import ruling_messages
from fedwarden.wire.tensors import MemoryAssembler, PayloadLayout, check_limit, manifest_of
from fedwarden_detector.federations import FederationGuards
from fedwarden_detector.review_stream import claimed_fault
from fedwarden_detector.servicer import report
from fedwarden_detector.settings import DetectorSettings
from fedwarden_detector.store_position import check_position
from fedwarden_serving import Caller, Role, allow
from fedwarden_serving.pools import run_in

_Requests = AsyncIterator[pb.ReviewSharesRequest]


class SecureReviewServicer:
    def __init__(
        self, federations: FederationGuards, settings: DetectorSettings, review_pool: Executor
    ) -> None:
        self._federations, self._settings, self._review_pool = federations, settings, review_pool
        self._limits = settings.limits

    @allow(Role.SERVICE, Role.ADMIN)
    async def GetSealingKey(
        self, request: pb.GetSealingKeyRequest, caller: Caller
    ) -> pb.GetSealingKeyResponse:
        caller.require_federation(self._limits.checked_id(request.federation, "federation name"))
        reviewer = await asyncio.to_thread(self._reviewer, request.federation)
        return pb.GetSealingKeyResponse(key=reviewer.key.public)

    @allow(Role.SERVICE)
    async def ReviewShares(
        self, requests: _Requests, caller: Caller
    ) -> AsyncIterator[pb.ReviewSharesResponse]:
        header = (await _next(requests, "header")).header
        caller.require_federation(self._limits.checked_id(header.federation, "federation name"))
        self._limits.checked_id(header.request_id, "request id")
        await asyncio.to_thread(self._federations.follow_schema, header.federation)
        reviewer = await asyncio.to_thread(self._reviewer, header.federation)
        layout = self._limits.layout(header.manifest)
        base, updates = await _payload(requests, layout), await self._updates(requests, header)
        queries = _Queries()

        def judge() -> tuple[Ruling, Position]:
            check_position(reviewer.recorder.store, header)
            ruling = reviewer.judge(base, updates, header.request_id, layout.buffers, queries.ask)
            report(header.federation, ruling)
            return ruling, check_position(reviewer.recorder.store, header)

        review = asyncio.create_task(run_in(self._review_pool, judge))
        review.add_done_callback(queries.end)
        try:
            while asked := await queries.next():
                query, answer = asked
                opening = pb.Query(kind=query.kind, arguments=manifest_of(vars(query)))
                yield pb.ReviewSharesResponse(query=opening)
                for chunk in framed_chunks(pb.ReviewSharesResponse, vars(query)):
                    yield chunk
                size = answer_size(query, sum(not one.fault for one in updates))
                form = manifest_of({"": np.broadcast_to(np.uint64(0), size)})
                expected = PayloadLayout.of(form, max_model_bytes=8 * size)
                answer.set_result((await _payload(requests, expected))[""])
        finally:
            queries.close()
        for message in ruling_messages(*await review, kind=pb.ReviewSharesResponse):
            yield message

    async def _updates(self, requests: _Requests, header: ReviewHeader) -> list[SealedUpdate]:
        most = self._limits.max_updates
        check_limit("The number of updates", header.update_count, "max_updates", most)
        updates = []
        for _ in range(header.update_count):
            sent = (await _next(requests, "update")).update
            name = self._limits.checked_id(sent.client_id)
            fault = claimed_fault(sent.fault) if sent.HasField("fault") else None
            updates.append(SealedUpdate(name, sent.num_examples, sent.sealed[:1024], fault))
        return updates

    def _reviewer(self, federation: str) -> SecureReviewer:
        if self._settings.bucket(federation):
            raise InputError(
                "Under secure aggregation the detector may have no `storage`: with the "
                "aggregator's bucket it would hold both shares of each update."
            )
        return self._federations.guard(federation).secure(self._key)

    @cached_property
    def _key(self) -> SealingKey:
        return SealingKey.at(self._settings.sealing_key)


class _Queries:
    """From the review's thread to the call. Once the call is over, the thread waits no more."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: asyncio.Queue[tuple[Query, Future[Array]] | None] = asyncio.Queue()
        self._answer: Future[Array] | None = None
        self._closed = False

    def ask(self, query: Query) -> Callable[[], Array]:
        self._answer = answer = Future[Array]()
        if self._closed:
            raise _gone()
        self._loop.call_soon_threadsafe(self._waiting.put_nowait, (query, answer))
        return answer.result

    async def next(self) -> tuple[Query, Future[Array]] | None:
        return await self._waiting.get()

    def end(self, review: "asyncio.Task[object]") -> None:
        _ = review.cancelled() or review.exception()  # Of no interest if the caller has gone.
        self._waiting.put_nowait(None)

    def close(self) -> None:
        self._closed = True
        if self._answer and not self._answer.done():
            self._answer.set_exception(_gone())


def _gone() -> UnavailableError:
    return UnavailableError("The aggregator went away during the review.")


async def _next(requests: _Requests, part: str) -> pb.ReviewSharesRequest:
    message = await anext(requests, pb.ReviewSharesRequest())
    if not message.HasField(part):  # type: ignore[arg-type]
        raise InputError(f"The stream has another message, or none, where a {part} is due.")
    return message


async def _payload(requests: _Requests, layout: PayloadLayout) -> Arrays:
    assembler = MemoryAssembler(layout)
    while not assembler.complete:
        assembler.add((await _next(requests, "chunk")).chunk)
    return assembler.arrays()
