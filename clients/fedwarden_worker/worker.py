"""The worker's loop: join, then train whenever asked, until the federation has finished."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from numpy.typing import ArrayLike

from fedwarden.config.tls import TLS
from fedwarden.data import TableSchema, positive_class
from fedwarden.data.site_encoding import encoding_of
from fedwarden.errors import ConflictError, DeniedError, InputError
from fedwarden.tensors import Array
from fedwarden.updates import check_id
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.verdicts import OBSERVE_ONLY, Reason, Screening, Standing, Verdict
from fedwarden.wire.task_config import decode_config
from fedwarden.wire.verdicts import SCREENING, STANDING, VERDICT
from fedwarden_worker.results import check_evaluate_result, check_train_result
from fedwarden_worker.session import Session, StoppedError
from fedwarden_worker.task import Evaluate, Task, Train

_log = logging.getLogger("fedwarden.worker")


class Worker:
    """One client of a federation. It sends its encoding, embedding, weights and metrics only.

    Args:
        address: The aggregator's `host:port`.
        train: Trains the global model on this site's data. What it raises ends `run`.
        evaluate: Scores each round's model on this site's held-out data.
        client_id: The worker's id. Under TLS the certificate gives it.
        images: The site's images, if the federation screens its workers' data.
        pixel_range: Their values of black and white, unless they are bytes or run from 0 to 1.
        schema: The schema of the site's table. `run` is refused if the federation has another.
        classes: Without a schema, the names of its labels in order, which are compared likewise.
        shared: Other settings that all sites must share, by name, such as `{"bit_depth": 12}`.
        tls: The files for mutual TLS.
        insecure: Allow an aggregator beyond loopback without `tls`, which is otherwise refused.
        timeout: For how many seconds to wait for an unavailable aggregator. By default, for ever.
    """

    def __init__(
        self,
        address: str,
        train: Train,
        *,
        evaluate: Evaluate | None = None,
        client_id: str | None = None,
        images: ArrayLike | None = None,
        pixel_range: tuple[float, float] | None = None,
        schema: TableSchema | None = None,
        classes: Sequence[str] | None = None,
        shared: Mapping[str, object] | None = None,
        tls: TLS | None = None,
        insecure: bool = False,
        timeout: float | None = None,
    ) -> None:
        if client_id is not None:
            check_id(client_id)
        elif tls is None:
            raise InputError("A worker needs a client id, or a TLS certificate that gives one.")
        self.screening: Screening | None = None
        """The judgement of its data, once it has joined a federation that screens."""
        self._session = Session(address, client_id or "", tls, timeout, insecure=insecure)
        self._train, self._images, self._pixel_range = train, images, pixel_range
        self._evaluate, self._encoding = evaluate, encoding_of(schema, classes, shared)
        self._positive = positive_class(schema.classes if schema else classes or ())
        self._cached_model: dict[str, dict[str, Array]] = {}
        """The model that was last scored, by its id."""
        self._standing = Standing.ACTIVE
        self._awaited_verdict_round = 0
        self._screen_reasons: Sequence[Reason] = ()
        """Why the screen refused the data. They are logged only if the site is then excluded."""

    def run(self) -> dict[str, Array] | None:
        """Work until the last round has finished, and return the trained model.

        It outlasts restarts of the aggregator, and its own exclusion, which may be lifted.
        It returns None after `stop`, and if the site is excluded or banned at the end.
        """
        try:
            self._join()
            while True:
                awaited = self._session.await_task(evaluates=self._evaluate is not None)
                self._log_outcome(awaited)
                if awaited.instruction == pb.INSTRUCTION_JOIN:
                    self._join()
                elif awaited.instruction == pb.INSTRUCTION_TRAIN:
                    self._run_training(awaited)
                elif awaited.instruction == pb.INSTRUCTION_EVALUATE and self._evaluate is not None:
                    self._run_evaluation(awaited, self._evaluate)
                elif awaited.instruction == pb.INSTRUCTION_FINISH:
                    # A conflict means that the aggregator has been given more rounds meanwhile.
                    with suppress(ConflictError):
                        return self._trained_model()
        except StoppedError:
            return None
        finally:
            self._cached_model = {}
            self._session.close()

    def stop(self) -> None:
        """From any thread, make `run` return once the training function has. It is final."""
        self._session.stop()

    def verdict(self) -> Verdict | None:
        """The verdict on this worker's latest reviewed update."""
        response = self._session.verdict()
        return VERDICT.decode(response.verdict) if response.round else None

    def _trained_model(self) -> dict[str, Array] | None:
        try:
            return self._session.model("")
        except DeniedError as error:
            _log.warning("Training has finished. %s", error)
            return None

    def _join(self) -> None:
        embedding = []
        if (recipe := self._session.recipe()) is not None:
            if self._images is None:
                raise InputError("This federation screens its workers' data: give `images`.")
            from fedwarden.waffle import embed

            embedding = embed(recipe, self._images, pixel_range=self._pixel_range).tolist()
        response = self._session.join(recipe, embedding, self._encoding)
        _log.info("Joined as %r.", response.client_id)
        if response.HasField("screening"):
            self.screening = SCREENING.decode(response.screening)
            self._screen_reasons = () if self.screening.accepted else self.screening.reasons
            for reason in self.screening.reasons if self.screening.accepted else ():
                _log.warning("This site's data passed the screen, with a remark: %s", reason)

    def _run_training(self, awaited: pb.AwaitTaskResponse) -> None:
        if (task := self._download_task(awaited)) is None:
            return
        arrays, count, metrics = check_train_result(self._train(task))
        try:
            stored = self._session.submit(awaited.task_id, arrays, count, metrics)
        except DeniedError as error:
            _log.warning("Round %d: %s", awaited.round, error)
            return
        if stored:
            _log.info("Round %d: sent an update from %d examples.", awaited.round, count)
            self._awaited_verdict_round = awaited.round
        else:
            _log.warning(
                "Round %d: the update was late. Its reputation is untouched.", awaited.round
            )

    def _run_evaluation(self, awaited: pb.AwaitTaskResponse, evaluate: Evaluate) -> None:
        if (task := self._download_task(awaited)) is None:
            return
        # The next round trains this same model, and the function is free to change its own.
        self._cached_model = {
            awaited.model_id: {name: each.copy() for name, each in task.weights.items()}
        }
        count, metrics = check_evaluate_result(evaluate(task))
        if self._session.submit_evaluation(awaited.task_id, count, metrics):
            figures = "".join(f"; {name} {value:.4g}" for name, value in metrics.items())
            if self._positive and "sensitivity" in metrics:
                figures += f" (positive class: {self._positive})"
            _log.info("Round %d: scored its model on %d examples%s.", awaited.round, count, figures)
        else:
            _log.warning("Round %d: the evaluation was late.", awaited.round)

    def _download_task(self, awaited: pb.AwaitTaskResponse) -> Task | None:
        """The task with its model, unless it is over or no longer this worker's."""
        weights, self._cached_model = self._cached_model.get(awaited.model_id), {}
        try:
            weights = weights or self._session.model(awaited.task_id)
        except (ConflictError, DeniedError) as error:
            _log.warning("Round %d: %s", awaited.round, error)
            return None
        return Task(awaited.round, weights, awaited.seed, decode_config(awaited.config))

    def _log_outcome(self, awaited: pb.AwaitTaskResponse) -> None:
        """Log the last update's verdict, and any change of this worker's standing."""
        if self._awaited_verdict_round:
            response = self._session.verdict()
            if response.round == self._awaited_verdict_round:
                self._awaited_verdict_round, verdict = 0, VERDICT.decode(response.verdict)
                observed = any(reason.code == OBSERVE_ONLY.code for reason in verdict.reasons)
                rejected = "would have been rejected" if observed else "rejected"
                _log.log(
                    logging.INFO if verdict.accepted else logging.WARNING,
                    "Round %d: %s; reputation %.2f.%s",
                    response.round,
                    "accepted" if verdict.accepted else rejected,
                    verdict.reputation,
                    "".join(f" {reason.message}" for reason in verdict.reasons),
                )
        if awaited.standing and (standing := STANDING.decode(awaited.standing)) != self._standing:
            self._standing = standing
            _log.warning("This worker's standing is now: %s.", standing)
        if self._screen_reasons and awaited.instruction == pb.INSTRUCTION_TRAIN:
            self._screen_reasons = ()
            _log.info("The federation overrules its screen, and takes this site's updates.")
        elif self._standing is Standing.EXCLUDED:
            for reason in self._screen_reasons:
                _log.warning("The screen says of this site's data: %s", reason)
            self._screen_reasons = ()
