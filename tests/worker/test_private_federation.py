"""Private sites in a real federation: what leaves them, and what happens at their budgets."""

import threading
from dataclasses import replace

import pytest

from fedwarden.errors import InputError
from fedwarden.wire.privacy import PrivacyReport
from fedwarden.wire.progress import Phase
from fedwarden.wire.site_metrics import Estimate, FinalEvaluation
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.stored_status import stored_status
from fedwarden_worker import Budget, Ledger
from fedwarden_worker.sent_log import SentLog
from support.fashion import fashion, pooled_screen
from support.federation import InProcess
from support.privacy import LINEAR, private_site, rows

NO_TIMEOUTS = {"deadline_seconds": 3600, "absent_seconds": 3600, "initial": LINEAR}
FINAL = FinalEvaluation(
    1, 10, 40, shared={"auc": Estimate(0.8, 0.7, 0.9)}, local={"auc": Estimate(0.7, 0.6, 0.8)}
)
_TURN = threading.Lock()


def plain(task):
    return {name: each + 0.01 for name, each in task.weights.items()}, 40


def run_private(federation, name, options=None, **budget):
    with _TURN:
        site = private_site(federation.folder / "sites" / name, options={"test": rows()}, **budget)

    def train(task):
        with _TURN:
            return site.train(task)

    options = {"privacy": site.privacy, "evaluate": site.evaluate} | (options or {})
    return federation.run_worker(name, train, **options)


def sent(federation, name):
    return SentLog(federation.folder / "sites" / name / "sent.jsonl").read()[0]


def test_a_site_at_its_budget_stops_and_the_others_go_on(tmp_path):
    with InProcess(tmp_path, rounds=4, quorum=2, min_clients=3, **NO_TIMEOUTS) as federation:
        runs = [federation.run_worker("plain", plain), run_private(federation, "whole")]
        runs.append(run_private(federation, "short", rounds=2))
        models = [run.result(120) for _, run in runs]
        status, records = federation.status(), federation.records()
        assert [list(each.verdicts) for each in federation.rulings()[2:]] == [
            ["plain", "whole"]
        ] * 2
    assert [each.updates for each in status.history] == [3, 3, 2, 2]
    assert all((each["weight"] == models[0]["weight"]).all() for each in models)
    assert {name: each.steps for name, each in status.privacy.items()} == {"short": 8, "whole": 16}
    assert all(2.9 < each.epsilon <= 3 for each in status.privacy.values())
    assert (status.waiting_for, records["short"].counters) == ("", records["whole"].counters)


def test_training_ends_without_a_quorum_of_budgets_and_goes_on_once_one_is_raised(tmp_path):
    with InProcess(tmp_path, rounds=3, quorum=2, **NO_TIMEOUTS) as federation:
        runs = [federation.run_worker("plain", plain), run_private(federation, "a", rounds=2)]
        assert all(run.result(120) for _, run in runs)
        settings = AggregatorSettings(state_dir=federation.state_dir, rounds=3, quorum=2)
        for status in (federation.status(), stored_status(settings, 0, "")):
            assert (status.phase, status.finished_rounds) == (Phase.FINISHED, 2)
            assert "have spent their privacy budgets: 'a'" in status.waiting_for
        federation.stop_aggregator()
        federation.start_aggregator()
        federation.wait_for(lambda status: status.phase is Phase.FINISHED)

        runs = [run_private(federation, "a", epsilon=5)]
        federation.wait_for(lambda status: status.phase is not Phase.FINISHED)
        runs.append(federation.run_worker("plain", plain))
        assert all(run.result(120) for _, run in runs)
        status = federation.status()
    assert (status.finished_rounds, status.privacy["a"].steps) == (3, 12)


def test_an_open_round_is_not_held_up_by_a_site_that_turns_out_to_have_nothing_left(tmp_path):
    spent = PrivacyReport(3, 3, 1e-5, exhausted=True)
    with InProcess(tmp_path, rounds=3, quorum=2, min_clients=3, **NO_TIMEOUTS) as federation:
        a, b, c = federation.sites("abc")
        c.await_order()
        c.session.report_privacy(spent)
        assert all(site.play(plain) for site in (a, b))
        assert a.play(plain)
        b.session.report_privacy(spent)
        status = federation.wait_for(lambda status: status.phase is Phase.FINISHED)
        assert status.finished_rounds == 1
        b.session.report_privacy(replace(spent, budget=4, exhausted=False))
        assert b.play(plain)
        assert federation.wait_for_round(2).history[1].updates == 2
        with pytest.raises(InputError, match="A privacy report needs"):
            b.session.report_privacy(replace(spent, epsilon=float("nan")))


def test_a_new_run_resets_nothing(tmp_path):
    with InProcess(tmp_path / "first", quorum=1, **NO_TIMEOUTS) as first:
        run_private(first, "a")[1].result(120)
    with InProcess(tmp_path / "second", quorum=1, **NO_TIMEOUTS) as second:
        second.run_worker("renamed", private_site(first.folder / "sites/a"))
        status = second.wait_for(lambda status: "privacy budgets" in status.problem)
    assert (status.finished_rounds, status.privacy["renamed"].steps) == (0, 4)


def test_by_default_only_updates_and_the_budget_leave(tmp_path):
    with InProcess(tmp_path, quorum=1, **NO_TIMEOUTS) as federation:
        worker, run = run_private(federation, "a")
        run.result(120)
        assert not worker.report(FINAL)
        (summary,) = federation.status().history
    assert (summary.held_out, summary.training) == (None, None)
    kinds = ["privacy", "join", "privacy", "update"]
    assert sorted(each.kind for each in sent(federation, "a")) == sorted(kinds)


def test_held_out_figures_may_leave_but_never_those_of_the_sites_own_models(tmp_path):
    with InProcess(tmp_path, quorum=1, **NO_TIMEOUTS) as federation:
        worker, run = run_private(federation, "a", also_send=["held_out"])
        run.result(120)
        assert worker.report(FINAL)
        status = federation.status()
    assert "accuracy" in status.history[0].held_out.sites["a"].metrics
    assert status.privacy["a"].uncovered == ("held_out",)
    final = sent(federation, "a")[-1].facts
    assert (list(final["shared"]), final["local"]) == (["auc"], {})


def test_the_screens_embedding_needs_the_sites_consent(tmp_path):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = {"images": fashion("test").x[:300]}
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1, **NO_TIMEOUTS) as federation:
        with pytest.raises(InputError, match='add "embedding" to `also_send`'):
            run_private(federation, "a", images)[1].result(120)
        assert not (tmp_path / "sites/a/sent.jsonl").exists()
        run_private(federation, "a", images, also_send=["embedding"])[1].result(120)
        assert federation.status().privacy["a"].uncovered == ("embedding",)


def test_rounds_without_noise_are_never_passed_off_as_private(tmp_path):
    with InProcess(tmp_path, quorum=1, **NO_TIMEOUTS) as federation:
        ledger = Ledger(Budget(3), tmp_path / "sites/a")
        with pytest.raises(InputError, match="charged nothing"):
            federation.run_worker("a", plain, privacy=ledger)[1].result(120)
        federation.run_worker("a", plain)[1].result(120)
        assert federation.status().privacy == {}
        federation.stop_aggregator()
        federation.start_aggregator(rounds=2)
        run_private(federation, "a")[1].result(120)
        assert federation.status().privacy["a"].uncovered == ("updates",)
