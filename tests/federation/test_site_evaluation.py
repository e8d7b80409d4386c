"""The sites score each round's model, and the best round is kept."""

import math

import numpy as np
import pytest
from benchmarks.ports import free_address

from fedwarden.errors import ConflictError, InputError, LimitError
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden_aggregator.state import StateFolder, checkpoint_rounds
from fedwarden_worker.session import Session
from support.federation import InProcess, honest
from support.metrics import scrape
from support.study import AUC, broken, liar, run_study, scorer
from support.tensors import assert_same
from support.waiting import wait_until


def test_every_model_is_scored_once_and_travels_once(tmp_path, monkeypatch):
    seen, downloads, download = {}, [], Session.model
    monkeypatch.setattr(Session, "model", lambda *given: downloads.append(1) or download(*given))

    def spoiling(task):
        assert task.round not in seen
        seen[task.round] = {name: array.copy() for name, array in task.weights.items()}
        task.weights["bias"][:] = np.nan
        return 50, {"sum": seen[task.round]["bias"].sum()}

    with InProcess(tmp_path, rounds=3, quorum=1) as federation:
        federation.run_worker("a", evaluate=spoiling)[1].result(120)
        for summary in (history := federation.status().history):
            assert_same(seen[summary.round], model := federation.checkpoint(summary.round))
            assert summary.held_out.overall == {"sum": model["bias"].sum()}
    assert [summary.accepted for summary in history] == [1, 1, 1]
    assert len(downloads) == 1 + 3 + 1


def test_a_liar_and_a_nan_change_no_verdict_no_model_and_no_choice(tmp_path):
    options = {"rounds": 8, "min_clients": 5, "best_metric": "auc", "patience": 2}
    outcomes = []
    for folder, d, e in (("honest", scorer(0), scorer(0)), ("lying", liar, broken)):
        with InProcess(tmp_path / folder, detector={"policy": "triguard"}, **options) as federation:
            status = run_study(federation, d=d, e=e)
            verdicts = [ruling.verdicts for ruling in federation.rulings()]
            model = federation.checkpoint(status.finished_rounds)["weight"].tobytes()
            outcomes.append((status.best.summary.round, status.finished_rounds, verdicts, model))
    assert outcomes[0] == outcomes[1]
    assert outcomes[1][:2] == (3, 5)
    for summary in status.history:
        assert summary.held_out.overall == {"auc": pytest.approx(AUC[summary.round], abs=0.026)}
        assert summary.training.overall == {"loss": 1 / summary.round}
    assert math.isnan(status.best.summary.held_out.sites["e"].metrics["auc"])


def test_the_best_checkpoint_outlasts_pruning_and_follows_a_rollback(tmp_path):
    options = {"best_metric": "auc", "keep_checkpoints": 2, "keep_rounds": 1}
    with InProcess(tmp_path, rounds=4, **options) as federation:
        assert run_study(federation).best.summary.round == 3
        assert checkpoint_rounds(federation.state_dir) == [0, 2, 3, 4]
        federation.stop_aggregator()
        with StateFolder(federation.state_dir, "default") as state:
            state.roll_back(2)
        federation.start_aggregator(rounds=8, patience=4)
        assert federation.status().best.summary.round == 2
        status = run_study(federation)
        assert (status.best.summary.round, status.finished_rounds) == (3, 7)
        assert checkpoint_rounds(federation.state_dir) == [0, 3, 6, 7]

        federation.stop_aggregator()
        federation.start_aggregator()
        assert federation.wait_for(lambda now: now.phase == "finished").finished_rounds == 7
        federation.stop_aggregator()
        federation.start_aggregator(patience=5)
        assert run_study(federation).finished_rounds == 8


def await_instruction(site, instruction):
    def ordered():
        site.order = site.session.await_task(evaluates=True)
        return site.order.instruction == instruction

    wait_until(ordered)
    return site.order.task_id


def train_as_evaluators(sites):
    for site in sites:
        task_id = await_instruction(site, pb.INSTRUCTION_TRAIN)
        assert site.submit((site.session.model(task_id), 1))
    (task_id,) = {await_instruction(site, pb.INSTRUCTION_EVALUATE) for site in sites}
    return task_id


def test_an_acknowledged_score_survives_a_restart_and_the_first_one_counts(tmp_path):
    with InProcess(tmp_path) as federation:
        a, b, c = sites = federation.sites("abc")
        task_id = train_as_evaluators(sites)
        assert a.session.submit_evaluation(task_id, 5, {"auc": 0.1})
        assert "1 of 3 sites have scored the model of round 1" in federation.status().waiting_for
        federation.stop_aggregator()
        federation.start_aggregator()
        assert await_instruction(b, pb.INSTRUCTION_EVALUATE) == task_id
        with pytest.raises(ConflictError):
            b.session.model("")
        assert not federation.site("stranger").session.submit_evaluation(task_id, 5, {"auc": 1})
        assert not b.session.submit_evaluation("another task", 5, {"auc": 1})
        for site, auc in ((a, 0.9), (b, 0.2), (c, 0.3)):
            assert site.session.submit_evaluation(task_id, 5, {"auc": auc})
        (summary,) = federation.wait_for(lambda status: status.phase == "finished").history
        assert a.session.submit_evaluation(task_id, 5, {"auc": 0.9})
    assert summary.held_out.overall == {"auc": 0.2}
    assert {name: each.metrics["auc"] for name, each in summary.held_out.sites.items()} == {
        "a": 0.1,
        "b": 0.2,
        "c": 0.3,
    }


def test_nobody_waits_for_a_banned_site_or_one_that_cannot_score(tmp_path):
    with InProcess(tmp_path, min_clients=4, quorum=1, deadline_seconds=1e6) as federation:
        a, b, _, d = sites = federation.sites("abcd")
        task_id = train_as_evaluators(sites)
        assert b.session.submit_evaluation(task_id, 5, {"auc": 1})
        federation.ban("b")
        federation.ban("c")
        assert a.session.submit_evaluation(task_id, 5, {"auc": 0.5})
        federation.run_worker(d.name)[1].result(120)
        (summary,) = federation.status().history
    assert summary.held_out.overall == {"auc": 0.5}
    assert {name: each.counted for name, each in summary.held_out.sites.items()} == {
        "a": True,
        "b": False,
    }


def test_a_silent_site_is_given_up_on_at_the_deadline(tmp_path):
    with InProcess(tmp_path, quorum=1, deadline_seconds=2) as federation:
        site = federation.site("a")
        assert site.submit((site.session.model(await_instruction(site, pb.INSTRUCTION_TRAIN)), 1))
        (summary,) = federation.wait_for(lambda status: status.phase == "finished").history
        assert summary.held_out is None
        assert not site.session.submit_evaluation(f"score-{summary.request_id}", 5, {"auc": 1})


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        ({str(name): 1 for name in range(33)}, LimitError, "at most 32; there are 33"),
        ({"é" * 33: 1}, LimitError, "names of 64 bytes; one has 66"),
        ({"a\nb": 1}, InputError, "printable text"),
    ],
)
def test_metrics_past_their_limits_are_refused(tmp_path, metrics, error, message):
    with InProcess(tmp_path, quorum=1) as federation:
        site = federation.site("a")
        with pytest.raises(error, match=message):
            site.submit((*site.train(), metrics))
        with pytest.raises(error, match=message):
            site.session.submit_evaluation("any", 1, metrics)
        with pytest.raises(InputError, match="num_examples is -1"):
            site.session.submit_evaluation("any", -1, {})
        assert site.play()


def test_a_faulty_function_is_named_at_the_site(tmp_path):
    with InProcess(tmp_path, quorum=1) as federation:
        with pytest.raises(InputError, match=r"training function's metrics .* 'loss' is a str"):
            federation.run_worker("a", lambda task: (*honest(task), {"loss": "1"}))[1].result(120)
        for result, message in (
            ({"auc": 1}, r"must return \(num_examples, metrics\); it returned a dict"),
            ((3, 0.5), "must map names to numbers; got a float"),
            ((3, {"auc": np.ones(2)}), "must each be one number; 'auc' is a ndarray"),
        ):
            with pytest.raises(InputError, match=message):
                federation.run_worker("a", evaluate=lambda _, r=result: r)[1].result(120)


def test_prometheus_has_each_site_and_the_median_and_forgets_old_names(tmp_path):
    address = free_address()

    def value(name, **labels):
        return scrape(address)(f"fedwarden_{name}", federation="default", **labels)

    def renaming(task):
        wait_until(lambda: task.round != 2 or value("site_metric", client='d"', metric="m1") == 7)
        return 10, {f"m{task.round}": 7, "auc": math.nan}

    options = {"rounds": 8, "min_clients": 4, "best_metric": "auc", "patience": 1}
    with InProcess(tmp_path, metrics_listen=address, **options) as federation:
        run_study(federation, **{'d"': renaming})
        wait_until(lambda: value("rounds_planned") == 4 == value("rounds_finished"))
        assert value("model_metric", source="held_out") == AUC[4]
        assert value("model_metric", source="training", metric="loss") == 1 / 4
        assert value("site_metric", source="held_out", client="c", metric="auc") == AUC[4] + 0.05
        assert value("site_metric", source="held_out", client='d"') == 7
        assert value("best_round", metric="auc") == 3
