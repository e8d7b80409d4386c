"""The aggregator's disk fills. The kernel's limit on a file's size stands in for that."""

import resource

import pytest

from fedwarden.cluster.bucket import StorageError
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.wire.progress import Phase
from fedwarden_aggregator.write_failures import WriteFailures
from support.commands import fedwarden
from support.deployment import Deployment
from support.federation import honest, in_background
from support.inbox import Inbox
from support.waiting import wait_until


def test_each_write_that_a_worker_causes_is_a_problem_and_one_event_and_nothing_is_lost(tmp_path):
    with Inbox() as inbox:
        sections = {
            "aggregator": {"rounds": 4, "quorum": 1},
            "detector.federations.default": {"policy": "none"},
            "webhook": inbox.settings(hold_seconds=1),
        }
        with Deployment(tmp_path, sections) as federation:
            addresses = "--address", federation.detector_address, "--aggregator", federation.address

            def allow_files_of(size):
                process = federation.services["aggregator"].process
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

            def on_a_full_disk(call):
                events = len(inbox.of("round.held"))
                allow_files_of(1)
                result = in_background(call)
                assert "Cannot " in inbox.wait_for("round.held", events + 1)[-1]["message"]
                status = fedwarden("status --json", *addresses)
                assert status.code == 3
                assert str(federation.state_dir) in status.json["problems"][0]
                allow_files_of(resource.RLIM_INFINITY)
                return result.result(120)

            def order(instruction):
                def given():
                    site.order = site.session.await_task(evaluates=True)
                    return site.order.instruction == instruction

                wait_until(given)
                return site.order.task_id

            site = federation.site("a")
            update = site.train(honest)
            assert on_a_full_disk(lambda: site.submit(update))
            site.await_order()
            on_a_full_disk(lambda: order(pb.INSTRUCTION_TRAIN))  # It now offers to score.
            assert site.submit(update)

            def score():
                return site.session.submit_evaluation(order(pb.INSTRUCTION_EVALUATE), 1, {"x": 2})

            assert score()
            order(pb.INSTRUCTION_TRAIN)
            assert site.submit(update)
            order(pb.INSTRUCTION_EVALUATE)
            assert on_a_full_disk(score)
            order(pb.INSTRUCTION_TRAIN)
            assert site.submit(update)
            assert score()
            federation.wait_for(lambda status: status.phase is Phase.FINISHED)
            scores = [each.held_out.overall for each in federation.status().history[1:]]
            assert scores == [{"x": 2}] * 3
            inbox.wait_for("training.finished")
            assert [each["round"] for each in inbox.of("round.held")] == [1, 2, 4]

            allow_files_of(1)
            joining = in_background(lambda: federation.site("late"))
            assert "journal" in federation.wait_for(lambda status: status.problem).problem
            allow_files_of(resource.RLIM_INFINITY)
            joining.result(120)
            assert fedwarden("status", *addresses).code == 0


def test_a_failure_lasts_until_that_worker_succeeds_or_has_long_stopped_trying():
    now = 0
    failures = WriteFailures(60, lambda: now)
    for name in "ab":
        with pytest.raises(StorageError), failures.watching(name):
            raise StorageError(f"No room for {name}.")
    with failures.watching("b"), failures.watching("c"):
        pass
    assert failures.problem() == "No room for a."
    now = 60
    assert not failures.problem()
