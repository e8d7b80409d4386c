"""A site's part in a study's round of statistics: it sends a summary, and gets the schema."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from fedwarden.config.settings import tls_of
from fedwarden.data import Dataset, TableSchema, tables, write_schema
from fedwarden.data.dataset import encode_table
from fedwarden.data.schema_file import parse_schema
from fedwarden.data.statistics.disclosure import summarize
from fedwarden.data.statistics.messages import OBSTACLE, PLAN, SUMMARY
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import Obstacle, TableSummary
from fedwarden.data.tables.inference import UncertainTypeError
from fedwarden.errors import ConflictError, InputError
from fedwarden.v1 import statistics_pb2 as pb
from fedwarden.v1.statistics_pb2_grpc import StatisticsServiceStub
from fedwarden.wire.channel import Connection
from fedwarden.wire.privacy import STATISTICS
from fedwarden_worker.sent_log import SentLog
from fedwarden_worker.session import Session
from fedwarden_worker.settings import WorkerSettings

_CALL_SECONDS = 120.0
_QUIET_SECONDS = 1.5
_log = logging.getLogger("fedwarden.worker")


class _ObstacleError(InputError):
    """The message stays at the site, since it may quote a cell. Only the obstacle is sent."""

    def __init__(self, message: str, obstacle: Obstacle) -> None:
        super().__init__(message)
        self.obstacle = obstacle


class _StatisticsSession(Session):
    """The calls of `StatisticsService`, which wait for the aggregator as all others do."""

    def __init__(self, settings: WorkerSettings) -> None:
        address, tls, insecure = settings.aggregator, tls_of(settings.tls), settings.insecure
        super().__init__(
            address, settings.client_id or "", tls, settings.timeout_seconds, insecure=insecure
        )
        self._connection.close()
        stub: Any = StatisticsServiceStub
        self._connection = Connection(stub, address, tls, _QUIET_SECONDS, insecure=insecure)

    def ask(self, method: str, request: Any) -> Any:
        request.client_id = self._client_id
        return self._call(lambda stub: getattr(stub, method)(request, _CALL_SECONDS))


def schema_path(settings: WorkerSettings) -> Path:
    """Where `study_data` keeps the schema that the site was handed."""
    return settings.folder() / "schema.json"


def study_data(settings: WorkerSettings) -> tuple[TableSchema, Dataset, Dataset | None]:
    """The study's schema, and the site's training and held-out rows as it encodes them."""
    if settings.privacy:
        settings.privacy.as_budget().require(STATISTICS)
    if settings.test_share >= 0.5 and settings.min_rows > 1:
        raise InputError(
            f"In a study, worker.test_share must be below 0.5; got {settings.test_share}. The "
            "counts of all rows, less those of the held-out rows, could be below min_rows."
        )
    with closing(_StatisticsSession(settings)) as session:
        while True:
            rows = _send_statistics(session, settings)
            answer = pb.AwaitSchemaResponse()
            while not (answer.schema or answer.needs_statistics):
                answer = session.ask("AwaitSchema", pb.AwaitSchemaRequest())
            if answer.schema:
                break
    schema = parse_schema(answer.schema, "from the aggregator")
    settings.folder().mkdir(parents=True, exist_ok=True)
    write_schema(schema, schema_path(settings))
    _log.info("Got the study's schema: %d inputs.", len(schema.features))
    names = [each.name for each in (*schema.labels, *schema.inputs)]
    sheet = tables.read_table(settings.data, names)
    data = encode_table(sheet, schema, min_rows=settings.min_rows)
    training, held_out = settings.hold_out(data, settings.study_test_share(len(data)))
    if settings.privacy:  # A row that stood in for another would count twice in its guarantee.
        return schema, training, held_out
    # An update's count is sent too, and must not show by subtraction how many rows had a class too
    # rare for the schema. So other rows stand in for them, but never to reach min_rows.
    if (left_out := rows - len(data)) > 0 and len(training) >= settings.min_rows:
        training = training.take(np.arange(len(training) + left_out) % len(training))
    return schema, training, held_out


def summarize_table(path: Path, plan: TablePlan, min_rows: int) -> TableSummary:
    """All that a site would say of its rows, less those that its table marks as held out."""
    names = [*plan.labels, *plan.inputs]
    obstacle = Obstacle("unreadable")
    try:
        sheet = tables.read_table(path, names)
        if lacking := tuple(name for name in names if sheet.find(name) is None):
            obstacle = Obstacle("missing_column", lacking)
        table = tables.read_typed([sheet], plan).take(tables.training_rows(sheet, plan.split))
    except UncertainTypeError as error:
        raise _ObstacleError(
            f"{error} In a study, those options are the coordinator's, who has been told which "
            "columns are in doubt. Correct the cells or ask the coordinator, then run this again.",
            Obstacle("uncertain_type", error.columns),
        ) from error
    except InputError as error:
        raise _ObstacleError(str(error), obstacle) from error
    if len(table) < min_rows:
        raise _ObstacleError(
            f"{path} has {len(table)} rows to train on, and this site's min_rows is {min_rows}. "
            "Nothing that rests on fewer rows leaves a site, so it cannot take part.",
            Obstacle("too_few_rows"),
        )
    return summarize(table, min_rows)


def _send_statistics(session: _StatisticsSession, settings: WorkerSettings) -> int:
    """Answer the study's plan, and return how many rows the table has to train on."""
    log = settings.sent_log()
    while True:
        study = session.ask("GetStudy", pb.GetStudyRequest())
        request = pb.SubmitStatisticsRequest(plan_id=study.plan_id)
        try:
            try:
                present = summarize_table(settings.data, PLAN.decode(study.plan), settings.min_rows)
                summary = _sendable(present, study.plan_id, log)
            except _ObstacleError as error:
                sentence = f"That this site {error.obstacle.message()}"
                log.record("obstacle", summary=sentence, **asdict(error.obstacle))
                request.obstacle.CopyFrom(OBSTACLE.encode(error.obstacle))
                session.ask("SubmitStatistics", request)
                raise
            sentence = (
                f"Counts and sums of {len(summary.columns)} columns, over {summary.rows} rows."
            )
            log.record("statistics", summary=sentence, plan_id=study.plan_id, **asdict(summary))
            request.summary.CopyFrom(SUMMARY.encode(summary))
            session.ask("SubmitStatistics", request)
        except ConflictError:
            continue  # The plan has changed meanwhile.
        _log.info("Sent statistics of %d rows. Waiting for the schema.", summary.rows)
        return present.rows


def _sendable(summary: TableSummary, plan_id: str, log: SentLog) -> TableSummary:
    """Two summaries a few rows apart would tell of those rows, so the earlier one is repeated.

    The site's own record says what was sent, since an aggregator could claim to have nothing.
    """
    near = [
        each.facts
        for each in (log.read()[0] if log.path.exists() else ())
        if each.kind == "statistics"
        and 0 < abs(each.facts["rows"] - summary.rows) < summary.min_rows
    ]
    if not near:
        return summary
    if same := [each for each in near if each.get("plan_id") == plan_id]:
        _log.warning(
            "The table has changed by fewer rows than min_rows, so its earlier summary stands."
        )
        return TypeAdapter(TableSummary).validate_python(same[-1])
    raise _ObstacleError(
        f"The study's settings have changed since this site summarised {near[-1]['rows']} rows, "
        f"and its table now has {summary.rows}. A new summary would tell of the difference, which "
        f"is below its min_rows of {summary.min_rows}. Restore the table, or add rows.",
        Obstacle("barely_changed"),
    )
