"""How far an operator is told to roll back."""

from dataclasses import replace

from fedwarden.stores.numbering import Numbering
from fedwarden.verdicts import Reason
from fedwarden.wire.request_ids import new_request_id
from fedwarden_operator.rollback_advice import RollbackAdvisor
from support.records import review_entry

TAUGHT = "downweighted, for a confirmed trigger"


def advisor_after(*rounds, first=1):
    """Each round is the client's weight, the code of its reason, and the aggregator's round."""
    advisor = RollbackAdvisor(numbering := Numbering())
    advisor.numbering = numbering
    for number, (weight, code, training) in enumerate(rounds, first):
        ruling = replace(review_entry(number).event, request_id=new_request_id("run", training, 9))
        reasons = (Reason(code, ""),) * bool(code)
        verdict = replace(ruling.verdicts["a"], accepted=weight > 0, weight=weight, reasons=reasons)
        if code == TAUGHT:
            taught = {"trigger_success": (0.9,)}
            verdict = replace(verdict, reasons=(Reason("downweighted", ""),), evidence=taught)
            ruling = replace(ruling, triggers=((0.0, 0.0),))
        numbering.add(ruling)
        advisor.add(replace(ruling, verdicts={"a": verdict}))
    return advisor


def suspect(advisor, kept=()):
    return advisor.of("a").advice(advisor.numbering, kept)


def teacher(advisor):
    return advisor.teacher("a").advice(advisor.numbering)


def test_it_advises_a_checkpoint_that_exists():
    advisor = advisor_after(*((0.2, "", n) for n in range(1, 5)), (0.05, "downweighted", 5))
    assert "rollback 4` undoes the 1 update merged from it since then." in suspect(advisor, (0, 4))
    assert suspect(advisor, (0, 2, 5)).endswith(
        "`fedwarden rollback 2` undoes the 1 update merged from it since then. "
        "The checkpoint of round 4 was not kept."
    )


def test_it_counts_from_the_first_loss_of_weight_in_the_aggregators_own_rounds():
    rounds = (0.2, "", 1), (0.2, "clipped", 1), (0.05, "downweighted", 2), (0, "backdoor", 3)
    assert suspect(advisor_after(*rounds)) == (
        "Its first suspect update came in round 2. Before that, it had 2 updates merged. "
        "`fedwarden rollback 1` undoes the 1 update merged from it since then."
    )


def test_a_rollback_that_was_made_is_not_advised_again():
    rounds = (0.2, "", 1), (0.2, "", 2), (0.05, "downweighted", 3), (0, "backdoor", 4)
    assert "`fedwarden rollback 2`" in suspect(advisor_after(*rounds, (0, "backdoor", 4)))
    assert "nothing more to undo" in suspect(advisor_after(*rounds, (0, "backdoor", 3)))
    merged_again = advisor_after(*rounds, (0.2, "", 2), (0, "backdoor", 3))
    assert "`fedwarden rollback 1` undoes the 1 update" in suspect(merged_again)


def test_it_says_when_earlier_reviews_are_gone():
    assert "before round 7 are gone" in suspect(advisor_after((0, "backdoor", 7), first=7))


def test_an_empty_update_is_not_suspect_and_a_pardon_starts_afresh():
    assert advisor_after((0, "no_examples", 1)).of("a") is None
    advisor = advisor_after((0, "backdoor", 1))
    assert (
        suspect(advisor)
        == "Its first update was already suspect. None of its updates has been merged since."
    )
    advisor.reset("a")
    assert advisor.of("a") is None


def test_a_teacher_is_undone_from_its_first_update_since_the_trigger_already_worked():
    rounds = (0.2, "", 4), (0.2, "", 5), (0.01, TAUGHT, 6)
    assert advisor_after(*rounds[:2]).teacher("a") is None
    advisor = advisor_after(*rounds)
    assert teacher(advisor) == (
        "It was caught teaching a backdoor in round 6, when the model had it. Unlearning has run "
        "since: check the result with `fedwarden scan`. The thorough remedy is to undo all of its "
        "updates: `fedwarden rollback 3`."
    )
    assert "rollback 3" in teacher(advisor_after(*rounds, (0, "backdoor", 5)))
    assert "no update of its" in teacher(advisor_after(*rounds, (0, "backdoor", 4)))
    advisor.reset("a")
    assert advisor.teacher("a") is None
