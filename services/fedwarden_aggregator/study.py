"""A study's round of statistics: whom it waits for, and the schema with which it ends.

An answer is stored before it is acknowledged, and the schema before any site gets it. The schema
never changes afterwards, so a site that comes late gets the same one.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Collection

import structlog

from fedwarden.cluster.folder import writing
from fedwarden.data import TableSchema, read_schema
from fedwarden.data.schema_file import schema_text
from fedwarden.data.site_encoding import encoding_of
from fedwarden.data.statistics.findings import Cohort
from fedwarden.data.statistics.fitting import require_settled_classes, schema_from
from fedwarden.data.statistics.messages import PLAN
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import OBSTACLES, Obstacle, TableSummary, require_plausible
from fedwarden.data.study_model import initial_weights
from fedwarden.errors import ConflictError, FormatError, InputError
from fedwarden.files import write_atomically
from fedwarden.wire.encoding import Encoding
from fedwarden.wording import some_of
from fedwarden_aggregator.checkpoint_store import MODELS
from fedwarden_aggregator.checkpoints import Model
from fedwarden_aggregator.cohort_store import (
    SCHEMA,
    Answers,
    read_answers,
    sentences,
    write_answers,
)
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import StateFolder
from fedwarden_aggregator.study_settings import StudySettings
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving.invitations import invited, withdrawn

_TOO_SMALL = Obstacle("too_few_rows")
_log = structlog.get_logger()


class Study:
    """It belongs to one event loop."""

    def __init__(
        self,
        settings: AggregatorSettings,
        columns: StudySettings,
        state: StateFolder,
        disk: ThreadPool,
    ) -> None:
        self._settings, self._state, self._disk = settings, state, disk
        self.plan, self._path = columns.plan(), state.folder / SCHEMA
        self.schema = read_schema(self._path) if self._path.exists() else None
        if self.schema is None and state.checkpoints.rounds():
            raise FormatError(
                f"{state.folder} has checkpoints, and lacks the {SCHEMA} by which their inputs "
                "were encoded. Restore it from a backup or from beside an exported model."
            )
        self._answers = read_answers(state.folder)
        self.plan_id = _id_of(self.plan)
        if self.schema:
            self._require_same_columns(self.schema)
        elif self._answers.plan_id != self.plan_id:
            self._answers = Answers(self.plan_id)
        self.findings = sentences(self._answers.cohorts())
        self.fixed = asyncio.Event()
        """Set when the sites may have the schema."""
        self._writing, self._fixed_at = asyncio.Lock(), time.monotonic()
        self._logged: set[str] = set()

    def summarized_rows(self, site: str) -> int:
        answer = self._answers.sites.get(site)
        return answer.rows if isinstance(answer, TableSummary) else 0

    async def receive(self, site: str, plan_id: str, answer: TableSummary | Obstacle) -> None:
        async with self._writing:
            if plan_id != self.plan_id:
                raise ConflictError("The study's columns have changed since they were asked for.")
            columns = {*self.plan.inputs, *self.plan.labels}
            if isinstance(answer, TableSummary):
                require_plausible(answer, self.plan)
            elif answer.code not in OBSTACLES or set(answer.columns) - columns:
                raise InputError("An obstacle needs a known code, and columns of the study.")
            answers = await self._disk.run(self._answers.with_answer, site, answer)
            cohorts = await self._store(answers)
        _log.info("statistics_received", client=site, rows=self.summarized_rows(site))
        if isinstance(answer, Obstacle):
            self._report(sentences(tuple(each for each in cohorts if each.site == site)))
        elif self.schema:
            self._report(self.findings)

    async def close_round(self) -> str:
        """Fix the schema and save the initial model, or else say what the round waits for."""
        async with self._writing:
            if self.schema is None:
                gone = await self._disk.run(withdrawn, self._settings.enrolment)
                if gone & self._answers.sites.keys():
                    await self._store(self._answers.without(gone))
                if waiting := self._waiting_for(
                    await self._disk.run(invited, self._settings.enrolment)
                ):
                    return waiting
                self._report(self.findings)
                self.schema = await self._disk.run(self._fit)
                _log.info("schema_fixed", sites=len(self._answers.summaries), path=str(self._path))
            if not await self._disk.run(self._state.checkpoints.rounds):
                model = Model(initial_weights(self.schema, self._settings.seed))
                await self._disk.run(self._state.checkpoints.save, MODELS, 0, model)
        self._fixed_at = time.monotonic()
        self.fixed.set()
        return ""

    def awaited(self, joined: Callable[[str], bool]) -> str:
        """Why round 1 waits, for up to a deadline: sites that sent statistics have yet to join."""
        if time.monotonic() - self._fixed_at > self._settings.deadline_seconds:
            return ""
        names = some_of(repr(site) for site in self._answers.summaries if not joined(site))
        return names and f"The schema is fixed. Waiting for {names} to join."

    def require_encoding(self, site: str, encoding: Encoding) -> None:
        if self.schema is None:
            raise InputError(
                f"{site!r} cannot join: the study has no schema yet. A worker with a table, and no "
                "model or schema of its own, waits for it."
            )
        if why := encoding.mismatch(encoding_of(self.schema), "the study"):
            raise InputError(f"{site!r} cannot join: {why}")

    async def _store(self, answers: Answers) -> tuple[Cohort, ...]:
        cohorts = await self._disk.run(answers.cohorts)
        await self._disk.run(write_answers, self._state.folder, answers)
        self._answers, self.findings = answers, sentences(cohorts)
        return cohorts

    def _require_same_columns(self, schema: TableSchema) -> None:
        """A column's type may still be declared, for a late site whose cells leave it in doubt."""
        plan, fixed = self.plan, TablePlan.of(schema)
        columns = [*fixed.inputs, *fixed.labels]
        if (
            set(plan.labels) != set(fixed.labels)
            or not set(plan.inputs) >= set(fixed.inputs)
            or any(plan.missing.get(name, ()) != fixed.missing.get(name, ()) for name in columns)
            or any(
                tuple(column.name for column in each.inputs) != plan.inputs
                for each in self._answers.summaries.values()
            )
        ):
            raise InputError(
                "The inputs, labels or missing values of [aggregator.study] are not those with "
                f"which {self._path} was fixed. Restore them, or start again with a new state_dir."
            )

    def _waiting_for(self, names: Collection[str]) -> str:
        sent, least = self._answers.summaries, self._settings.round_rules().min_clients
        lacking = [s for s in names if s not in sent and self._answers.sites.get(s) != _TOO_SMALL]
        if lacking and self._settings.min_clients is None:
            return (
                f"{len(sent)} of {len(sent) + len(lacking)} sites have sent their statistics. "
                f"Waiting for {some_of(map(repr, sorted(lacking)))}."
            )
        if len(sent) < least:
            return (
                f"{len(sent)} of the {least} sites that start a study have sent their statistics."
            )
        return ""

    def _fit(self) -> TableSchema:
        try:
            schema = schema_from(self.plan, self._answers.summaries)
            require_settled_classes(schema, self.plan)
        except InputError as error:
            raise InputError(
                f"The schema cannot be fixed. {error} Each option of `init` is a key under "
                "[aggregator.study]: edit it there, and restart the aggregator."
            ) from error
        kept = {column.name for column in schema.inputs}
        if dropped := [name for name in self.plan.inputs if name not in kept]:
            _log.warning("inputs_left_out", columns=dropped, cause="No site has enough values.")
        with writing(self._path):
            write_atomically(self._path, schema_text(schema).encode(), durable=True)
        return schema

    def _report(self, findings: Collection[str]) -> None:
        for finding in findings:
            if finding not in self._logged:
                _log.warning("cohort_finding", finding=finding)
        self._logged.update(findings)


def _id_of(plan: TablePlan) -> str:
    return hashlib.sha256(PLAN.encode(plan).SerializeToString(deterministic=True)).hexdigest()[:16]
