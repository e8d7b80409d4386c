"""The webhook of whole federations, whose receiver is down or hangs."""

import threading

from federation.poisoners import boosted
from support.deployment import Deployment
from support.federation import InProcess
from support.inbox import Inbox


def test_a_real_exclusion_arrives_after_its_receiver_was_down_and_the_senders_were_killed(tmp_path):
    inbox = Inbox()
    sections = {
        # A killed replica's turn at the outbox lasts four timeouts and ten seconds.
        "webhook": inbox.settings(timeout_seconds=2),
        "aggregator": {"rounds": 16, "min_clients": 6},
    }
    with Deployment(tmp_path, sections) as federation:
        runs = [federation.run_worker(name)[1] for name in "abcde"]
        federation.run_worker("z", boosted)
        assert all(run.result(120) for run in runs)
        excluding = next(
            ruling for ruling in federation.rulings() if ruling.verdicts["z"].standing == "excluded"
        )
        for name in ("reputation", "aggregator"):
            federation.kill(name)
            federation.launch(name)
        with inbox:
            (excluded,) = inbox.wait_for("client.excluded")
            (finished,) = inbox.wait_for("training.finished")
    assert (excluded["client"], excluded["round"]) == ("z", excluding.round)
    assert excluded["reasons"] == [vars(each) for each in excluding.verdicts["z"].reasons]
    assert (finished["federation"], finished["round"]) == ("default", 16)
    logs = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert "webhook_failed" in logs
    assert "token-in-the-path" not in logs


def test_a_lost_quorum_is_told_and_the_rounds_finish_while_the_receiver_hangs(tmp_path):
    def hangs_after_the_hold(event):
        if inbox.of("round.held"):
            released.wait()
        return 200, {}

    released = threading.Event()
    with Inbox(hangs_after_the_hold) as inbox:
        receiver = inbox.receiver(hold_seconds=0, timeout_seconds=600)
        with InProcess(tmp_path, receiver=receiver, rounds=2) as federation:
            federation.callback(released.set)
            federation.ban("c")
            runs = [federation.run_worker(name)[1] for name in "abc"]
            (held,) = inbox.wait_for("round.held")
            federation.pardon("c")
            assert all(run.result(120) for run in runs)
            assert not inbox.of("training.finished")
            released.set()
            for kind in ("client.readmitted", "round.resumed", "training.finished"):
                assert len(inbox.wait_for(kind)) == 1
    assert "cannot reach its quorum of 3" in held["message"]
