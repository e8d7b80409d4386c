"""Passes and grids on a real Ray cluster of two nodes."""

import json
import os
import time
from functools import partial

import numpy as np
import psutil
import pytest
from benchmarks.ports import free_address
from benchmarks.ray_nodes import RayNodes

from fedwarden import LocalGuard, aggregate
from fedwarden.cluster.ray import RayConnection, RayExecutor
from fedwarden.errors import FormatError
from fedwarden.numerics.executors import Threads
from fedwarden.rules import RULES
from fedwarden_lab.comparison import KIND
from fedwarden_lab.results import as_json
from fedwarden_lab.spec import RunSpec
from support.buckets import InBucket, mixed_round, stored
from support.commands import fedwarden
from support.federation import InProcess, in_background
from support.lab import SMALL, small_data
from support.repairs import Repairing
from support.tensors import assert_same
from support.waiting import wait_until

pytestmark = pytest.mark.slow
TASK_BYTES = 2**19


@pytest.fixture(scope="module")
def started():
    with RayNodes() as nodes, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_CLIENT_RECONNECT_GRACE_PERIOD", "1")
        yield nodes
        RayConnection.disconnect()


@pytest.fixture
def nodes(started):
    while len(started.nodes) < 2:
        started.add()
    return started


def judged(executor, base, updates):
    ruling = LocalGuard(executor=executor).judge(base, updates, request_id="one")
    return ruling, {name: (v.accepted, v.weight, v.scale) for name, v in ruling.verdicts.items()}


def test_the_verdicts_and_every_rules_model_are_those_of_the_local_path(seaweed, nodes):
    base, updates = mixed_round()
    keyed = stored(seaweed.bucket(), updates)
    ray, local = RayExecutor(nodes.address, TASK_BYTES), Threads(job_bytes=TASK_BYTES)
    ruling, verdicts = judged(ray, base, keyed)
    assert verdicts == judged(local, base, updates)[1]
    assert not ruling.verdicts["site-0"].accepted
    for rule in RULES:
        merge = partial(aggregate, base, ruling=ruling, rule=rule, previous_weights=base)
        assert_same(merge(keyed, executor=ray), merge(updates, executor=local))


def test_the_correction_is_added_to_a_merge_on_the_cluster(seaweed, nodes):
    base, updates = mixed_round()
    keyed = stored(seaweed.bucket(), updates)
    review = Repairing(executor=Threads(job_bytes=TASK_BYTES)).review(base, updates)
    merged = aggregate(base, keyed, review, executor=RayExecutor(nodes.address, TASK_BYTES))
    assert_same(merged, review.weights)


def test_updates_in_this_process_need_no_cluster():
    base, updates = mixed_round()
    assert LocalGuard(executor=RayExecutor(free_address())).review(base, updates).merged


def test_a_task_that_finds_an_object_missing_fails_the_merge_by_name(seaweed, nodes):
    base, updates = mixed_round()
    keyed, ruling = stored(bucket := seaweed.bucket(), updates), LocalGuard().judge(base, updates)
    bucket.remove(["updates/3"])
    with pytest.raises(FormatError, match=r"^The update \S+/updates/3 is lost"):
        aggregate(base, keyed, ruling, executor=RayExecutor(nodes.address))


def test_the_task_of_a_node_that_dies_is_repeated_and_counts_once(tmp_path, seaweed, nodes):
    class Stalling(RayExecutor):
        def map(self, work, jobs):
            def stall_once(job):
                try:
                    (tmp_path / "worker").symlink_to(str(os.getpid()))
                except FileExistsError:
                    return work(job)
                return time.sleep(600)

            return super().map(stall_once, jobs)

    base, updates = mixed_round()
    keyed, ruling = stored(seaweed.bucket(), updates), LocalGuard().judge(base, updates)
    executor = Stalling(nodes.address, TASK_BYTES)
    merging = in_background(lambda: aggregate(base, keyed, ruling, executor=executor))
    wait_until((tmp_path / "worker").is_symlink)
    worker = psutil.Process(int((tmp_path / "worker").readlink().name))
    nodes.kill(next(node for node in nodes.nodes if node in worker.parents()))
    expected = aggregate(base, updates, ruling, executor=Threads(job_bytes=TASK_BYTES))
    assert_same(merging.result(120), expected)


def test_a_grid_gives_the_same_figures_and_its_results_lie_here(tmp_path, nodes):
    for name, part in vars(small_data()).items():
        np.savez(tmp_path / f"fashion-mnist-{name}.npz", x=part.x, y=part.y)
    settings = [f"--set={key}={value}" for key, value in SMALL.items()]
    line = "bench quick --seeds 100 --grid defence=fedavg --grid attack=none"
    result = fedwarden(
        line, *settings, "--data", tmp_path, "--out", tmp_path, "--ray", nodes.address
    )
    assert result.code == 0, result.error
    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/*")]
    specs = [RunSpec(**record["settings"]) for record in records]
    assert {spec.defence.name for spec in specs} == {"fedavg", "honest-only"}
    here = [KIND.run(spec, spec.read((tmp_path,)), "cpu") for spec in specs]
    assert [record["figures"] for record in records] == json.loads(as_json(here))


def test_rounds_hold_with_no_workers_or_no_head_and_then_go_on(tmp_path, seaweed, nodes):
    settings = {"rounds": 3, "quorum": 2}
    with InProcess(tmp_path / "local", **settings) as local:
        runs = [local.run_worker(name)[1] for name in "ab"]
        expected = runs[0].result(120)
    engine = {"engine": "ray", "ray": {"address": nodes.address, "task_seconds": 3}}
    with InBucket(tmp_path / "ray", seaweed.table(), engine, **settings) as federation:
        sites = federation.sites("ab")
        assert all(site.play() for site in sites)
        federation.wait_for_round(1)
        for number, (harm, mend, cause) in enumerate(
            [
                (lambda: list(map(nodes.kill, [*nodes.nodes])), nodes.add, "with 0 cores alive"),
                (nodes.stop, nodes.start, f"Ray cluster at {nodes.address} cannot be used"),
            ],
            2,
        ):
            harm()
            assert all(site.play() for site in sites)
            assert "rollback" not in federation.held_by(cause)
            assert federation.status().finished_rounds == number - 1
            mend()
            federation.wait_for_round(number)
        assert len(federation.rulings()) == 3
    assert_same(federation.checkpoint(3), expected)
