"""The worker's loop: join, then train whenever asked, until the federation has finished."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.config.tls import TLS
from fedwarden.data import TableSchema, positive_class
from fedwarden.data.site_encoding import encoding_of
from fedwarden.errors import ConflictError, DeniedError, InputError, UnavailableError
from fedwarden.files import expanded
from fedwarden.tensors import Array
from fedwarden.updates import check_id
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.verdicts import OBSERVE_ONLY, Reason, Screening, Standing, Verdict
from fedwarden.wire.privacy import EMBEDDING, HELD_OUT, PrivacyReport
from fedwarden.wire.site_metrics import COUNT, FinalEvaluation
from fedwarden.wire.task_config import decode_config
from fedwarden.wire.verdicts import SCREENING, STANDING, VERDICT
from fedwarden_worker import sent_facts
from fedwarden_worker.keep_local import LocalTensors
from fedwarden_worker.limits import MIN_ROWS, SiteLimits, too_few_rows
from fedwarden_worker.masking import PinnedKey
from fedwarden_worker.privacy import BudgetSpentError, Ledger
from fedwarden_worker.privacy.ledger import LEDGER
from fedwarden_worker.privacy.reporting import PrivacyReporter, describe, of_shared_model_only
from fedwarden_worker.results import check_evaluate_result, check_train_result
from fedwarden_worker.sent_log import SentLog
from fedwarden_worker.session import Session, StoppedError
from fedwarden_worker.site_folder import DETECTOR_KEY, KEEP_LOCAL, SENT_LOG, STATE_DIR, site_folder
from fedwarden_worker.task import Evaluate, Task, Train
from fedwarden_worker.transfers import Transfers

_REPORT_SECONDS = 30.0
"""How long to wait for an aggregator that has finished, and so may have been stopped."""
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
        min_rows: No update, metric or count that rests on fewer rows leaves the site.
        num_examples: The rows that `train` has. If they are too few, `run` says so at once.
        rounds_may_set: The keys of `task_config` that reach the functions. By default, all.
        keep_local: Tensors that stay at the site: their names, modules, or patterns with `*`.
        state_dir: It gets a folder for this site, with the record that `fedwarden sent` lists and
            the local tensors. With None, as in a simulation, nothing is written.
        detector_key: Send only masked updates, for the detector with this public key, in
            hexadecimal. By default the site holds to the first key that it is offered.
        privacy: The ledger that `train` charges, by default that of a `TorchTrainer`. The site
            then reports its ε, and sends nothing else of its rows but what `also_send` names.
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
        min_rows: int = MIN_ROWS,
        num_examples: int | None = None,
        rounds_may_set: Collection[str] | None = None,
        keep_local: Sequence[str] = (),
        state_dir: str | os.PathLike[str] | None = STATE_DIR,
        detector_key: str | None = None,
        privacy: Ledger | None = None,
    ) -> None:
        if client_id is not None:
            check_id(client_id)
        elif tls is None:
            raise InputError("A worker needs a client id, or a TLS certificate that gives one.")
        self.screening: Screening | None = None
        """The judgement of its data, once it has joined a federation that screens."""
        self.last_round = 0
        """The round that gave the trained model, once `run` has returned it."""
        self._connect = partial(Session, address, client_id or "", tls, insecure=insecure)
        self._address, self._session = address, self._connect(timeout)
        self._limits, self._num_examples = SiteLimits(min_rows, rounds_may_set), num_examples
        folder = None
        if state_dir is not None:
            certificate = Path(tls.cert) if tls else None
            folder = site_folder(expanded(state_dir).absolute(), client_id, certificate)
        self._sent = SentLog(folder / SENT_LOG) if folder else None
        self._local = LocalTensors(keep_local, folder / KEEP_LOCAL if folder else None)
        self._detector_key = PinnedKey(detector_key, folder / DETECTOR_KEY if folder else None)
        privacy = privacy or _ledger_of(train)
        self._privacy = PrivacyReporter(privacy, self._sent) if privacy else None
        if privacy is None and folder and (folder / LEDGER).exists():
            _log.warning("This site has a privacy ledger but no budget now, so it adds no noise.")
        self._scores_leave = privacy is None or HELD_OUT in privacy.budget.also_send
        evaluate = evaluate if self._scores_leave else None
        self._train, self._images, self._pixel_range = train, images, pixel_range
        self._evaluate, self._encoding = evaluate, encoding_of(schema, classes, shared)
        self._positive = positive_class(schema.classes if schema else classes or ())
        self._transfers = Transfers(self._session)
        self._standing = Standing.ACTIVE
        self._awaited_verdict_round = 0
        self._screen_reasons: Sequence[Reason] = ()
        """Why the screen refused the data. They are logged only if the site is then excluded."""

    def run(self) -> dict[str, Array] | None:
        """Work until the last round has finished, and return the trained model.

        It outlasts restarts of the aggregator, and its own exclusion, which may be lifted.
        It returns None after `stop`, and if the site is excluded or banned at the end.
        A site below `min_rows` tells the aggregator not to wait, and raises an `InputError`.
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
                    self.last_round = awaited.round
                    # A conflict means that the aggregator has been given more rounds meanwhile.
                    with suppress(ConflictError):
                        return self._trained_model(awaited)
        except StoppedError:
            return None
        finally:
            self._transfers.close()
            self._session.close()

    def stop(self) -> None:
        """From any thread, make `run` return once the training function has. It is final."""
        self._session.stop()

    def verdict(self) -> Verdict | None:
        """The verdict on this worker's latest reviewed update."""
        response = self._session.verdict()
        return VERDICT.decode(response.verdict) if response.round else None

    def report(self, evaluation: FinalEvaluation) -> bool:
        """After `run`, send the trained model's figures. Return whether they were stored."""
        if not self._scores_leave:
            return False
        if self._privacy:
            evaluation = of_shared_model_only(evaluation)
        if self._limits.too_few(evaluation.num_examples):
            evaluation = FinalEvaluation(evaluation.round, self._limits.min_rows, withheld=(COUNT,))
        self._record("final_evaluation", sent_facts.of_final_evaluation(evaluation))
        try:
            with closing(self._connect(_REPORT_SECONDS)) as session:
                if session.submit_final_evaluation(evaluation):
                    return True
            cause = "It has another model by now."
        except (UnavailableError, DeniedError) as error:
            cause = str(error)
        _log.warning(
            "The aggregator lacks this site's final figures; run again to send them. %s", cause
        )
        return False

    def _record(self, kind: str, facts: sent_facts.Facts) -> None:
        if self._sent:
            self._sent.record(kind, to=self._address, **facts)

    def _leave(self, count: int) -> NoReturn:
        self._record("leave", sent_facts.of_leaving(self._limits.min_rows))
        self._session.leave(self._limits.min_rows)
        raise too_few_rows(count, self._limits.min_rows)

    def _trained_model(self, awaited: pb.AwaitTaskResponse) -> dict[str, Array] | None:
        try:
            return self._local.put_into(self._transfers.download(awaited))
        except DeniedError as error:
            _log.warning("Training has finished. %s", error)
            return None

    def _join(self) -> None:
        embedding = []
        if (recipe := self._session.recipe()) is not None:
            if self._images is None:
                raise InputError("This federation screens its workers' data: give `images`.")
            if self._privacy:
                self._privacy.ledger.budget.require(EMBEDDING)
            if self._limits.too_few(count := len(np.atleast_1d(self._images))):
                self._leave(count)
            from fedwarden.waffle import embed

            embedding = embed(recipe, self._images, pixel_range=self._pixel_range).tolist()
        self._record("join", sent_facts.of_join(self._encoding, embedding))
        response = self._session.join(recipe, embedding, self._encoding, self._spending())
        _log.info("Joined as %r.", response.client_id)
        if self._num_examples and self._limits.too_few(self._num_examples):
            self._leave(self._num_examples)
        if response.HasField("screening"):
            self.screening = SCREENING.decode(response.screening)
            self._screen_reasons = () if self.screening.accepted else self.screening.reasons
            for reason in self.screening.reasons if self.screening.accepted else ():
                _log.warning("This site's data passed the screen, with a remark: %s", reason)

    def _run_training(self, awaited: pb.AwaitTaskResponse) -> None:
        self._detector_key.accept(awaited)
        if (weights := self._download(awaited)) is None:
            return
        task = self._task(awaited, self._local.put_into(weights, afresh=awaited.round == 1))
        try:
            trained, count, metrics = self._trained(task)
        except BudgetSpentError:
            if not (spent := self._spending()) or not spent.exhausted:
                raise
            self._session.report_privacy(spent)
            return
        if self._limits.too_few(count):
            self._leave(count)
        arrays, kept_local = self._local.take_out(trained)
        upload = self._transfers.upload(awaited, arrays)
        facts = sent_facts.of_update(task.round, upload, count, metrics, kept_local)
        if spent := self._spending():
            # The site has this round's update yet to send, so the aggregator must wait for it.
            self._session.report_privacy(replace(spent, exhausted=False))
        self._record("update", facts | ({"private": True} if spent else {}))
        try:
            stored = self._session.submit(
                awaited.task_id, upload.tensors, count, metrics, upload.transfer
            )
        except DeniedError as error:
            _log.warning("Round %d: %s", awaited.round, error)
            return
        self._local.keep_trained()
        if stored:
            self._transfers.stored(upload)
            _log.info("Round %d: sent an update from %d examples.", awaited.round, count)
            self._awaited_verdict_round = awaited.round
        else:
            _log.warning(
                "Round %d: the update was late. Its reputation is untouched.", awaited.round
            )
        if spent and spent.exhausted:
            self._session.report_privacy(spent)

    def _trained(self, task: Task) -> tuple[dict[str, Array], int, dict[str, float]]:
        if self._privacy is None:
            return check_train_result(self._train(task))
        before = self._privacy.steps()
        trained, self._privacy.rows, _ = check_train_result(self._train(task))
        if self._privacy.steps() == before:
            raise InputError(
                "This site has a privacy budget, and its training function charged nothing to it, "
                "so the update was not sent. Give the same ledger to the trainer."
            )
        return trained, self._privacy.rows, {}

    def _spending(self) -> PrivacyReport | None:
        """With a privacy budget, its state, which is recorded as about to be sent."""
        if self._privacy is None:
            return None
        report, facts = self._privacy.report()
        self._record("privacy", facts)
        ending = " This site trains no more, and waits for the trained model." * report.exhausted
        _log.info("%s%s", describe(report), ending)
        return report

    def _run_evaluation(self, awaited: pb.AwaitTaskResponse, evaluate: Evaluate) -> None:
        if (weights := self._download(awaited)) is None:
            return
        own = check_evaluate_result(evaluate(self._task(awaited, self._local.put_into(weights))))
        report, count, metrics = self._limits.released(own), own.num_examples, own.metrics
        self._record("evaluation", sent_facts.of_evaluation(awaited.round, report))
        sent = report.num_examples, report.metrics, report.withheld
        if self._session.submit_evaluation(awaited.task_id, *sent):
            figures = "".join(f"; {name} {value:.4g}" for name, value in metrics.items())
            if self._positive and "sensitivity" in metrics:
                figures += f" (positive class: {self._positive})"
            if report.withheld:
                what = "all figures" if COUNT in report.withheld else ", ".join(report.withheld)
                figures += f"; withheld, as min_rows is {self._limits.min_rows}: {what}"
            _log.info("Round %d: scored its model on %d examples%s.", awaited.round, count, figures)
        else:
            _log.warning("Round %d: the evaluation was late.", awaited.round)

    def _download(self, awaited: pb.AwaitTaskResponse) -> dict[str, Array] | None:
        """The task's model, unless the task is over or no longer this worker's."""
        try:
            return self._transfers.download(awaited)
        except (ConflictError, DeniedError) as error:
            _log.warning("Round %d: %s", awaited.round, error)
            return None

    def _task(self, awaited: pb.AwaitTaskResponse, weights: dict[str, Array]) -> Task:
        config = self._limits.allowed(decode_config(awaited.config))
        return Task(awaited.round, weights, awaited.seed, config, awaited.total_rounds)

    def _log_outcome(self, awaited: pb.AwaitTaskResponse) -> None:
        """Log the last update's verdict, and any change of this worker's standing."""
        if self._awaited_verdict_round:
            response = self._session.verdict()
            if response.round == self._awaited_verdict_round:
                self._awaited_verdict_round, verdict = 0, VERDICT.decode(response.verdict)
                self._transfers.judged(verdict)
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


def _ledger_of(train: Train) -> Ledger | None:
    """That of a `TorchTrainer`, or of the one whose method this is."""
    found = getattr(getattr(train, "__self__", train), "privacy", None)
    return found if isinstance(found, Ledger) else None
