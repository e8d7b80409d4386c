"""What `Worker` does with the user's function, and what it tells the user."""

import pytest
from benchmarks.ports import free_address

from fedwarden.admin import vouch
from fedwarden.errors import InputError, UnavailableError
from fedwarden.waffle.corruptions import blur
from fedwarden_worker import Worker
from support.fashion import binary, fashion, pooled_screen
from support.federation import InProcess, backwards, honest
from support.waiting import wait_until


def test_a_worker_needs_an_identity():
    with pytest.raises(InputError, match="needs a client id"):
        Worker(free_address(), honest)


def test_it_gives_up_on_a_missing_aggregator_only_with_a_timeout():
    with pytest.raises(UnavailableError, match=r"Gave up after 0\.1 s"):
        Worker(free_address(), honest, client_id="a", timeout=0.1, state_dir=None).run()


def test_it_waits_for_an_aggregator_that_comes_late_and_says_so_once(tmp_path, caplog):
    caplog.set_level("INFO", "fedwarden.worker")
    with InProcess(tmp_path, quorum=1) as federation:
        federation.stop_aggregator()
        _, run = federation.run_worker("a")
        wait_until(lambda: "Waiting for the aggregator" in caplog.text)
        federation.start_aggregator()
        assert run.result(120)["bias"].any()
    assert caplog.text.count("Waiting for the aggregator") == 1
    assert caplog.text.count("The aggregator answers again") == 1


def test_a_faulty_function_ends_the_run_and_a_mended_one_takes_its_place(tmp_path):
    with InProcess(tmp_path, quorum=1) as federation:
        for train, error, message in (
            (lambda task: task.weights, InputError, r"must return \(weights, num_examples\)"),
            (lambda task: (task.weights, 0.5), InputError, "num_examples is 0.5"),
            (lambda task: 1 / 0, ZeroDivisionError, "division"),
        ):
            with pytest.raises(error, match=message):
                federation.run_worker("a", train)[1].result()
        worker, run = federation.run_worker("a")
        run.result()
        assert worker.verdict().accepted


def test_stop_ends_a_waiting_worker(tmp_path):
    with InProcess(tmp_path) as federation:
        worker, run = federation.run_worker("a")
        federation.wait_for(lambda status: status.members)
        worker.stop()
        assert run.result(120) is None


def test_a_site_hears_why_it_was_rejected(tmp_path, caplog):
    with InProcess(tmp_path, detector={"policy": "triguard"}, min_clients=5) as federation:
        runs = [federation.run_worker(name) for name in "abcd"]
        poisoner, run = federation.run_worker("poisoner", backwards)
        for future in (run, *(future for _, future in runs)):
            future.result()
        assert "Round 1: rejected" in caplog.text
        assert poisoner.verdict().reasons[0].message in caplog.text


def test_a_site_hears_that_a_rejection_was_only_observed(tmp_path, caplog):
    detector = {"policy": "triguard", "observe_only": True}
    with InProcess(tmp_path, detector=detector, min_clients=5) as federation:
        runs = [federation.run_worker(name) for name in "abcd"]
        poisoner, run = federation.run_worker("poisoner", backwards)
        for future in (run, *(future for _, future in runs)):
            future.result()
        assert "Round 1: would have been rejected" in caplog.text
        assert poisoner.verdict().reasons[0].code == "observe_only"


def test_a_screened_out_site_is_told_and_trains_once_its_data_is_mended(tmp_path, caplog):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = fashion("test").x[:300]
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1) as federation:
        with pytest.raises(InputError, match="give `images`"):
            federation.run_worker("a")[1].result()

        refused, _ = federation.run_worker("a", images=blur(images))
        federation.wait_for(lambda status: "1 excluded" in status.waiting_for)
        wait_until(lambda: "The screen says" in caplog.text)
        assert not refused.screening.accepted
        refused.stop()

        mended, run = federation.run_worker("a", images=images)
        run.result()
        assert mended.screening.accepted


def test_a_vouched_site_is_not_told_that_its_data_is_refused(tmp_path, caplog):
    caplog.set_level("INFO", "fedwarden.worker")
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    blurred = blur(fashion("test").x[:300])
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1) as federation:
        vouch(federation.store, "default", "a", operator="test", reason="Other scanners.")
        worker, run = federation.run_worker("a", images=blurred)
        run.result(120)
    assert not worker.screening.accepted
    assert caplog.text.count("overrules its screen") == 1
    assert "The screen says" not in caplog.text


def test_a_site_from_another_source_trains_and_is_told_that_it_differs(tmp_path, caplog):
    caplog.set_level("INFO", "fedwarden.worker")
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1) as federation:
        worker, run = federation.run_worker("a", images=binary(fashion("test").x[:300]))
        run.result(120)
    assert "Round 1: sent an update" in caplog.text
    assert [reason.code for reason in worker.screening.reasons] == ["unfamiliar"]
    assert caplog.text.count("passed the screen, with a remark: ") == 1
    assert "overrules" not in caplog.text


def test_standardised_images_are_screened_on_their_stated_scale(tmp_path):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = fashion("test").x[:300] / 255 * 3.5 - 1
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1) as federation:
        worker, run = federation.run_worker("a", images=images, pixel_range=(-1, 2.5))
        run.result(120)
        assert worker.screening.accepted
