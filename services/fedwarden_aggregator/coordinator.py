"""Drives the rounds: asks `rounds.py` what to do, and does it in an order that survives a crash.

1. The selection and a new request id are journaled before any worker hears of them.
2. An update is on disk before it is acknowledged.
3. The set of updates is journaled before the detector sees it, so a repeated review is the same
   request, which the detector answers from its record.
4. The checkpoint is on disk before the journal calls the round finished.
5. A site's evaluation is journaled before it is acknowledged.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import structlog

from fedwarden.errors import FedwardenError, UnavailableError
from fedwarden.updates import Update
from fedwarden.verdicts import Standing
from fedwarden.wire.progress import Phase, Status, Summary
from fedwarden.wire.request_ids import new_request_id
from fedwarden_aggregator.bucket_spool import BucketSpool
from fedwarden_aggregator.checkpoints import save_model
from fedwarden_aggregator.defence import Guards
from fedwarden_aggregator.merging import Merger
from fedwarden_aggregator.metrics import RoundMetrics
from fedwarden_aggregator.outcomes import Outcomes
from fedwarden_aggregator.recovery import redo_advice, resume_round
from fedwarden_aggregator.rounds import Members, OpenRound
from fedwarden_aggregator.runs import require_own_review
from fedwarden_aggregator.scoring import Scoring
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.spool import Spool
from fedwarden_aggregator.state import StateFolder
from fedwarden_aggregator.threads import Threads

_TICK_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 8.0
_log = structlog.get_logger()


class Coordinator:
    """One federation. It belongs to one event loop, so nothing changes between two awaits."""

    def __init__(
        self, settings: AggregatorSettings, state: StateFolder, defence: Guards, disk: Threads
    ) -> None:
        self._settings, self._state, self._defence, self._disk = settings, state, defence, disk
        self.schedule = settings.schedule()
        self.metrics = RoundMetrics(settings.federation, settings.deadline_seconds)
        self.model = state.current_model(settings.initial_model)
        self.spool = (
            BucketSpool(state.updates, state.bucket, self.model.arrays)
            if state.bucket
            else Spool(state.updates)
        )
        self.model_id = uuid.uuid4().hex
        self._merger = Merger(settings, state)
        self._outcomes = Outcomes(settings, state, self.spool)
        progress = state.journal.progress()
        self.finished_rounds = progress.finished
        self.round = resume_round(progress, self.spool, self.schedule, time.monotonic)
        self.roster = Members(state.journal.members(), settings.absent_seconds, time.monotonic())
        self.evaluators = state.journal.evaluators()
        unscored = state.journal.scoring()
        self.scoring = self._scoring(*unscored) if unscored else None
        """Between two rounds, or after the last: the sites' evaluation of the model."""
        self._best = self._outcomes.best(self.finished_rounds)
        self.standings: Mapping[str, Standing] = {}
        """Those of the connected workers at the last selection."""
        self.finished = False
        self.news = asyncio.Event()
        """Set, and replaced, when waiting workers may have something to do."""
        self.attention = asyncio.Event()
        """Set it when a worker has joined or sent, so that the rounds need not wait for a tick."""
        self.detector_problem = self.upload_problem = ""
        self._problem = self._shortage = self._no_quorum = ""
        self._run, self._confirmed = progress.run, False
        self._losses, self._started = 0, time.monotonic()

    async def run(self) -> None:
        """Run every round. A failure is shown and retried, since time or a person may mend it."""
        pause = _TICK_SECONDS / 4
        while not self.finished:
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
        passing, advised = isinstance(error, UnavailableError), "`fedwarden " in cause
        if self.round and self.round.sealed and not (passing or advised):
            return f"{cause.rstrip('.')}. {redo_advice(self.finished_rounds)}"
        return cause

    async def keep_metrics_current(self) -> None:
        """And log each new cause of a hold, which may lie inside a call that is being repeated."""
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
        standings = await self._defence.standings(client_ids)
        if self._defence.bookmark.losses > self._losses:
            await self._meet_new_store()
        if (current := self.round or self.scoring) and current.observe(standings):
            self.announce()
        return standings

    async def _meet_new_store(self) -> None:
        """After an accepted loss everyone joins again, since the screen's refusals may be gone."""
        losses = self._defence.bookmark.losses
        if await self._defence.recipe() is not None:
            await self._disk.run(self._state.journal.forget_members)
            self.roster = Members((), self._settings.absent_seconds, time.monotonic())
            self.evaluators.clear()
            self.announce()
        self._losses = losses

    def announce(self) -> None:
        self.news.set()
        self.news = asyncio.Event()

    async def status(self, after_round: int, site_rounds: int = 0) -> Status:
        # Read first, so that the history is never older than what is said of it.
        current, scoring, now = self.round, self.scoring, time.monotonic()
        finished, finished_rounds, best = self.finished, self.finished_rounds, self._best
        repeating = "" if finished else self._defence.waiting_for
        history = await self._disk.run(self._state.journal.summaries, after_round, site_rounds)
        failure = self._problem or self.detector_problem or self.upload_problem or repeating
        if scoring:
            phase, why = Phase.COLLECTING, scoring.why_open(now)
        elif current is None:
            phase, why = (Phase.FINISHED, "") if finished else (Phase.WAITING, self._shortage)
        elif current.sealed:
            phase, why = Phase.REVIEWING, f"The review of {len(current.received)} updates."
        else:
            phase, why = Phase.COLLECTING, current.why_open(now)
        return Status(
            federation=self._settings.federation,
            phase=phase,
            finished_rounds=finished_rounds,
            total_rounds=self._settings.rounds,
            waiting_for=why,
            problem=failure or self._no_quorum,
            members=len(self.roster),
            connected=len(self.roster.present(now)),
            selected=len(current.selected) if current else 0,
            received=len(current.received) if current else 0,
            history=tuple(each for each in history if each.round <= finished_rounds),
            best=best,
        )

    async def _step(self) -> None:
        if not self._confirmed:
            await self.look_up(())
            last_review = self._defence.bookmark.position.last_review
            await self._disk.run(require_own_review, self._state.journal, last_review)
            self._confirmed = True
        elif self.round is not None:
            await (self._review if self.round.sealed else self._collect)(self.round)
        elif self.scoring is not None:
            await self._score(self.scoring)
        elif self.finished_rounds < self._settings.rounds and not self._outcomes.exhausted(
            self._best, self.finished_rounds
        ):
            await self._open()
        else:
            await self._disk.run(save_model, self._state.trained_model, self.model)
            _log.info("finished", rounds=self.finished_rounds, model=str(self._state.trained_model))
            self.finished = True
            self.announce()

    async def _open(self) -> None:
        self.attention.clear()
        number = self.finished_rounds + 1
        shortage = self.schedule.too_few_joined(len(self.roster)) if number == 1 else ""
        if shortage:
            waited = time.monotonic() - self._started
            self._no_quorum = self.schedule.never_started(len(self.roster), waited)
        else:
            self.standings = await self.look_up(self.roster.present(time.monotonic()))
            shortage = self.schedule.too_few_active(self.standings)
            active = sum(standing is Standing.ACTIVE for standing in self.standings.values())
            self._no_quorum = self.schedule.out_of_reach(number, active)
        if shortage and shortage != self._shortage:
            _log.info("waiting", round=number, cause=shortage)
        self._shortage = shortage
        if shortage:
            await self._rest(_TICK_SECONDS)
            return
        selected = self.schedule.select(number, self.standings)
        request_id = new_request_id(self._run, number, self._settings.rounds)
        await self._disk.run(self._state.journal.record_round, request_id, selected, sealed=False)
        self.round = OpenRound(self.schedule, number, request_id, selected, time.monotonic())
        self.round.observe(self.standings)
        self.announce()
        _log.info("round_opened", round=number, selected=len(selected))

    async def _collect(self, current: OpenRound) -> None:
        """Wait for up to a tick, then close the round or keep its quorum within reach."""
        await self._tick(current.may_close)
        await self.look_up(current.selected)
        if current.may_close(now := time.monotonic()):
            current.sealed = True
        elif current.shortfall(now):
            standings = await self.look_up(self.roster.present(now))
            if more := current.substitutes(standings, time.monotonic()):
                record, everyone = self._state.journal.record_round, [*current.selected, *more]
                await self._disk.run(record, current.request_id, everyone, sealed=False)
                current.invite(more, time.monotonic())
                self.announce()
                _log.info("substitutes_invited", round=current.number, count=len(more))
        self._no_quorum = current.out_of_reach(self.roster.present(now), now)

    async def _review(self, current: OpenRound) -> None:
        updates = await self._disk.run(self._seal, current)
        ruling = await self._defence.judge(self.model, updates, current.request_id)
        model = await self._disk.run(
            self._merger.merge, self.model, updates, ruling, current.number
        )
        evaluation = await self._defence.evaluate(model)
        accepted = sum(verdict.accepted for verdict in ruling.verdicts.values())
        summary = Summary(current.number, current.request_id, len(updates), accepted, evaluation)
        scoring = bool(self.evaluators)
        await self._disk.run(self._outcomes.record, summary, ruling, scoring=scoring)
        self.model, self.finished_rounds, self.round = model, current.number, None
        self.model_id = uuid.uuid4().hex
        self.scoring = self._scoring(current.request_id) if scoring else None
        self.metrics.round_finished(time.monotonic() - current.opened)
        self._best = await self._disk.run(self._outcomes.best, current.number)
        for warning in ruling.warnings:
            _log.warning("review_warning", round=current.number, warning=str(warning))
        _log.info(
            "round_finished",
            round=current.number,
            updates=len(updates),
            accepted=accepted,
            accuracy=summary.figures("detector").get("accuracy"),
        )
        await self._disk.run(self.spool.keep_only, "", ())
        await self._disk.run(self._outcomes.prune, current.number)

    def _seal(self, current: OpenRound) -> list[Update]:
        # Sorted, since sums of floats depend on their order and arrival must not matter.
        senders = sorted(current.received)
        self.spool.sync()
        self._state.journal.record_round(current.request_id, senders, sealed=True)
        return self.spool.read_all(current.request_id, senders)

    def _scoring(self, request_id: str, answered: Iterable[str] = ()) -> Scoring:
        now = time.monotonic()
        asked = self.evaluators.intersection(self.roster.present(now))
        deadline = now + self._settings.deadline_seconds
        return Scoring(self.finished_rounds, request_id, asked, answered, deadline)

    async def _score(self, scoring: Scoring) -> None:
        """Wait for up to a tick, and end the sites' evaluation if it is complete or overdue."""
        await self._tick(scoring.may_close)
        standings = await self.look_up(scoring.asked)
        if scoring.may_close(time.monotonic()):
            active = {name for name, found in standings.items() if found is Standing.ACTIVE}
            summary = await self._disk.run(self._outcomes.settle, active)
            self._best = await self._disk.run(self._outcomes.best, scoring.number)
            self.scoring = None
            _log.info("round_scored", round=scoring.number, metrics=summary.figures("sites"))

    async def _tick(self, done: Callable[[float], bool]) -> None:
        tick = time.monotonic() + _TICK_SECONDS
        while not done(now := time.monotonic()) and now < tick:
            self.attention.clear()
            await self._rest(tick - now)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.attention.wait()
