"""`DetectorService`: each method decodes, calls a federation's guard, and encodes."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace

import structlog

from fedwarden.errors import InputError
from fedwarden.guards.local import LocalGuard
from fedwarden.stores.data_loss import advance_lineage
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.verdicts import Reason, Ruling
from fedwarden.wire.encoding import ENCODING
from fedwarden.wire.ruling_stream import ruling_messages
from fedwarden.wire.verdicts import EVALUATION, RECIPE, RULING, SCREENING, STANDING
from fedwarden_detector.early_pass import EarlyPass
from fedwarden_detector.federations import FederationGuards
from fedwarden_detector.review_stream import receive_round
from fedwarden_detector.settings import DetectorSettings
from fedwarden_detector.store_position import check_position
from fedwarden_serving import Caller, Role, allow
from fedwarden_serving.pools import run_in
from fedwarden_serving.update_store import UpdateStore

_NOT_SENT = Reason(
    "correction_not_sent",
    "The round has a correction that repairs updates or unlearns a backdoor, which the call Review "
    "cannot return. A merge by this ruling keeps that harm. Call ReviewAndRepair instead, and add "
    "its correction.",
)
_log = structlog.get_logger()


class DetectorServicer:
    """Reviews run on `review_pool`, so that a long one holds up no other kind of call.

    The store is checked before a write and before every answer, since it can be lost at any time.
    """

    def __init__(
        self, federations: FederationGuards, settings: DetectorSettings, review_pool: Executor
    ) -> None:
        self._federations, self._review_pool = federations, review_pool
        self._limits, self._spool_dir = settings.limits, settings.spool_folder()
        self._bucket = settings.bucket

    @allow(Role.STACK, Role.SERVICE, Role.ADMIN)
    async def GetScreenRecipe(
        self, request: pb.GetScreenRecipeRequest, caller: Caller
    ) -> pb.GetScreenRecipeResponse:
        recipe = self._guard(request.federation, caller).recipe()
        return pb.GetScreenRecipeResponse(
            recipe=RECIPE.encode(recipe) if recipe else None,
            encoding=ENCODING.encode(self._federations.encoding(request.federation)),
        )

    @allow(Role.STACK, Role.SERVICE)
    async def Screen(self, request: pb.ScreenRequest, caller: Caller) -> pb.ScreenResponse:
        guard = self._guard(request.federation, caller)
        await asyncio.to_thread(check_position, guard.store, request)
        screening = await asyncio.to_thread(
            guard.screen,
            self._limits.checked_id(request.client_id),
            list(request.embedding),
            recipe=RECIPE.decode(request.recipe) if request.HasField("recipe") else None,
        )
        _log.info(
            "screened",
            federation=request.federation,
            client=request.client_id,
            accepted=screening.accepted,
        )
        # A refusal that was lost would let the client in, and a lost pass changes nothing.
        if not screening.accepted:
            await asyncio.to_thread(advance_lineage, guard.store, request.federation)
        position = await asyncio.to_thread(check_position, guard.store, request)
        return pb.ScreenResponse(screening=SCREENING.encode(screening), position=position)

    @allow(Role.STACK, Role.SERVICE, Role.ADMIN)
    async def Eligible(self, request: pb.EligibleRequest, caller: Caller) -> pb.EligibleResponse:
        guard = self._guard(request.federation, caller)

        def look_up() -> pb.EligibleResponse:
            standings = guard.standings(map(self._limits.checked_id, request.client_ids))
            return pb.EligibleResponse(
                eligible_ids=[name for name, standing in standings.items() if standing.eligible],
                standings=[STANDING.encode(standings[name]) for name in request.client_ids],
                position=check_position(guard.store, request),
            )

        return await asyncio.to_thread(look_up)

    @allow(Role.STACK, Role.SERVICE)
    async def ReviewAndRepair(
        self, requests: AsyncIterator[pb.ReviewRequest], caller: Caller
    ) -> AsyncIterator[pb.ReviewAndRepairResponse]:
        outcome = await self._review(requests, caller, sends_correction=True)
        messages = ruling_messages(*outcome, pb.ReviewAndRepairResponse)
        yield await asyncio.to_thread(next, messages)  # Thousands of verdicts are slow to encode.
        for chunk in messages:
            yield chunk

    @allow(Role.STACK, Role.SERVICE)
    async def Review(
        self, requests: AsyncIterator[pb.ReviewRequest], caller: Caller
    ) -> pb.ReviewResponse:
        ruling, position = await self._review(requests, caller, sends_correction=False)
        encoded = await asyncio.to_thread(RULING.encode, ruling)
        return pb.ReviewResponse(ruling=encoded, position=position)

    @allow(Role.STACK, Role.SERVICE, Role.ADMIN)
    async def Evaluate(
        self, requests: AsyncIterator[pb.EvaluateRequest], caller: Caller
    ) -> pb.EvaluateResponse:
        first = await anext(requests, pb.EvaluateRequest())
        if not first.HasField("header"):
            raise InputError("The first message must be the header.")
        guard = await self._loaded_guard(first.header.federation, caller)
        layout = self._limits.layout(first.header.manifest)
        if not self._federations.has_test_set(first.header.federation):
            return pb.EvaluateResponse()
        with UpdateStore(self._spool_dir).scratch() as file:
            file.begin(layout)
            async for message in requests:
                if not message.HasField("chunk"):
                    raise InputError("After the header, each message must be a chunk.")
                await file.add(message.chunk)
            stored = file.finish()
        score = await run_in(self._review_pool, lambda: guard.evaluate(layout.view(stored)))
        return pb.EvaluateResponse(evaluation=EVALUATION.encode(score) if score else None)

    async def _review(
        self, requests: AsyncIterator[pb.ReviewRequest], caller: Caller, *, sends_correction: bool
    ) -> tuple[Ruling, Position]:
        first = await anext(requests, pb.ReviewRequest())
        if not first.HasField("header"):
            raise InputError("The first message must be the header.")
        header = first.header
        guard = await self._loaded_guard(header.federation, caller)
        if header.request_id:
            self._limits.checked_id(header.request_id, "request id")
        await asyncio.to_thread(check_position, guard.store, header)
        bucket = self._bucket(header.federation)
        early = EarlyPass(guard, header.update_count, self._review_pool)

        def judge() -> tuple[Ruling, Position]:
            ruling = early.judge(received, header.request_id or None)
            if ruling.correction is not None and not sends_correction:
                ruling = replace(ruling, warnings=(*ruling.warnings, _NOT_SENT))
                _log.warning(_NOT_SENT.code, federation=header.federation, round=ruling.round)
            position = check_position(guard.store, header)
            report(header.federation, ruling)
            return ruling, position

        with closing(early):
            received = await receive_round(
                header, requests, self._limits, self._spool_dir, bucket, early.offer
            )
            await early.wait()
            return await run_in(self._review_pool, judge)

    async def _loaded_guard(self, federation: str, caller: Caller) -> LocalGuard:
        """The guard with the model and the data that a study's schema calls for."""
        self._guard(federation, caller)
        await asyncio.to_thread(self._federations.follow_schema, federation)
        return self._federations.guard(federation)

    def _guard(self, federation: str, caller: Caller) -> LocalGuard:
        caller.require_federation(self._limits.checked_id(federation, "federation name"))
        return self._federations.guard(federation)


def report(federation: str, ruling: Ruling) -> None:
    rejected = {
        name: [reason.code for reason in verdict.reasons]
        for name, verdict in ruling.verdicts.items()
        if not verdict.accepted
    }
    _log.info(
        "reviewed",
        federation=federation,
        round=ruling.round,
        request_id=ruling.request_id,
        accepted=len(ruling.verdicts) - len(rejected),
        repaired=sum(verdict.repaired > 0 for verdict in ruling.verdicts.values()),
        rejected=rejected,
        warnings=[reason.code for reason in ruling.warnings],
    )
