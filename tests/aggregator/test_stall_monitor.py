"""The events that the aggregator posts about its rounds, under the test's clock."""

import json
import shutil
from pathlib import Path

import pytest

from fedwarden.errors import FormatError
from fedwarden.wire.progress import Phase, Status
from fedwarden_aggregator.outbox import FileOutbox
from fedwarden_aggregator.stall_monitor import StallMonitor

SAMPLE = Path(__file__).parents[1] / "fixtures/webhook-1.json"


def watch(path, *moments):
    """Start as after a restart, see each (second, finished rounds, problem), and deliver."""
    outbox, now = FileOutbox(path), 0
    monitor = StallMonitor(outbox, deadline_seconds=100, hold_seconds=60, clock=lambda: now)
    for now, finished, problem in moments:  # noqa: B007, since the clock reads it.
        phase = Phase.FINISHED if finished == 9 else Phase.COLLECTING
        monitor.observe(Status("f", phase, finished, 9, "", problem, 0, 0, 0, 0, ()))
    with outbox.outgoing(100, 1) as bodies:
        for body in bodies:
            outbox.dismiss(body)
    return [(each["type"], each["data"]["round"]) for each in map(json.loads, bodies)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "webhook.json"


def test_ordinary_rounds_and_brief_failures_post_nothing_and_write_nothing(path):
    moments = (0, 0, ""), (59, 0, "down"), (60, 0, ""), (119, 0, "down"), (359, 0, ""), (400, 1, "")
    assert watch(path, *moments, (759, 1, "")) == []
    assert not path.exists()


def test_a_hold_is_posted_once_across_restarts_and_so_is_its_end(path):
    assert watch(path, (0, 2, "down"), (60, 2, "down"), (70, 2, "full")) == [("round.held", 3)]
    assert watch(path, (0, 2, ""), (99, 2, "down"), (999, 2, "")) == []
    assert watch(path, (0, 3, ""), (1, 4, "")) == [("round.resumed", 3)]


def test_a_stall_takes_three_deadlines_and_a_rollback_is_no_resumption(path):
    assert watch(path, (0, 5, ""), (360, 5, ""), (999, 5, "")) == [("round.stalled", 6)]
    assert watch(path, (0, 2, ""), (1, 3, "")) == []


def test_the_end_is_posted_once_and_again_after_more_training(path):
    assert watch(path, (0, 8, ""), (1, 9, ""), (999, 9, "")) == [("training.finished", 9)]
    assert watch(path, (0, 9, "down"), (999, 9, "down")) == []
    assert watch(path, (0, 7, ""), (1, 9, "")) == [("training.finished", 9)]


def test_a_hold_is_posted_although_the_folder_cannot_be_written(tmp_path):
    assert watch(tmp_path / "gone/webhook.json", (60, 0, "full")) == [("round.held", 1)]


def test_the_first_format_opens_a_damaged_file_stops_nothing_and_a_newer_is_refused(path):
    shutil.copy(SAMPLE, path)
    assert watch(path, (0, 3, "")) == [("round.held", 3), ("round.resumed", 3)]
    for damaged in (b"", b"[]", SAMPLE.read_bytes()[:50]):
        path.write_bytes(damaged)
        assert watch(path, (0, 9, "")) == [("training.finished", 9)]
    path.write_text('{"version": 2}')
    with pytest.raises(FormatError, match="upgrade fedwarden"):
        FileOutbox(path)
