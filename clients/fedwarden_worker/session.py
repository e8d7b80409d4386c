"""The aggregator's RPCs as plain methods, each repeated for as long as it is unavailable."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fedwarden.config.tls import TLS
from fedwarden.errors import InputError, UnavailableError
from fedwarden.recipe import Recipe
from fedwarden.tensors import Array, Arrays
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.v1.aggregator_pb2_grpc import AggregatorServiceStub as Stub
from fedwarden.wire.channel import Connection
from fedwarden.wire.differences import Codec, sent_whole
from fedwarden.wire.encoding import ENCODING, Encoding
from fedwarden.wire.framing import framed_chunks, framing
from fedwarden.wire.privacy import PRIVACY_REPORT, PrivacyReport
from fedwarden.wire.site_metrics import FINAL_EVALUATION, FinalEvaluation, Metrics
from fedwarden.wire.tensors import PayloadLayout, assemble, assemble_next, manifest_of
from fedwarden.wire.verdicts import RECIPE

Result = TypeVar("Result")

_STUB = framing(Stub, pb.DESCRIPTOR.services_by_name["AggregatorService"])
_CALL_SECONDS = 120.0
# A dead peer is found by keepalive and a stalled stream by the server, so this can be generous.
_TRANSFER_SECONDS = 24 * 3600.0
_QUIET_SECONDS = 1.5
_PAUSE_SECONDS = 0.5
_log = logging.getLogger("fedwarden.worker")


class StoppedError(Exception):
    """The session was stopped."""


class Session:
    """One worker's calls. Only `stop` may come from another thread."""

    def __init__(
        self,
        address: str,
        client_id: str,
        tls: TLS | None,
        timeout: float | None,
        *,
        insecure: bool = False,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds; got {timeout!r}.")
        self._connection = Connection(_STUB, address, tls, _QUIET_SECONDS, insecure=insecure)
        self._client_id, self._timeout = client_id, timeout
        self._stopped = threading.Event()

    def recipe(self) -> Recipe | None:
        request = pb.GetJoinRecipeRequest()
        response = self._call(lambda stub: stub.GetJoinRecipe(request, _CALL_SECONDS))
        return RECIPE.decode(response.recipe) if response.HasField("recipe") else None

    def join(
        self,
        recipe: Recipe | None,
        embedding: list[float],
        encoding: Encoding | None = None,
        privacy: PrivacyReport | None = None,
    ) -> pb.JoinResponse:
        request = pb.JoinRequest(
            client_id=self._client_id,
            recipe=RECIPE.encode(recipe) if recipe else None,
            embedding=embedding,
            encoding=ENCODING.encode(encoding) if encoding else None,
            privacy=PRIVACY_REPORT.encode(privacy) if privacy else None,
        )
        return self._call(lambda stub: stub.Join(request, _CALL_SECONDS))

    def await_task(self, *, evaluates: bool = False) -> pb.AwaitTaskResponse:
        request = pb.AwaitTaskRequest(client_id=self._client_id, evaluates=evaluates, masks=True)
        return self._call(lambda stub: stub.AwaitTask(request, _CALL_SECONDS))

    def verdict(self) -> pb.GetVerdictResponse:
        request = pb.GetVerdictRequest(client_id=self._client_id)
        return self._call(lambda stub: stub.GetVerdict(request, _CALL_SECONDS))

    def model(
        self, task_id: str, held_id: str = "", held: Arrays | None = None
    ) -> dict[str, Array]:
        """With a model that the worker holds, only the steps since then may have to travel."""
        request = pb.GetModelRequest(
            client_id=self._client_id, task_id=task_id, held_model_id=held_id
        )

        def download(stub: Stub) -> dict[str, Array]:
            parts, model = stub.GetModel(request, _TRANSFER_SECONDS), dict(held or {})
            chunks = (part.chunk for part in parts)
            for part in parts:
                if part.HasField("manifest"):
                    return assemble(PayloadLayout.of(part.manifest), chunks)
                payload = assemble_next(PayloadLayout.of(part.difference.manifest), chunks)
                model = Codec(part.difference.transfer, model, sent_whole(payload)).decode(payload)
            return model

        return self._call(download)

    def submit(
        self,
        task_id: str,
        arrays: Arrays,
        num_examples: int,
        metrics: Metrics | None = None,
        transfer: str = "",
    ) -> bool:
        """Return whether the update was stored, rather than late."""
        header = pb.SubmissionHeader(
            client_id=self._client_id,
            task_id=task_id,
            num_examples=num_examples,
            manifest=manifest_of(arrays),
            metrics=metrics,
            transfer=transfer,
        )

        def parts(go_ahead: threading.Event) -> Iterator[pb.SubmitUpdateRequest]:
            yield pb.SubmitUpdateRequest(header=header)
            go_ahead.wait()
            yield from framed_chunks(pb.SubmitUpdateRequest, arrays)

        def upload(stub: Stub) -> pb.SubmitUpdateResponse:
            go_ahead = threading.Event()
            try:
                call = stub.SubmitUpdate.future(parts(go_ahead), _TRANSFER_SECONDS)
                call.initial_metadata()  # The go-ahead, or the end of the call.
            finally:
                go_ahead.set()
            return call.result()

        return self._call(upload).receipt == pb.RECEIPT_STORED

    def submit_evaluation(
        self, task_id: str, num_examples: int, metrics: Metrics, withheld: Sequence[str] = ()
    ) -> bool:
        """Return whether the figures were stored, rather than late."""
        request = pb.SubmitEvaluationRequest(
            client_id=self._client_id,
            task_id=task_id,
            num_examples=num_examples,
            metrics=metrics,
            withheld=withheld,
        )
        response = self._call(lambda stub: stub.SubmitEvaluation(request, _CALL_SECONDS))
        return response.receipt == pb.RECEIPT_STORED

    def submit_final_evaluation(self, evaluation: FinalEvaluation) -> bool:
        """Return whether the figures were stored, rather than late."""
        request = pb.SubmitFinalEvaluationRequest(
            client_id=self._client_id, evaluation=FINAL_EVALUATION.encode(evaluation)
        )
        response = self._call(lambda stub: stub.SubmitFinalEvaluation(request, _CALL_SECONDS))
        return response.receipt == pb.RECEIPT_STORED

    def report_privacy(self, report: PrivacyReport) -> None:
        packed = PRIVACY_REPORT.encode(report)
        request = pb.ReportPrivacyRequest(client_id=self._client_id, privacy=packed)
        self._call(lambda stub: stub.ReportPrivacy(request, _CALL_SECONDS))

    def leave(self, min_rows: int) -> None:
        request = pb.LeaveRequest(client_id=self._client_id, min_rows=min_rows)
        self._call(lambda stub: stub.Leave(request, _CALL_SECONDS))

    def close(self) -> None:
        self._connection.close()

    def stop(self) -> None:
        self._stopped.set()
        self.close()

    def _call(self, attempt: Callable[[Stub], Result]) -> Result:
        started = time.monotonic()
        failing_since: float | None = None

        def unless_stopped(stub: Stub) -> Result:
            if self._stopped.is_set():
                raise StoppedError
            return attempt(stub)

        def wait(error: UnavailableError, pause: float) -> None:
            nonlocal failing_since
            if self._stopped.is_set():
                raise StoppedError
            if (now := time.monotonic()) - started >= _QUIET_SECONDS:
                cause = f"No answer within {_QUIET_SECONDS:g} s from {error}"
                if failing_since is None:
                    failing_since = now
                    _log.warning("Waiting for the aggregator. %s", cause)
                if self._timeout is not None and now - failing_since >= self._timeout:
                    raise UnavailableError(f"Gave up after {self._timeout:g} s. {cause}") from error
            self._stopped.wait(min(pause, _PAUSE_SECONDS) * random.uniform(0.5, 1))

        try:
            result = self._connection.repeat(unless_stopped, wait)
        except Exception:
            if self._stopped.is_set():
                raise StoppedError from None
            raise
        if failing_since is not None:
            _log.info("The aggregator answers again.")
        return result
