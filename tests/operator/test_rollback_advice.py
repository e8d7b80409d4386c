"""How far an operator is told to roll back."""

from dataclasses import replace

from fedwarden.verdicts import Reason
from fedwarden.wire.request_ids import new_request_id
from fedwarden_operator.rollback_advice import RollbackAdvisor
from support.records import review_entry

TAUGHT = "downweighted, for a confirmed trigger"


def advisor_after(*rounds, first=1):
    """Each round is the client's weight, the code of its reason, and the aggregator's round."""
    advisor = RollbackAdvisor()
    for number, (weight, code, training) in enumerate(rounds, first):
        ruling = replace(review_entry(number).event, request_id=new_request_id("run", training, 9))
        reasons = (Reason(code, ""),) * bool(code)
        verdict = replace(ruling.verdicts["a"], accepted=weight > 0, weight=weight, reasons=reasons)
        if code == TAUGHT:
            taught = {"trigger_success": (0.9,)}
            verdict = replace(verdict, reasons=(Reason("downweighted", ""),), evidence=taught)
            ruling = replace(ruling, triggers=((0.0, 0.0),))
        advisor.add(replace(ruling, verdicts={"a": verdict}))
    return advisor


def test_it_counts_from_the_first_loss_of_weight_in_the_aggregators_own_rounds():
    rounds = (0.2, "", 1), (0.2, "clipped", 1), (0.05, "downweighted", 2), (0, "backdoor", 3)
    assert advisor_after(*rounds).of("a").advice == (
        "Its first suspect update came in round 3. Before that, it had 2 updates merged. "
        "`fedwarden rollback 1` undoes the 1 update merged from it since then."
    )


def test_a_rollback_that_was_made_is_not_advised_again():
    rounds = (0.2, "", 1), (0.2, "", 2), (0.05, "downweighted", 3), (0, "backdoor", 4)
    assert "`fedwarden rollback 2`" in advisor_after(*rounds, (0, "backdoor", 4)).of("a").advice
    assert "nothing more to undo" in advisor_after(*rounds, (0, "backdoor", 3)).of("a").advice
    merged_again = advisor_after(*rounds, (0.2, "", 2), (0, "backdoor", 3))
    assert "`fedwarden rollback 1` undoes the 1 update" in merged_again.of("a").advice


def test_it_says_when_earlier_reviews_are_gone():
    assert "before round 7 are gone" in advisor_after((0, "backdoor", 7), first=7).of("a").advice


def test_an_empty_update_is_not_suspect_and_a_pardon_starts_afresh():
    assert advisor_after((0, "no_examples", 1)).of("a") is None
    advisor = advisor_after((0, "backdoor", 1))
    assert (
        advisor.of("a").advice
        == "Its first update was already suspect. None of its updates has been merged since."
    )
    advisor.reset("a")
    assert advisor.of("a") is None


def test_a_teacher_is_undone_from_its_first_update_since_the_trigger_already_worked():
    rounds = (0.2, "", 4), (0.2, "", 5), (0.01, TAUGHT, 6)
    assert advisor_after(*rounds[:2]).teacher("a") is None
    advisor = advisor_after(*rounds)
    assert advisor.teacher("a").advice == (
        "It was caught teaching a backdoor in round 3, when the model had it. Unlearning has run "
        "since: check the result with `fedwarden scan`. The thorough remedy is to undo all of its "
        "updates: `fedwarden rollback 3`."
    )
    assert "rollback 3" in advisor_after(*rounds, (0, "backdoor", 5)).teacher("a").advice
    assert "no update of its" in advisor_after(*rounds, (0, "backdoor", 4)).teacher("a").advice
    advisor.reset("a")
    assert advisor.teacher("a") is None
