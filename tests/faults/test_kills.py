"""`kill -9` of any service or of Redis, at random moments, changes nothing.

For a longer run: KILLS=200 pytest -s --timeout 0 tests/faults/test_kills.py
"""

import json
import os
import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from federation.poisoners import boosted
from support.deployment import REPEATABLE, SERVICES, Deployment
from support.federation import honest
from support.tensors import assert_same
from support.waiting import wait_until

KILLS = int(os.environ.get("KILLS", "20"))
ROUNDS = KILLS + 2
WORKERS = {**dict.fromkeys("abcde", honest), "poisoner": boosted}
SECTIONS = {
    # Nobody is ever given up on, so every round holds the update of every eligible worker.
    "aggregator": {
        "rounds": ROUNDS,
        "min_clients": len(WORKERS),
        "deadline_seconds": 1e6,
        "absent_seconds": 1e6,
    },
    **REPEATABLE,
}


class Run:
    """Workers that stay within two rounds of the kills, so that each kill hits work under way."""

    def __init__(self, federation, kills_done):
        self.federation, self.kills_done, self.began = federation, kills_done, {}
        self._runs = [federation.run_worker(name, self._paced(f)) for name, f in WORKERS.items()]

    def _paced(self, train):
        def paced(task):
            wait_until(lambda: task.round <= self.kills_done + 2, 300)
            self.began.setdefault(task.round, time.monotonic())
            return train(task)

        return paced

    def kill(self, name, in_round, delay):
        wait_until(lambda: in_round in self.began, 300)
        time.sleep(delay)
        self.federation.kill(name)
        self.kills_done += 1
        self.federation.start(name)

    def outcome(self):
        models = [future.result(300 + 5 * ROUNDS) for _, future in self._runs]
        rulings = [replace(ruling, request_id="") for ruling in self.federation.rulings()]
        history = [(each.round, each.updates) for each in self.federation.status().history]
        return models, self.federation.records(), rulings, history


@pytest.mark.slow
def test_random_kills_end_in_the_same_model_and_counters(tmp_path):
    with Deployment(tmp_path / "calm", SECTIONS) as federation:
        calm = Run(federation, kills_done=KILLS)
        expected_models, *expected = calm.outcome()
    round_seconds = (calm.began[ROUNDS] - calm.began[1]) / (ROUNDS - 1)

    rng = random.Random(1)
    victims = [(*SERVICES, "redis")[number % 4] for number in range(KILLS)]
    rng.shuffle(victims)
    with Deployment(tmp_path / "killed", SECTIONS) as federation:
        killed = Run(federation, kills_done=0)
        for number, victim in enumerate(victims, 1):
            killed.kill(victim, number, rng.uniform(0, round_seconds))
        models, records, rulings, history = killed.outcome()

    *trained, withheld = models
    for model in trained:
        assert_same(model, expected_models[0])
    assert (withheld is None) == (not records["poisoner"].standing(ROUNDS + 1).eligible)
    assert [records, rulings, history] == expected
    assert records["a"].reviews == ROUNDS
    assert records["poisoner"].excluded_from is not None
    lines = (tmp_path / "killed/aggregator.log").read_text().splitlines()
    resumed = [json.loads(line) for line in lines if "round_resumed" in line]
    assert resumed
    print(Counter(victims), Counter((each["updates"], each["sealed"]) for each in resumed))
