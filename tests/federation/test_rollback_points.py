"""The checkpoint to which an operator is advised to roll back exists, with default settings."""

import random
import re
from contextlib import closing

from federation.poisoners import boosted
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.round_history import thinned
from fedwarden_aggregator.state import checkpoint_rounds
from support.commands import fedwarden
from support.federation import InProcess, honest


def finish(federation, workers):
    for _, run in [federation.run_worker(name, train) for name, train in workers.items()]:
        run.result(120)


def test_the_advised_rollback_works_long_after_the_first_suspect_update(tmp_path, monkeypatch):
    def poisons_twice(task):
        return (boosted if task.round == 5 or task.round > 22 else honest)(task)

    workers = {**dict.fromkeys("abcde", honest), "poisoner": poisons_twice}
    with InProcess(tmp_path, detector={}, rounds=28, min_clients=6) as federation:
        finish(federation, workers)
        status = federation.status()
        monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", federation.detector_address)
        monkeypatch.setenv("FEDWARDEN_OPERATOR__AGGREGATOR", federation.address)
        told = " ".join(fedwarden("explain poisoner").out.split())
        federation.stop_aggregator()
    assert re.findall(r"`fedwarden rollback (\d+)`", told) == ["4"], told
    assert list(status.checkpoints) == checkpoint_rounds(federation.state_dir)
    assert list(status.checkpoints) == [0, 4, *range(19, 29)]
    assert fedwarden("rollback 4 --state-dir", federation.state_dir).code == 0


def test_the_model_from_before_a_late_joiners_first_update_is_kept(tmp_path):
    """The advice on a backdoor is to undo every update of the client that taught it."""
    with InProcess(tmp_path, rounds=3, quorum=1) as federation:
        finish(federation, {"a": honest})
        federation.site("late")
        federation.stop_aggregator()
        federation.start_aggregator(rounds=16)
        finish(federation, {"a": honest, "late": honest})
        assert federation.status().checkpoints == (0, 3, *range(7, 17))


def test_the_points_follow_a_pardon_and_a_rollback(tmp_path):
    with closing(Journal(tmp_path / "journal.sqlite", "default")) as journal:
        journal.add_rollback_points(2, ["a"], [], [])
        journal.add_rollback_points(4, ["a"], ["a"], [])
        journal.add_rollback_points(5, [], ["a"], ["a"])
        journal.add_rollback_points(20, ["a", "b"], [], [])
        journal.add_rollback_points(30, ["a", "b"], ["a"], [])
        assert journal.rollback_points() == {2, 4, 20, 30}
        journal.roll_back(10)
        journal.add_rollback_points(12, ["a", "b"], [], [])
        assert journal.rollback_points() == {2, 4, 10, 12}


def test_thinning_bounds_the_points_and_keeps_one_that_stands_apart():
    rng = random.Random(0)
    for _ in range(50):
        crowd, most = rng.sample(range(1, 100), rng.randrange(60)), rng.randrange(2, 20)
        kept = thinned([*crowd, 500], most)
        assert len(kept) == min(most, len(crowd) + 1)
        assert 500 in kept
        assert set(kept) <= {*crowd, 500}
