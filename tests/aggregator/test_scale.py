"""What many workers cost the aggregator's process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from fedwarden.v1 import aggregator_pb2 as pb
from support.deployment import Deployment
from support.waiting import wait_until


def test_a_thousand_waiting_workers_hold_no_thread_and_are_all_called(tmp_path):
    names = [f"worker-{number}" for number in range(1000)]
    sections = {
        "aggregator": {"min_clients": 1001, "absent_seconds": 1000},
        # They share one connection here, which without TLS makes them one caller.
        "aggregator.limits": {"max_calls_per_caller": 2000},
    }
    with Deployment(tmp_path, sections) as federation:
        stub = federation.site(names[0]).link.stub()
        process = psutil.Process(federation.services["aggregator"].process.pid)
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda name: stub.Join(pb.JoinRequest(client_id=name)), names))
        before = process.num_threads()

        def ask(name):
            return stub.AwaitTask.future(pb.AwaitTaskRequest(client_id=name))

        calls = {name: ask(name) for name in names}
        stub.GetVerdict(pb.GetVerdictRequest(client_id=names[0]))  # It queues behind them.
        assert process.num_threads() < before + 20

        federation.site("last")
        for name, call in calls.items():
            while call.result().instruction != pb.INSTRUCTION_TRAIN:
                call = ask(name)
        assert federation.status().selected == 1001


def test_memory_does_not_grow_with_the_updates_of_a_round(tmp_path):
    # Large beside the megabyte or two that each worker costs once it has uploaded.
    initial = {"weight": np.zeros(2**21, np.float32)}
    sections = {
        "aggregator": {"min_clients": 60, "rounds": 1},
        "detector.federations.default": {"policy": "none"},
    }
    with Deployment(tmp_path, sections, initial=initial) as federation:
        process = psutil.Process(federation.services["aggregator"].process.pid)
        sites, private = federation.sites(map(str, range(60))), []

        def sample():
            memory = process.memory_info()
            private.append(memory.rss - memory.shared)
            return (federation.state_dir / "model.safetensors").exists()

        for site in sites:
            site.await_order()
            assert site.submit(({"weight": initial["weight"] + 1}, 1))
            sample()
        wait_until(sample)
        assert max(private) - private[5] < 60 * initial["weight"].nbytes / 3
        assert federation.status().history[0].accepted == 60
