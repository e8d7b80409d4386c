"""The RPCs of `AggregatorService`."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial

import structlog

from fedwarden.errors import ConflictError, DeniedError, InputError
from fedwarden.updates import count_fault
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.v1.tensor_pb2 import Chunk
from fedwarden.v1.verdict_pb2 import Verdict
from fedwarden.wire.encoding import ENCODING
from fedwarden.wire.framing import framed_chunks
from fedwarden.wire.privacy import decode_privacy_report
from fedwarden.wire.progress import STATUS, Activity
from fedwarden.wire.site_metrics import (
    SiteReport,
    checked_metrics,
    checked_names,
    decode_final_evaluation,
)
from fedwarden.wire.task_config import encode_config
from fedwarden.wire.tensors import manifest_of
from fedwarden.wire.verdicts import RECIPE, SCREENING, STANDING
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.detector_client import DetectorClient
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.site_evaluation import TASK_PREFIX
from fedwarden_aggregator.task_config import TaskConfig
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_aggregator.uploads import UploadReceiver
from fedwarden_serving import Caller, Role, allow

_POLL_SECONDS = 20.0
# Each download under way holds a few copies of one chunk.
_DOWNLOAD_CHUNK_BYTES = 2**18
_SITE_ROUNDS = 20_000
"""The most per-site reports, over all rounds, that one status holds."""
_log = structlog.get_logger()


class AggregatorServicer:
    def __init__(
        self,
        settings: AggregatorSettings,
        coordinator: Coordinator,
        journal: Journal,
        detector: DetectorClient,
        disk: ThreadPool,
    ) -> None:
        self._settings, self._coordinator = settings, coordinator
        self._journal, self._detector, self._disk = journal, detector, disk
        self._members, self._writes = coordinator.members, coordinator.write_failures
        self._uploads = UploadReceiver(coordinator, journal, settings, disk)
        self._transfer: str = settings.transfer or ""
        self._task_config = TaskConfig(settings.task_config)
        self._poll_seconds = min(_POLL_SECONDS, settings.absent_seconds / 3)

    def release_waiting_workers(self) -> None:
        """End the long polls, which would otherwise hold up a graceful stop."""
        self._poll_seconds = 0
        self._coordinator.notify_workers()

    @allow(Role.WORKER)
    async def GetJoinRecipe(
        self, request: pb.GetJoinRecipeRequest, caller: Caller
    ) -> pb.GetJoinRecipeResponse:
        caller.require_federation(self._settings.federation)
        recipe = (await self._detector.terms()).recipe
        return pb.GetJoinRecipeResponse(recipe=RECIPE.encode(recipe) if recipe else None)

    @allow(Role.WORKER)
    async def Join(self, request: pb.JoinRequest, caller: Caller) -> pb.JoinResponse:
        client_id = self._identify(caller, request.client_id)
        recipe = RECIPE.decode(request.recipe) if request.HasField("recipe") else None
        privacy = decode_privacy_report(request.privacy) if request.HasField("privacy") else None
        if study := self._coordinator.study:
            study.require_encoding(client_id, ENCODING.decode(request.encoding))
        with self._writes.watching(client_id):
            await self._uploads.discard_if_revoked(client_id)
            screening = await self._members.join(
                client_id,
                caller.serial,
                ENCODING.decode(request.encoding),
                recipe,
                list(request.embedding),
                privacy,
            )
        self._coordinator.members_changed()
        _log.info("joined", client=client_id, data_accepted=screening and screening.accepted)
        return pb.JoinResponse(
            client_id=client_id, screening=SCREENING.encode(screening) if screening else None
        )

    @allow(Role.WORKER)
    async def AwaitTask(self, request: pb.AwaitTaskRequest, caller: Caller) -> pb.AwaitTaskResponse:
        client_id, coordinator = self._identify(caller, request.client_id), self._coordinator
        if client_id not in self._members:
            return pb.AwaitTaskResponse(instruction=pb.INSTRUCTION_JOIN)
        if (secure := self._detector.secure) and not request.masks:
            raise InputError(
                "This federation uses secure aggregation, and this worker cannot mask its "
                "updates: upgrade fedwarden at the site."
            )
        self._members.seen(client_id)
        with self._writes.watching(client_id):
            await self._uploads.discard_if_revoked(client_id)
            await self._members.update(client_id, caller.serial, request.evaluates)
        if coordinator.evaluation and not request.evaluates:
            coordinator.evaluation.withdraw(client_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._poll_seconds):
                while self._poll_seconds and self._task_of(client_id) is None:
                    await coordinator.tasks_changed.wait()
                    if client_id not in self._members:
                        return pb.AwaitTaskResponse(instruction=pb.INSTRUCTION_JOIN)
        response = pb.AwaitTaskResponse(instruction=pb.INSTRUCTION_WAIT)
        if standing := coordinator.standings.get(client_id):
            response.standing = STANDING.encode(standing)
        if coordinator.finished:
            response.instruction = pb.INSTRUCTION_FINISH
            response.round = coordinator.finished_rounds
        elif (current := coordinator.round or coordinator.evaluation) and (
            task_id := self._task_of(client_id)
        ):
            task = Activity.TRAINING if coordinator.round else Activity.SCORING, current.number
            self._members.presence.mark_seen(client_id, time.monotonic(), task)
            response.MergeFrom(
                pb.AwaitTaskResponse(
                    instruction=pb.INSTRUCTION_TRAIN
                    if coordinator.round
                    else pb.INSTRUCTION_EVALUATE,
                    round=current.number,
                    task_id=task_id,
                    seed=coordinator.rules.training_seed(current.number, client_id),
                    config=encode_config(self._task_config.at(current.number)),
                    model_id=coordinator.model_id,
                    total_rounds=self._settings.rounds,
                    transfer=self._transfer,
                )
            )
            if secure and coordinator.round:
                response.masking.CopyFrom(secure.terms(client_id))
            if secure or self._transfer:
                response.buffers.extend(sorted(coordinator.model.buffers))
        return response

    @allow(Role.WORKER)
    async def GetModel(
        self, request: pb.GetModelRequest, caller: Caller
    ) -> AsyncIterator[pb.GetModelResponse]:
        client_id = self._identify(caller, request.client_id)
        if client_id not in self._members:
            raise DeniedError(f"{client_id!r} gets no model: it has not joined.")
        if not request.task_id and await self._members.drop_outdated([client_id]):
            raise ConflictError(f"{client_id!r} gets no model until it has joined again.")
        standing = (await self._coordinator.look_up([client_id]))[client_id]
        if not standing.eligible:
            raise DeniedError(f"{client_id!r} gets no model: it is {standing}.")
        self._require_task(client_id, request.task_id)
        for response in self._model_messages(request.held_model_id):
            # A slow reader must not keep an old round's model in memory.
            self._require_task(client_id, request.task_id)
            yield response

    @allow(Role.WORKER)
    async def SubmitUpdate(
        self, requests: AsyncIterator[pb.SubmitUpdateRequest], caller: Caller
    ) -> pb.SubmitUpdateResponse:
        caller.require_federation(self._settings.federation)
        first = await anext(requests, None)
        if first is None or not first.HasField("header"):
            raise InputError("An upload must begin with its header.")
        client_id = self._identify(caller, first.header.client_id)
        with self._writes.watching(client_id):
            await self._uploads.discard_if_revoked(client_id)
            await self._members.update(client_id, caller.serial)
            stored = await self._uploads.receive(client_id, first.header, _chunks(requests))
        self._members.seen(client_id)
        if not stored:
            self._coordinator.metrics.late_updates.inc()
        return pb.SubmitUpdateResponse(receipt=pb.RECEIPT_STORED if stored else pb.RECEIPT_LATE)

    @allow(Role.WORKER)
    async def SubmitEvaluation(
        self, request: pb.SubmitEvaluationRequest, caller: Caller
    ) -> pb.SubmitEvaluationResponse:
        client_id, coordinator = self._identify(caller, request.client_id), self._coordinator
        if fault := count_fault(request.num_examples):
            raise InputError(fault.message)
        metrics, withheld = checked_metrics(request.metrics), checked_names(request.withheld)
        report = SiteReport(request.num_examples, metrics, counted=False, withheld=withheld)
        evaluation = coordinator.evaluation
        due = evaluation and evaluation.task_id == request.task_id and client_id in evaluation.asked
        request_id = request.task_id.removeprefix(TASK_PREFIX)
        add = self._journal.add_evaluation
        with self._writes.watching(client_id):
            stored = await self._disk.run(add, request_id, client_id, report if due else None)
        self._members.seen(client_id)
        if stored and evaluation and due:
            evaluation.receive(client_id)
            coordinator.wake_up.set()
        return pb.SubmitEvaluationResponse(receipt=pb.RECEIPT_STORED if stored else pb.RECEIPT_LATE)

    @allow(Role.WORKER)
    async def SubmitFinalEvaluation(
        self, request: pb.SubmitFinalEvaluationRequest, caller: Caller
    ) -> pb.SubmitFinalEvaluationResponse:
        client_id = self._identify(caller, request.client_id)
        evaluation = decode_final_evaluation(request.evaluation)
        if client_id not in self._members:
            raise DeniedError(f"The figures of {client_id!r} are refused: it has not joined.")
        if not (standing := (await self._coordinator.look_up([client_id]))[client_id]).eligible:
            raise DeniedError(f"The figures of {client_id!r} are refused: it is {standing}.")
        stored = await self._disk.run(self._journal.put_final_evaluation, client_id, evaluation)
        receipt = pb.RECEIPT_STORED if stored else pb.RECEIPT_LATE
        return pb.SubmitFinalEvaluationResponse(receipt=receipt)

    @allow(Role.WORKER)
    async def Leave(self, request: pb.LeaveRequest, caller: Caller) -> pb.LeaveResponse:
        client_id = self._identify(caller, request.client_id)
        self._members.presence.mark_gone(client_id, time.monotonic())
        _log.warning("too_few_rows", client=client_id, min_rows=request.min_rows)
        return pb.LeaveResponse()

    @allow(Role.WORKER)
    async def ReportPrivacy(
        self, request: pb.ReportPrivacyRequest, caller: Caller
    ) -> pb.ReportPrivacyResponse:
        client_id = self._identify(caller, request.client_id)
        report = decode_privacy_report(request.privacy)
        with self._writes.watching(client_id):
            await self._members.report_privacy(client_id, report)
        if report.exhausted:
            _log.info("privacy_budget_spent", client=client_id, epsilon=report.epsilon)
        self._coordinator.members_changed()
        return pb.ReportPrivacyResponse()

    @allow(Role.WORKER)
    async def GetVerdict(
        self, request: pb.GetVerdictRequest, caller: Caller
    ) -> pb.GetVerdictResponse:
        client_id = self._identify(caller, request.client_id)
        last = await self._disk.run(self._journal.last_verdict, client_id)
        if last is None:
            return pb.GetVerdictResponse()
        return pb.GetVerdictResponse(round=last.round, verdict=Verdict.FromString(last.verdict))

    @allow(Role.ADMIN, Role.SERVICE)
    async def GetStatus(self, request: pb.GetStatusRequest, caller: Caller) -> pb.GetStatusResponse:
        caller.require_federation(self._settings.federation)
        after = min(request.after_round, self._coordinator.finished_rounds)
        most = max(2, _SITE_ROUNDS // max(1, len(self._members)))
        return STATUS.encode(await self._coordinator.status(after, min(request.site_rounds, most)))

    def _model_messages(self, held_id: str) -> Iterator[pb.GetModelResponse]:
        coordinator, chunks = self._coordinator, partial(framed_chunks, pb.GetModelResponse)
        model, steps = (
            coordinator.model,
            coordinator.recent_steps.since(held_id, coordinator.model_id),
        )
        if steps is None:
            yield pb.GetModelResponse(manifest=manifest_of(model.arrays, model.buffers))
            yield from chunks(model.arrays, _DOWNLOAD_CHUNK_BYTES)
        for step in steps or ():
            opening = pb.Difference(transfer=self._transfer, manifest=manifest_of(step))
            yield pb.GetModelResponse(difference=opening)
            yield from chunks(step, _DOWNLOAD_CHUNK_BYTES)

    def _identify(self, caller: Caller, claimed: str) -> str:
        caller.require_federation(self._settings.federation)
        return self._settings.limits.checked_id(caller.own_id(claimed))

    def _task_of(self, client_id: str) -> str | None:
        """The id of the task that awaits this worker. The empty one is to fetch the result."""
        coordinator = self._coordinator
        if current := coordinator.round:
            due = current.awaits(client_id) and not self._members.is_exhausted(client_id)
            return current.request_id if due else None
        if evaluation := coordinator.evaluation:
            return evaluation.task_id if evaluation.awaits(client_id) else None
        return "" if coordinator.finished else None

    def _require_task(self, client_id: str, task_id: str) -> None:
        if task_id != self._task_of(client_id):
            raise ConflictError(
                f"The task {task_id!r:.200} is over, or was never that of {client_id!r}."
                if task_id
                else "There is no trained model yet."
            )


async def _chunks(requests: AsyncIterator[pb.SubmitUpdateRequest]) -> AsyncIterator[Chunk]:
    async for request in requests:
        if not request.HasField("chunk"):
            raise InputError("After its header, an upload may hold only chunks.")
        yield request.chunk
