import re
import socket

import pytest
from benchmarks.ports import free_address

from support.commands import fedwarden
from support.detector import detector
from support.federation import InProcess


@pytest.fixture
def federation(tmp_path, monkeypatch):
    with InProcess(tmp_path, rounds=2) as running:
        monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", running.detector_address)
        monkeypatch.setenv("FEDWARDEN_OPERATOR__AGGREGATOR", running.address)
        yield running


def test_status_follows_the_rounds(federation):
    waiting = fedwarden("status")
    assert waiting.code == 0
    assert "Round 1 of 2: waiting" in waiting.out
    for name in "abc":
        federation.run_worker(name)
    federation.wait_for(lambda status: status.phase == "finished")
    assert "Finished, after 2 rounds" in fedwarden("status").out
    result = fedwarden("status --json").json
    assert (result["aggregator"]["phase"], result["clients"]["active"]) == ("finished", 3)
    assert [each["accepted"] for each in result["aggregator"]["history"]] == [3, 3]


def test_a_quorum_out_of_reach_is_a_problem_until_its_advice_is_followed(federation):
    sites = federation.sites("abc")
    assert sites[0].play()
    federation.ban("c")
    federation.wait_for(lambda status: status.problem)
    stuck = fedwarden("status --json")
    (problem,) = stuck.json["problems"]
    assert stuck.code == 3
    assert problem.startswith("Round 1 cannot reach its quorum of 3")
    assert "`fedwarden pardon CLIENT`" in problem

    assert fedwarden("pardon c --reason why").code == 0
    assert all(site.play() for site in sites[1:])
    federation.wait_for_round(1)
    assert fedwarden("status").code == 0


def test_with_every_service_down_status_names_each_without_retrying(monkeypatch):
    monkeypatch.delenv("FEDWARDEN_OPERATOR__TIMEOUT_SECONDS")
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        gone, silent = free_address(), f"127.0.0.1:{frozen.getsockname()[1]}"
        message = fedwarden("status --address", gone, "--aggregator", silent).refusal
    assert re.search(rf"the reputations at {gone} \(.*refused", message)
    assert f"the aggregator at {silent} (no answer within 1 s)" in message
    assert message.count("--address") == 1


def test_with_the_detector_down_status_shows_where_the_aggregator_waits(federation, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__TIMEOUT_SECONDS", "6")
    federation.stop_detector()
    result = fedwarden("status")
    assert result.code == 3
    assert "Round 1 of 2" in result.out
    assert "The reputations cannot be read" in result.out


def test_with_the_aggregator_down_status_shows_the_reputations(federation, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__TIMEOUT_SECONDS", "6")
    federation.ban("a")
    federation.stop_aggregator()
    result = fedwarden("status --json")
    assert (result.code, result.json["clients"]["banned"]) == (3, 1)
    assert result.json["problems"][0].startswith("The aggregator cannot be read")


@pytest.mark.parametrize("command", ["status", "clients", "ban a --reason why"])
def test_a_federation_that_the_detector_does_not_serve_is_refused(federation, command):
    assert "serves no federation 'typo'" in fedwarden(f"{command} --federation typo").refusal


def test_another_federations_aggregator_is_never_shown_as_this_ones(federation, monkeypatch):
    with detector() as any_name:
        monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", any_name.address)
        fedwarden("ban a --reason why --federation other")
        assert fedwarden("status --json --federation other").json["aggregator"] is None
        result = fedwarden("status --federation other --aggregator", federation.address)
    assert result.code == 3
    assert "runs the federation 'default', not 'other'" in result.out
