"""A federation's run in MLflow. Its tags say how far it has come, so nothing is stored here."""

import hashlib
import math
import re
import time
from collections.abc import Iterator
from importlib.metadata import version

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.tracking import MlflowClient

from fedwarden.wire.progress import Summary
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.mlflow_settings import MlflowSettings
from fedwarden_aggregator.public_settings import public_settings
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import TRAINED_MODEL

_RUN = "fedwarden.run"
_LAST_ROUND = "fedwarden.last_round"
_LAST_REQUEST = "fedwarden.last_request"
_LONGEST_NAME = 110
"""Two names and a prefix fit in the 250 characters of an MLflow key."""


class MlflowRun:
    """One MLflow run for one state folder, and a new one after each rollback."""

    def __init__(
        self, settings: AggregatorSettings, target: MlflowSettings, journal: Journal
    ) -> None:
        self._settings, self._target, self._journal = settings, target, journal
        self._opened: tuple[MlflowClient, str] | None = None
        self._logged, self._status = 0, ""

    def catch_up(self) -> None:
        """Log the rounds that MLflow lacks. After a failure, it asks MLflow again where it is."""
        opened, self._opened = self._opened or self._open(), None
        client, run_id = opened
        finished = self._journal.progress().finished
        scored = finished - (self._journal.open_evaluation() is not None)
        for number in range(self._logged + 1, scored + 1):
            for summary in self._journal.summaries_of([number]):
                self._log_round(client, run_id, summary)
            self._logged = number
        trained = (self._settings.state_dir / TRAINED_MODEL).exists()
        stops = finished >= self._settings.rounds or self._settings.patience is not None
        status = "FINISHED" if trained and stops and scored == finished else "RUNNING"
        if status != self._status:
            (client.set_terminated if status == "FINISHED" else client.update_run)(run_id, status)
            self._status = status
        self._opened = opened

    def _open(self) -> tuple[MlflowClient, str]:
        client = MlflowClient(self._target.tracking_uri.get_secret_value())
        run = self._find_or_create(client)
        self._logged, self._status = int(run.data.tags.get(_LAST_ROUND, 0)), run.info.status
        # MLflow never changes a parameter, so a setting's later value becomes a tag.
        first, now = run.data.params, public_settings(self._settings)
        client.log_batch(
            run.info.run_id,
            params=[Param(key, value) for key, value in now.items() if key not in first],
            tags=[
                RunTag(tag, value)
                for key, value in now.items()
                if (tag := f"latest.{key}") in run.data.tags or first.get(key, value) != value
            ],
        )
        return client, run.info.run_id

    def _find_or_create(self, client: MlflowClient) -> Run:
        name, ours = self._target.experiment, self._journal.progress().run
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        # The newest comes first.
        for run in client.search_runs([experiment], f"tags.`{_RUN}` = '{ours}'", max_results=1):
            if not self._rolled_back(run):
                return run
            client.set_terminated(run.info.run_id, "KILLED")
        tags = {_RUN: ours, "fedwarden.version": version("fedwarden")}
        return client.create_run(experiment, tags=tags, run_name=self._settings.federation)

    def _rolled_back(self, run: Run) -> bool:
        """Whether the run's last round has been undone. MLflow cannot forget a metric."""
        number = int(run.data.tags.get(_LAST_ROUND, 0))
        kept = self._journal.summaries_of([number])
        redone = any(each.request_id != run.data.tags[_LAST_REQUEST] for each in kept)
        return redone or number > self._journal.progress().finished

    def _log_round(self, client: MlflowClient, run_id: str, summary: Summary) -> None:
        now = int(1000 * time.time())
        figures = round_metrics(summary, by_site=self._target.site_metrics)
        metrics = [Metric(key, x, now, summary.round) for key, x in figures if math.isfinite(x)]
        client.log_batch(run_id, metrics, synchronous=True)
        tags = [RunTag(_LAST_ROUND, str(summary.round)), RunTag(_LAST_REQUEST, summary.request_id)]
        client.log_batch(run_id, tags=tags, synchronous=True)


def round_metrics(summary: Summary, *, by_site: bool) -> Iterator[tuple[str, float]]:
    """Sites choose their metrics' names, so only those that have an overall figure are logged."""
    yield "updates/received", summary.updates
    yield "updates/accepted", summary.accepted
    for name, value in summary.figures("detector").items():
        yield f"test/{key_part(name)}", value
    for kind, figures in (("held_out", summary.held_out), ("training", summary.training)):
        for name, value in figures.overall.items() if figures else ():
            yield (key := f"{kind}/{key_part(name)}"), value
            for site, report in figures.sites.items() if figures and by_site else ():
                if name in report.metrics:
                    yield f"sites/{key_part(site)}/{key}", report.metrics[name]


def key_part(name: str) -> str:
    """The name in characters that MLflow takes: `a/b` is `a.2f.b`. Unlike names stay unlike."""
    escaped = re.sub(r"[^\w-]", lambda found: f".{ord(found[0]):x}.", name)
    if len(escaped) <= _LONGEST_NAME:
        return escaped
    return f"{escaped[: _LONGEST_NAME - 17]} {hashlib.sha256(name.encode()).hexdigest()[:16]}"
