"""A long federation, in which an upload is abandoned in every round, holds on to nothing."""

from contextlib import closing

import numpy as np
import psutil
import pytest
import redis

from support.deployment import Deployment
from support.waiting import wait_until

ROUNDS, WARM = 500, 100
# A process that kept one model a round would grow by 50 MB.
INITIAL = {"weight": np.zeros(2**15, np.float32)}
SECTIONS = {
    "aggregator": {"rounds": ROUNDS + 1, "keep_rounds": 20},
    "reputation": {"retention": 20},
    "detector.federations.default": {"policy": "hardened"},
}


def train(task):
    noise = np.random.default_rng(task.seed).standard_normal(2**15, np.float32)
    return {"weight": task.weights["weight"] + 0.01 * (1 + noise)}, 100


def usage(federation):
    figures = {}
    for name, service in federation.services.items():
        process = psutil.Process(service.process.pid)
        figures[name, "MB"] = round(process.memory_info().rss / 1e6, 1)
        figures[name, "descriptors"] = process.num_fds()
    with closing(redis.Redis.from_url(federation.redis.url)) as client:
        keys = client.keys()
        figures["redis", "keys"] = len(keys)
        figures["redis", "MB"] = sum(map(client.memory_usage, keys)) / 1e6
    figures["state", "files"] = len(list(federation.state_dir.rglob("*")))
    return figures


@pytest.mark.slow
def test_memory_descriptors_files_and_keys_level_off(tmp_path):
    measured = {}
    with Deployment(tmp_path, SECTIONS, initial=INITIAL) as federation:
        quitter, *others = federation.sites("abc")
        for number in range(1, ROUNDS + 1):
            result = quitter.train(train)
            abandoned = quitter.stall(result)
            wait_until(lambda: federation.spooled("*.partial"))
            abandoned.cancel()
            assert all([site.play(train) for site in others] + [quitter.submit(result)])
            if number in (WARM, ROUNDS):
                assert quitter.await_order().round == number + 1
                measured[number] = usage(federation)

    print(measured)
    for (name, unit), before in measured[WARM].items():
        allowed = {"MB": before * 0.1, "descriptors": 4}.get(unit, 0)
        assert measured[ROUNDS][name, unit] <= before + allowed, (name, unit)
