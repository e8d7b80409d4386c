"""The RPCs of `StatisticsService`."""

import asyncio

from fedwarden.data.schema_file import schema_text
from fedwarden.data.statistics.messages import OBSTACLE, PLAN, SUMMARY
from fedwarden.errors import InputError
from fedwarden.v1 import statistics_pb2 as pb
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.study import Study
from fedwarden_serving import Caller, Role, allow

_POLL_SECONDS = 20.0


class StatisticsServicer:
    def __init__(self, settings: AggregatorSettings, study: Study | None) -> None:
        self._settings, self._study, self._stopping = settings, study, asyncio.Event()

    def release_waiting_workers(self) -> None:
        """End the long polls, which would otherwise hold up a graceful stop."""
        self._stopping.set()

    @allow(Role.WORKER)
    async def GetStudy(self, request: pb.GetStudyRequest, caller: Caller) -> pb.GetStudyResponse:
        study, _ = self._identify(caller, request.client_id)
        return pb.GetStudyResponse(plan=PLAN.encode(study.plan), plan_id=study.plan_id)

    @allow(Role.WORKER)
    async def SubmitStatistics(
        self, request: pb.SubmitStatisticsRequest, caller: Caller
    ) -> pb.SubmitStatisticsResponse:
        study, site = self._identify(caller, request.client_id)
        if request.HasField("summary"):
            await study.receive(site, request.plan_id, SUMMARY.decode(request.summary))
        else:
            await study.receive(site, request.plan_id, OBSTACLE.decode(request.obstacle))
        return pb.SubmitStatisticsResponse()

    @allow(Role.WORKER)
    async def AwaitSchema(
        self, request: pb.AwaitSchemaRequest, caller: Caller
    ) -> pb.AwaitSchemaResponse:
        study, site = self._identify(caller, request.client_id)
        if not study.summarized_rows(site):
            return pb.AwaitSchemaResponse(needs_statistics=True)
        waits = [asyncio.create_task(each.wait()) for each in (study.fixed, self._stopping)]
        try:
            await asyncio.wait(waits, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()
        text = schema_text(study.schema) if study.schema else ""
        return pb.AwaitSchemaResponse(schema=text.encode())

    def _identify(self, caller: Caller, claimed: str) -> tuple[Study, str]:
        caller.require_federation(self._settings.federation)
        if self._study is None:
            raise InputError(
                "This federation hands out no schema and no model: set worker.model, and for a "
                "table worker.schema, to the coordinator's."
            )
        return self._study, self._settings.limits.checked_id(caller.own_id(claimed))
