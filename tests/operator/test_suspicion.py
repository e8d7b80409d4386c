"""How far an operator is told to roll back."""

from dataclasses import replace

from fedwarden.verdicts import Reason
from fedwarden.wire.request_ids import new_request_id
from fedwarden_operator.suspicion import Suspicions
from support.records import review_entry


def heard(*rounds):
    """Each round is the client's weight, the code of its reason, and the aggregator's round."""
    suspicions = Suspicions()
    for number, (weight, code, training) in enumerate(rounds, 1):
        ruling = replace(review_entry(number).event, request_id=new_request_id("run", training, 9))
        reasons = (Reason(code, ""),) * bool(code)
        verdict = replace(ruling.verdicts["a"], accepted=weight > 0, weight=weight, reasons=reasons)
        suspicions.hear(ruling, verdict)
    return suspicions


def test_it_counts_from_the_first_loss_of_weight_in_the_aggregators_own_rounds():
    rounds = (0.2, "", 1), (0.2, "clipped", 1), (0.05, "downweighted", 2), (0, "backdoor", 3)
    assert heard(*rounds).of("a").advice == (
        "The last round before its first suspect update is 2. `fedwarden rollback 1` undoes the "
        "1 update of it merged since. Before that, 2 updates of it raised no doubt."
    )


def test_an_empty_update_is_not_suspect_and_a_pardon_starts_afresh():
    assert heard((0, "no_examples", 1)).of("a") is None
    suspicions = heard((0, "backdoor", 1))
    assert suspicions.of("a").advice.endswith("is 0. None of its updates has been merged since.")
    suspicions.forgive("a")
    assert suspicions.of("a") is None
