"""Drives the rounds: asks `rounds.py` what to do, and does it in an order that survives a crash.

1. The selection and a new request id are journaled before any worker hears of them.
2. An update is stored before it is acknowledged.
3. The set of updates is journaled before the detector sees it, so a repeated review is the same
   request, which the detector answers from its record.
4. The checkpoint is stored before the journal calls the round finished.
5. A site's evaluation is journaled before it is acknowledged.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import structlog

from fedwarden.errors import FedwardenError, UnavailableError
from fedwarden.verdicts import Standing
from fedwarden.wire.progress import Activity, Phase, Status, Summary
from fedwarden.wire.request_ids import new_request_id
from fedwarden.wording import some_of
from fedwarden_aggregator.checkpoint_store import RecoveryError
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_aggregator.detector_client import DetectorClient
from fedwarden_aggregator.membership import Membership
from fedwarden_aggregator.merging import Merger
from fedwarden_aggregator.metrics import RoundMetrics
from fedwarden_aggregator.privacy_budgets import out_of_budget
from fedwarden_aggregator.recent_steps import RecentSteps
from fedwarden_aggregator.recovery import redo_advice, require_own_review, resume_round
from fedwarden_aggregator.round_history import RoundHistory
from fedwarden_aggregator.rounds import OpenRound
from fedwarden_aggregator.secure_rounds import upload_form
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.site_evaluation import EvaluationRound
from fedwarden_aggregator.state import StateFolder
from fedwarden_aggregator.study import Study
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_aggregator.write_failures import WriteFailures
from fedwarden_serving.update_store import StoredUpdate, UpdateStore

_TICK_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 8.0
_log = structlog.get_logger()


class Coordinator:
    """One federation. It belongs to one event loop, so nothing changes between two awaits."""

    def __init__(
        self,
        settings: AggregatorSettings,
        state: StateFolder,
        members: Membership,
        detector: DetectorClient,
        disk: ThreadPool,
        study: Study | None = None,
    ) -> None:
        self._settings, self._state, self._detector, self._disk = settings, state, detector, disk
        self.rules = settings.round_rules()
        self.metrics = RoundMetrics(settings.federation, settings.deadline_seconds)
        self.study = study
        has_model = study is None or state.checkpoints.rounds()
        self._start_from(state.current_model(settings.initial_model) if has_model else Model({}))
        self.model_id = uuid.uuid4().hex
        self.recent_steps = RecentSteps()
        self._merger = Merger(settings, state)
        self._history = RoundHistory(settings, state)
        progress = state.journal.progress()
        self.finished_rounds = progress.finished
        self.round = resume_round(
            progress, self.updates, self.upload_form, self.rules, time.monotonic
        )
        self.members, self._presence = members, members.presence
        unfinished = state.journal.open_evaluation()
        self.evaluation = self._start_evaluation(*unfinished) if unfinished else None
        """Between two rounds, or after the last: the sites' evaluation of the model."""
        self._resumed = self.round or self.evaluation
        self._best = self._history.best(self.finished_rounds)
        self.standings: Mapping[str, Standing] = {}
        """Those of the connected workers at the last selection."""
        self.finished = False
        self._budgets_ended_it = ""
        """The cause, if the training has finished early for lack of privacy budget."""
        self._suspended: OpenRound | None = None
        """The round that was open when the sites' privacy budgets ended the training."""
        self.tasks_changed = asyncio.Event()
        """Set, and replaced, when waiting workers may have something to do."""
        self.wake_up = asyncio.Event()
        """Set it when a worker has joined or sent, so that the rounds need not wait for a tick."""
        self.detector_problem = ""
        self.write_failures = WriteFailures(max(settings.absent_seconds, settings.deadline_seconds))
        self._problem = self._shortage = self._no_quorum = ""
        self._run, self._folder_checked = progress.run, False
        self._store_losses, self._started = 0, time.monotonic()

    def _start_from(self, model: Model) -> None:
        secure, limits = self._detector.secure, self._settings.limits
        self.upload_form = upload_form(model, limits) if secure else model.arrays
        """Tensors with the names and shapes of an upload's."""
        self.model = model
        """It has no tensors until a study's schema is fixed."""
        self.updates = UpdateStore(self._state.folder, self._state.bucket, self.upload_form)

    async def run(self) -> None:
        """Run every round, then follow revocations. A failure is shown and retried."""
        pause = _TICK_SECONDS / 4
        while True:
            try:
                await self._step()
            except Exception as error:
                cause = self._explain(error)
                if cause != self._problem and not isinstance(error, FedwardenError):
                    _log.exception("round_crashed", round=self.finished_rounds + 1)
                self._problem = cause
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self._problem, pause = "", _TICK_SECONDS / 4

    def _explain(self, error: Exception) -> str:
        cause = str(error)
        if not isinstance(error, FedwardenError):
            cause = f"The aggregator failed with {type(error).__name__}: {cause:.500}"
        temporary, advised = isinstance(error, UnavailableError), isinstance(error, RecoveryError)
        if self.round and self.round.sealed and not (temporary or advised):
            return f"{cause.rstrip('.')}. {redo_advice(self.finished_rounds)}"
        return cause

    async def keep_metrics_current(self) -> None:
        """It also logs each new cause of a hold, since a call that is retried raises nothing."""
        logged = ""
        while True:
            with suppress(FedwardenError):  # The rounds report a journal that cannot be read.
                status = await self.status(self.finished_rounds - 2, 2)
                if status.problem not in ("", logged):
                    _log.warning("held_up", round=status.finished_rounds + 1, cause=status.problem)
                logged = status.problem
                self.metrics.show(status)
            await asyncio.sleep(_TICK_SECONDS)

    async def look_up(self, client_ids: Iterable[str]) -> Mapping[str, Standing]:
        """Current standings, which the open round learns of too."""
        standings = await self._detector.standings(client_ids)
        if (losses := self._detector.bookmark.losses) > self._store_losses:
            await self.members.after_lost_store()
            self._store_losses = losses
            self.notify_workers()
        if (current := self.round or self.evaluation) and current.observe(standings):
            self.notify_workers()
        return standings

    def members_changed(self) -> None:
        """After a join or a report. Training goes on if it ended for a budget that has grown."""
        if self._budgets_ended_it and not self._out_of_budget(self._suspended):
            self.round, self._suspended = self._suspended, None
            self.finished, self._budgets_ended_it = False, ""
            self.notify_workers()
        self.wake_up.set()

    def _out_of_budget(self, current: OpenRound | None) -> str:
        spent = self.members.exhausted() - (current.received if current else set())
        return out_of_budget(self.rules, len(self.members), spent)

    def _trainable(self, standings: Mapping[str, Standing]) -> dict[str, Standing]:
        spent = self.members.exhausted()
        return {name: standing for name, standing in standings.items() if name not in spent}

    def notify_workers(self) -> None:
        self.tasks_changed.set()
        self.tasks_changed = asyncio.Event()

    async def status(self, after_round: int, site_rounds: int = 0) -> Status:
        # Read first, so that the history is never older than the rest of the status.
        current, evaluation, now = self.round, self.evaluation, time.monotonic()
        finished, finished_rounds, best = self.finished, self.finished_rounds, self._best
        ending = self._budgets_ended_it
        retrying = "" if finished else self._detector.waiting_for
        history = await self._disk.run(self._state.journal.summaries, after_round, site_rounds)
        kept = await self._disk.run(self._state.checkpoints.recorded_rounds)
        unstored = self.write_failures.problem()
        failure = self._problem or self.detector_problem or unstored or retrying
        revoked = self.members.revoked()
        silent = self._presence.silent(now, self._settings.deadline_seconds, revoked)
        if evaluation:
            phase, why = Phase.COLLECTING, evaluation.why_open(now)
            why += _waiting_for(filter(evaluation.awaits, evaluation.asked))
        elif current is None:
            phase, why = (Phase.FINISHED, ending) if finished else (Phase.WAITING, self._shortage)
        elif current.sealed:
            phase, why = Phase.REVIEWING, f"The review of {len(current.received)} updates."
        else:
            phase, why = Phase.COLLECTING, current.why_open(now)
            why += _waiting_for(filter(current.awaits, self._trainable(current.selected)))
        return Status(
            federation=self._settings.federation,
            phase=phase,
            finished_rounds=finished_rounds,
            total_rounds=self._settings.rounds,
            waiting_for=why,
            problem=failure or self._no_quorum,
            members=len(self.members),
            connected=len(self._presence.connected(now) - revoked),
            selected=len(current.selected) if current else 0,
            received=len(current.received) if current else 0,
            history=tuple(each for each in history if each.round <= finished_rounds),
            best=best,
            # Workers leave once the training has finished.
            silent=tuple(one for one in silent if not finished or one.activity != Activity.ABSENT),
            checkpoints=tuple(each for each in kept if each <= finished_rounds),
            findings=self.study.findings if self.study else (),
            privacy=self.members.privacy(),
        )

    async def _step(self) -> None:
        if not self._folder_checked:
            await self.look_up(())
            last_review = self._detector.bookmark.position.last_review
            await self._disk.run(require_own_review, self._state.journal, last_review)
            if self._detector.secure:
                await self._detector.secure.fetch_key()
            self._folder_checked = True
        await self.members.record_revocations()
        if self.study and not (self.study.fixed.is_set() and self.model.arrays):
            await self._collect_statistics(self.study)
        elif self.finished:
            await asyncio.sleep(_TICK_SECONDS)
        elif self.round is not None:
            if self.finished_rounds and not self.round.sealed and self._out_of_budget(self.round):
                await self._finish(for_budgets=True)
            else:
                await (self._review if self.round.sealed else self._collect)(self.round)
        elif self.evaluation is not None:
            await self._collect_evaluations(self.evaluation)
        elif self.finished_rounds < self._settings.rounds and not self._history.should_stop(
            self._best, self.finished_rounds
        ):
            if self.finished_rounds and self._out_of_budget(None):
                await self._finish(for_budgets=True)
            else:
                await self._open()
        else:
            await self._finish()

    async def _finish(self, *, for_budgets: bool = False) -> None:
        await self._disk.run(save_model, self._state.trained_model, self.model)
        cause = self._out_of_budget(self.round) if for_budgets else ""
        if for_budgets:
            if not cause:  # A site has come back with more meanwhile.
                return
            _log.warning("out_of_privacy_budget", round=self.finished_rounds + 1, cause=cause)
            self._suspended, self.round = self.round, None
        _log.info("finished", rounds=self.finished_rounds, model=str(self._state.trained_model))
        self.finished, self._budgets_ended_it, self._no_quorum = True, cause, ""
        self.notify_workers()

    async def _collect_statistics(self, study: Study) -> None:
        self.wake_up.clear()
        if shortage := await study.close_round():
            await self._wait_for(shortage, 1)
        elif not self.model.arrays:
            self._start_from(await self._disk.run(self._state.current_model, None))

    async def _wait_for(self, shortage: str, number: int) -> None:
        if shortage != self._shortage:
            _log.info("waiting", round=number, cause=shortage)
        self._shortage = shortage
        await self._sleep(_TICK_SECONDS)

    async def _open(self) -> None:
        self.wake_up.clear()
        number = self.finished_rounds + 1
        if self._detector.secure:
            await self._detector.secure.fetch_key()
        if self.members and await self.members.drop_outdated():
            self.notify_workers()
        joined = self._presence.accounted_for()
        shortage, awaited = self.rules.too_few_joined(joined) if number == 1 else "", ""
        if self.study and number == 1:  # Now, since a site that joins during the look-up misses it.
            awaited = self.study.awaited(lambda site: site in self.members)
        if shortage:
            waited = time.monotonic() - self._started
            self._no_quorum = self.rules.start_problem(joined, waited)
        else:
            self.standings = await self.look_up(self._presence.expected(time.monotonic()))
            able = self._trainable(self.standings)
            shortage = self.rules.too_few_active(able)
            active = sum(standing is Standing.ACTIVE for standing in able.values())
            self._no_quorum = self._out_of_budget(None) or self.rules.quorum_problem(number, active)
        if shortage := awaited or shortage:
            await self._wait_for(shortage, number)
            return
        self._shortage = ""
        selected = self.rules.select(number, self._trainable(self.standings))
        request_id = new_request_id(self._run, number, self._settings.rounds)
        await self._disk.run(self._state.journal.record_round, request_id, selected, sealed=False)
        self.round = OpenRound(self.rules, number, request_id, selected, time.monotonic())
        self.round.observe(self.standings)
        self.notify_workers()
        _log.info("round_opened", round=number, selected=len(selected))

    async def _collect(self, current: OpenRound) -> None:
        """Wait for up to a tick, then close the round or keep its quorum within reach."""
        await self._wait_until(current.may_close)
        await self.look_up(current.selected)
        current.gone = self._gone(current) | self.members.exhausted()
        if current.may_close(now := time.monotonic()):
            current.sealed = True
        elif current.shortfall(now):
            standings = await self.look_up(self._presence.expected(now))
            if more := current.substitutes(self._trainable(standings), time.monotonic()):
                record, everyone = self._state.journal.record_round, [*current.selected, *more]
                await self._disk.run(record, current.request_id, everyone, sealed=False)
                current.invite(more, time.monotonic())
                self.notify_workers()
                _log.info("substitutes_invited", round=current.number, count=len(more))
        problem = current.quorum_problem(self._presence.expected(now), now)
        self._no_quorum = self._out_of_budget(current) or problem

    async def _review(self, current: OpenRound) -> None:
        stored = await self._disk.run(self._seal, current)
        updates = [each.update for each in stored]
        ruling = await self._detector.judge(self.model, updates, current.request_id)
        model, step = await self._disk.run(
            self._merger.merge, self.model, updates, ruling, current.number
        )
        score = await self._detector.evaluate(model)
        accepted = sum(verdict.accepted for verdict in ruling.verdicts.values())
        summary = Summary(current.number, current.request_id, len(updates), accepted, score)
        evaluating = bool(self.members.evaluators())
        infos = [each.info for each in stored]
        await self._disk.run(self._history.record, summary, ruling, infos, evaluating=evaluating)
        if self._settings.transfer:
            self.recent_steps.add(self.model_id, step, model.arrays)
        self.model, self.finished_rounds, self.round = model, current.number, None
        self.model_id = uuid.uuid4().hex
        self.write_failures.clear()
        self.evaluation = self._start_evaluation(current.request_id) if evaluating else None
        self.metrics.round_finished(time.monotonic() - current.opened)
        self._best = await self._disk.run(self._history.best, current.number)
        for warning in ruling.warnings:
            _log.warning("review_warning", round=current.number, warning=str(warning))
        _log.info(
            "round_finished",
            round=current.number,
            updates=len(updates),
            accepted=accepted,
            accuracy=summary.figures("detector").get("accuracy"),
        )
        await self._disk.run(self.updates.keep_only)
        await self._disk.run(self._history.prune, current.number)

    def _seal(self, current: OpenRound) -> list[StoredUpdate]:
        # Sorted, since sums of floats depend on their order and arrival must not matter.
        senders = sorted(current.received)
        self._state.journal.record_round(current.request_id, senders, sealed=True)
        return self.updates.read_all(current.request_id, senders)

    def _start_evaluation(self, request_id: str, answered: Iterable[str] = ()) -> EvaluationRound:
        now = time.monotonic()
        asked = self.members.evaluators().intersection(self._presence.expected(now))
        deadline = now + self._settings.deadline_seconds
        return EvaluationRound(self.finished_rounds, request_id, asked, answered, deadline)

    async def _collect_evaluations(self, evaluation: EvaluationRound) -> None:
        """Wait for up to a tick, and end the sites' evaluation if it is complete or overdue."""

        def may_close(now: float) -> bool:
            # A score that came in time, and found the disk full, is waited for.
            return evaluation.may_close(now) and not self.write_failures.problem()

        await self._wait_until(may_close)
        standings = await self.look_up(evaluation.asked)
        for client_id in self._gone(evaluation) & evaluation.asked:
            evaluation.withdraw(client_id)
        if may_close(time.monotonic()):
            active = {name for name, found in standings.items() if found is Standing.ACTIVE}
            summary = await self._disk.run(self._history.end_evaluation, active)
            self._best = await self._disk.run(self._history.best, evaluation.number)
            self.evaluation = None
            _log.info("round_scored", round=evaluation.number, metrics=summary.figures("sites"))

    def _gone(self, current: OpenRound | EvaluationRound) -> set[str]:
        """Who is not waited for. A task from before a restart may explain a worker's silence."""
        gone = self._presence.gone(time.monotonic())
        return gone - self._presence.unheard if current is self._resumed else gone

    async def _wait_until(self, done: Callable[[float], bool]) -> None:
        tick = time.monotonic() + _TICK_SECONDS
        while not done(now := time.monotonic()) and now < tick:
            self.wake_up.clear()
            await self._sleep(tick - now)

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wake_up.wait()


def _waiting_for(client_ids: Iterable[str]) -> str:
    names = some_of(map(repr, sorted(client_ids)))
    return names and f" Waiting for {names}."
