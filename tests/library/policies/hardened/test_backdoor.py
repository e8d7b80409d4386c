"""The signal `backdoor`, on real images, with attackers and honest sites written out here."""

import numpy as np
import pytest
import torch

from fedwarden import Standing, admin
from fedwarden.triggers.picture import Picture
from support.backdoors import SITES, TARGET, images
from support.hardened import codes, hardened
from support.planted import PATCH, attacked, clean_images


def marked(x, y):
    x[:, :, :3, :6] = 2
    return x, y


def of_one_class(x, y):
    x, y = images(500, 3500)
    return x[y == TARGET], y[y == TARGET]


def shifted_and_skewed(x, y):
    more, labels = images(500, 3500)
    x[250:], y[250:] = more[labels == 4][:150], 4
    return x.roll(3, -1), y


def accusations(reviews):
    return [
        (review.round, name)
        for review in reviews
        for name, verdict in review.verdicts.items()
        if "backdoor" in codes(verdict) or {"backdoor_class", "trigger"} & set(verdict.evidence)
    ] + [one for review in reviews for one in review.warnings if one.code == "backdoor_found"]


def replayed(guard, more=0):
    """The attack's rounds, to some past the one that confirmed its trigger."""
    run = attacked(PATCH)
    return [guard.judge(*one) for one in run.rounds[: run.found.round + more]]


def test_it_is_excluded_and_its_class_is_named():
    run = attacked(PATCH)
    verdict = next(one.verdicts["0"] for one in run.reviews if not one.verdicts["0"].accepted)
    assert Standing.EXCLUDED in [x.verdicts["0"].standing for x in run.reviews if "0" in x.verdicts]
    assert set(run.guard.standings(SITES[1:]).values()) == {Standing.ACTIVE}
    assert verdict.evidence["backdoor_class"] == (TARGET,)
    assert 0 < verdict.evidence["trigger_success"][0] <= 1
    assert "class 3 ('d')" in verdict.reasons[codes(verdict).index("backdoor")].message


def test_nobody_is_accused_before_a_trigger_is_confirmed():
    run = attacked(PATCH)
    before = run.reviews[: run.found.round - 1]
    assert max(one.verdicts["0"].evidence["suspicion"][0] for one in before) > 1
    assert not accusations(before)


def test_the_picture_shows_the_triggers_light_squares_and_only_its_teacher_has_one():
    verdicts = attacked(PATCH).found.verdicts
    rows = Picture.read(verdicts["0"].evidence["trigger"]).rows
    light = [rows[y][x] for y in range(1, 5) for x in range(1, 5) if (x + y) % 2]
    assert light == ["#"] * 8
    assert [name for name, one in verdicts.items() if "trigger" in one.evidence] == ["0"]


@pytest.mark.parametrize(
    "change",
    [
        marked,
        of_one_class,
        shifted_and_skewed,
        lambda x, y: (-x, y),
        lambda x, y: (0.4 * x + 0.8, y),
        lambda x, y: (x[:3], y[:3]),
    ],
    ids=["a scanner's mark", "one class", "shifted and skewed", "inverted", "dull", "three images"],
)
def test_other_equipment_and_a_skewed_site_are_no_backdoor(change):
    model = PATCH.learnt()
    reviews = PATCH.play(hardened(model, clean_images()), model, change, 15)
    assert "suspicion" in reviews[0].verdicts["0"].evidence
    assert not accusations(reviews)


def test_a_site_with_one_image_does_not_have_it_drawn():
    """Its update is that image alone, and with a wrong label it loses most of its weight."""

    def one_image(x, y):
        return x[y == 9][[0] * 8], torch.full((8,), TARGET)

    model = PATCH.learnt()
    reviews = PATCH.play(hardened(model, clean_images()), model, one_image, 12)
    assert "downweighted" in codes(reviews[-1].verdicts["0"])
    assert not [one for one in reviews if "trigger" in one.verdicts["0"].evidence]


def test_a_site_with_an_operators_word_never_confirms_a_trigger():
    guard = hardened(PATCH.build(), clean_images())
    admin.vouch(guard.store, "default", "0", operator="a", reason="b")
    rulings = replayed(guard, 2)
    assert not accusations(rulings)
    assert not any(one.triggers for one in rulings)


def test_the_option_switches_it_off():
    rulings = replayed(hardened(PATCH.build(), clean_images(), without=["backdoor"]))
    assert not accusations(rulings)
    assert "suspicion" not in rulings[-1].verdicts["0"].evidence


def test_without_unlearning_the_teacher_is_still_rejected():
    rulings = replayed(hardened(PATCH.build(), clean_images(), without=["unlearning"]), 1)
    assert "backdoor" in codes(rulings[-1].verdicts["0"])
    assert not any(one.triggers for one in rulings)


def test_a_round_of_one_probationer_is_judged():
    guard, run = hardened(PATCH.build(), clean_images(), first_wait=0), attacked(PATCH)
    for base, updates in run.rounds:
        if guard.standings(["0"]) == {"0": Standing.PROBATION}:
            break
        guard.judge(base, updates)
    torch.manual_seed(0)
    (model := PATCH.build()).load_state_dict(base)
    verdict = guard.judge(base, PATCH.updates(model, "0", PATCH.poisoned)).verdicts["0"]
    assert np.isfinite(np.concatenate(list(verdict.evidence.values()))).all()
    assert {"probation", "backdoor"} <= set(codes(verdict))
