"""Copies finished rounds from the journal to MLflow, on a thread that no round waits for."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog

from fedwarden.config.addresses import require_tls_of_url
from fedwarden.errors import needs_extra
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.settings import AggregatorSettings

if TYPE_CHECKING:
    from fedwarden_aggregator.mlflow_run import MlflowRun

_POLL_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_STOP_SECONDS = 10.0
_log = structlog.get_logger()


@contextmanager
def log_to_mlflow(settings: AggregatorSettings, journal: Journal) -> Iterator[None]:
    """What MLflow has not taken by the end is logged after the next start."""
    if settings.mlflow is None:
        yield
        return
    uri = settings.mlflow.tracking_uri.get_secret_value()
    require_tls_of_url(uri, "http", insecure=settings.insecure)
    # Unless told not to, MLflow's client reports its use to its makers.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # Its own retries would hide a failure for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with needs_extra("mlflow"):
        from fedwarden_aggregator.mlflow_run import MlflowRun

    stopping, run = threading.Event(), MlflowRun(settings, settings.mlflow, journal)
    thread = threading.Thread(target=_follow, args=(run, stopping), name="mlflow", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_STOP_SECONDS)


def _follow(run: "MlflowRun", stopping: threading.Event) -> None:
    pause, last = _POLL_SECONDS, False
    while not last:
        last, failing = stopping.is_set(), pause > _POLL_SECONDS
        try:
            run.catch_up()
        except Exception as error:  # Each of MLflow's back ends raises errors of its own.
            if not failing:
                _log.warning("mlflow_failed", cause=_without_credentials(str(error))[:500])
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            if failing:
                _log.info("mlflow_resumed")
            pause = _POLL_SECONDS
        stopping.wait(pause)


def _without_credentials(message: str) -> str:
    return re.sub(r"://\S*@", "://", message)
