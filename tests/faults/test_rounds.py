"""Workers, the detector and the aggregator failing in the middle of a round."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from fedwarden.errors import DeniedError
from fedwarden.verdicts import Standing
from fedwarden.wire.progress import Phase
from fedwarden_serving import server
from support.deployment import REPEATABLE, Deployment
from support.federation import InProcess, backwards, honest
from support.tensors import assert_same
from support.waiting import wait_until

HALF_AN_UPLOAD = """
import sys
sys.path[:0] = sys.argv[2:]
from support.federation import Site
site = Site(sys.argv[1], "dying")
site.session.join(None, [])
site.stall(site.train()).result()
"""


def reviews(federation):
    return {name: record.reviews for name, record in federation.records().items()}


def test_a_worker_killed_mid_upload_leaves_no_file_and_the_round_closes_on_quorum(tmp_path):
    with InProcess(tmp_path, clients_per_round=5, quorum=4, deadline_seconds=1) as federation:
        others = federation.sites("abcd")
        command = [sys.executable, "-c", HALF_AN_UPLOAD, federation.address, *sys.path]
        with subprocess.Popen(command) as dying:
            try:
                wait_until(lambda: federation.spooled("*.partial"))
            finally:
                dying.kill()
        wait_until(lambda: not federation.spooled())

        assert all(site.play() for site in others)
        federation.wait_for_round(1)
        assert reviews(federation) == dict.fromkeys("abcd", 1)


def test_stalled_uploads_and_unread_downloads_hold_nobody_up(tmp_path):
    """There are more of each than the aggregator has threads, and none has timed out."""
    initial = {"weight": np.zeros(2**21, np.float32)}
    settings = {"min_clients": 12, "quorum": 2, "deadline_seconds": 1}
    limits = {"stream_idle_seconds": 1000}
    with InProcess(tmp_path, initial=initial, limits=limits, **settings) as federation:
        first, second, *slow = federation.sites("abcdefghijkl")
        calls = [site.download_slowly() for site in slow]
        calls += [site.stall(({"weight": initial["weight"]}, 1)) for site in slow]
        wait_until(lambda: len(federation.spooled("*.partial")) == len(slow))

        for site in (first, second):
            assert site.play(lambda task: ({"weight": task.weights["weight"] + 1}, 1))
        federation.wait_for_round(1)
        assert not any(call.done() for call in calls)
        assert (federation.checkpoint(1)["weight"] == 1).all()


def test_silent_training_outlasts_the_keepalive_and_the_absence(tmp_path, monkeypatch):
    monkeypatch.setitem(server._OPTIONS, "grpc.keepalive_time_ms", 200)

    def silent(task):
        time.sleep(2.5)
        return honest(task)

    with InProcess(tmp_path, quorum=1, absent_seconds=1) as federation:
        worker, run = federation.run_worker("a", silent)
        run.result()
        assert worker.verdict().accepted


def test_after_the_deadline_a_worker_hears_that_it_is_late_and_loses_nothing(tmp_path, caplog):
    training, closed = threading.Event(), threading.Event()

    def slow(task):
        training.set()
        closed.wait()
        return honest(task)

    with InProcess(tmp_path, min_clients=3, quorum=2, deadline_seconds=1) as federation:
        worker, run = federation.run_worker("slow", slow)
        sites = federation.sites("ab")
        wait_until(training.is_set)
        assert all(site.play() for site in sites)
        federation.wait_for_round(1)
        closed.set()

        assert_same(run.result(), federation.checkpoint(1))
        assert "the update was late" in caplog.text
        assert worker.verdict() is None
        assert reviews(federation) == {"a": 1, "b": 1}


def test_a_substitute_is_invited_when_the_selected_cannot_make_a_quorum(tmp_path):
    with InProcess(tmp_path, clients_per_round=2, quorum=2, deadline_seconds=0.5) as federation:
        present, _ = federation.sites(["present", "gone"])
        assert present.play()
        assert federation.site("substitute").play()
        federation.wait_for_round(1)
        assert reviews(federation) == {"present": 1, "substitute": 1}


def test_an_excluded_worker_is_still_excluded_on_another_connection(tmp_path):
    detector = {"policy": "triguard", "policy_options": {"warmup_rounds": 0}}
    with InProcess(tmp_path, detector=detector, rounds=2, min_clients=5) as federation:
        poisoner, *others = federation.sites(["poisoner", *"abcd"])
        result = poisoner.train(backwards)
        assert all([poisoner.submit(result), *(site.play() for site in others)])
        task_id = others[0].await_order().task_id
        poisoner.close()

        again = federation.site("poisoner")
        with pytest.raises(DeniedError, match=Standing.EXCLUDED):
            again.session.model(task_id)
        with pytest.raises(DeniedError, match=Standing.EXCLUDED):
            again.session.submit(task_id, *result)
        assert all(site.play() for site in others)
        assert federation.wait_for_round(2).history[1].updates == 4


def test_a_kill_after_three_of_five_uploads_gives_the_same_model_and_counts_once(tmp_path):
    detector = {"policy_options": {"key": "test"}}
    with InProcess(tmp_path / "calm", detector=detector, clients_per_round=5) as federation:
        assert all(site.play() for site in federation.sites("abcde"))
        federation.wait_for_round(1)
        expected = federation.checkpoint(1), federation.records()

    sections = {"aggregator": {"rounds": 1, "clients_per_round": 5}, **REPEATABLE}
    with Deployment(tmp_path, sections) as federation:
        sites = federation.sites("abcde")
        assert all(site.play() for site in sites[:3])
        unsent = sites[3].train()
        sites[3].stall(unsent)
        wait_until(lambda: federation.spooled("*.partial"))
        federation.kill("aggregator")
        federation.start("aggregator")

        assert (federation.status().received, federation.spooled("*.partial")) == (3, [])
        assert sites[3].submit(unsent)
        assert sites[4].play()
        federation.wait_for_round(1)
        assert_same(federation.checkpoint(1), expected[0])
        assert federation.records() == expected[1]


def test_with_the_detector_down_updates_are_kept_and_nothing_is_averaged(tmp_path):
    with InProcess(tmp_path) as federation:
        sites = federation.sites("abc")
        results = [site.train() for site in sites]
        federation.stop_detector()
        federation.wait_for(lambda status: "The detector cannot be used" in status.problem)
        assert all(site.submit(result) for site, result in zip(sites, results, strict=True))

        status = federation.status()
        assert (status.received, status.finished_rounds) == (3, 0)
        assert "The detector cannot be used" in status.problem
        assert len(list((federation.state_dir / "checkpoints").iterdir())) == 1

        federation.start_detector()
        federation.wait_for(lambda status: status.phase is Phase.FINISHED and not status.problem)
        assert reviews(federation) == dict.fromkeys("abc", 1)


def test_a_new_aggregator_that_counts_from_round_one_gets_new_reviews(tmp_path):
    with InProcess(tmp_path, quorum=1) as federation:
        first = federation.run_worker("a")[1].result()
        federation.stop_aggregator()
        federation.state_dir = tmp_path / "afresh"
        federation.start_aggregator()

        assert_same(federation.run_worker("a")[1].result(), first)
        assert reviews(federation) == {"a": 2}
