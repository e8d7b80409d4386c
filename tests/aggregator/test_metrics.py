"""The series behind the alerts on a stalled round and on a round of rejections."""

import time

from benchmarks.ports import free_address

from support.federation import INITIAL, InProcess
from support.metrics import scrape
from support.waiting import wait_until


def test_metrics_follow_the_rounds(tmp_path):
    address = free_address()

    def value(name, **labels):
        return scrape(address)(f"fedwarden_{name}", federation="default", **labels)

    with InProcess(tmp_path, rounds=2, deadline_seconds=500, metrics_listen=address) as federation:
        late, timed = value("late_updates_total"), value("round_duration_seconds_count")
        good, *bad = federation.sites("abc")
        assert good.play()
        began = time.time()
        assert all(site.play(lambda task: (INITIAL, -1)) for site in bad)
        good.await_order()
        assert not good.session.submit("an earlier task", INITIAL, 1)
        wait_until(lambda: value("rounds_finished") == 1 == value("workers", state="selected") / 3)

        assert value("rounds_planned") == 2
        assert value("round_deadline_seconds") == 500
        assert value("round_progress_timestamp_seconds") >= began
        assert value("round_phase") == value("round_phase", phase="collecting") == 1
        assert value("last_round_updates", outcome="accepted") == 1
        assert value("last_round_updates", outcome="rejected") == 2
        assert value("late_updates_total") == late + 1
        assert value("round_duration_seconds_count") == timed + 1

        wait_until(lambda: not value("round_held_up"))
        federation.stop_detector()
        wait_until(lambda: value("round_held_up"))
