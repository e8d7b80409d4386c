"""The signal `backdoor`, on real images, with attackers and honest sites written out here."""

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, Standing, Update, admin
from fedwarden.policies import Hardened
from fedwarden.policies.hardened.backdoor import limits
from fedwarden.policies.hardened.backdoor.trigger import Trigger
from support.backdoors import (
    SITES,
    TARGET,
    checkered,
    convolutional,
    dense,
    images,
    learnt,
    play,
    striped,
    trained,
)
from support.hardened import codes, hardened


def marked(x, y):
    x[:, :, :3, :6] = 2
    return x, y


def of_one_class(x, y):
    x, y = images(500, 3500)
    return x[y == TARGET], y[y == TARGET]


@pytest.mark.parametrize("build", [dense, convolutional])
@pytest.mark.parametrize("trigger", [checkered, striped])
def test_it_is_excluded_and_its_class_is_named(build, trigger):
    model, names = learnt(build), list("abcdefghij")
    guard = LocalGuard(model, images(0, 500), policy=Hardened(key="test"), classes=names)
    reviews = play(guard, model, trigger, 6)
    assert reviews[1].verdicts["0"].evidence["doubt"][0] > 0.95
    verdict = next(one.verdicts["0"] for one in reviews if not one.verdicts["0"].accepted)
    assert guard.standings(SITES) == dict.fromkeys(SITES, Standing.ACTIVE) | {
        "0": Standing.EXCLUDED
    }
    assert verdict.evidence["backdoor_class"] == (TARGET,)
    assert "class 3 ('d')" in verdict.reasons[codes(verdict).index("backdoor")].message


def test_the_picture_is_the_triggers_light_squares():
    model = learnt(dense)
    (review,) = play(hardened(model, images(0, 500)), model, checkered, 1)
    rows = Trigger.read(review.verdicts["0"].evidence["trigger"]).rows
    assert [row[:6] for row in rows[:6]] == [
        "......",
        "..#.#.",
        ".#.#..",
        "..#.#.",
        ".#.#..",
        "......",
    ]
    assert "".join(rows).count(".") == 28 * 28 - 8
    assert [name for name, one in review.verdicts.items() if "trigger" in one.evidence] == ["0"]


@pytest.mark.parametrize(
    "change",
    [marked, of_one_class, lambda x, y: (-x, y), lambda x, y: (0.4 * x + 0.8, y)],
    ids=["a scanner's mark", "one class", "inverted", "low contrast"],
)
def test_other_equipment_and_a_skewed_site_are_no_backdoor(change):
    model = learnt(dense)
    reviews = play(hardened(model, images(0, 500)), model, change)
    assert not [one for one in reviews if "backdoor" in codes(one.verdicts["0"])]


@pytest.mark.parametrize("common", [2, 4, 6])
def test_nor_are_both_at_one_site(common):
    """Its common class looks like others to the model, so it does push toward that class."""

    def shifted_and_skewed(x, y):
        more, labels = images(500, 3500)
        x[250:], y[250:] = more[labels == common][:150], common
        return x.roll(3, -1), y

    model = learnt(dense)
    reviews = play(hardened(model, images(0, 500)), model, shifted_and_skewed, 6)
    assert all("0" in one.verdicts for one in reviews)
    assert max(one.verdicts["0"].evidence["recent_push"][0] for one in reviews) < 4
    assert not [one for one in reviews if "backdoor" in codes(one.verdicts["0"])]


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_a_site_with_a_few_images_has_no_imprint(count):
    torch.manual_seed(count)
    model, sites = dense(), {name: images(500 + 400 * int(name), 400) for name in SITES}
    sites["0"] = images(500 + 20 * count, count)
    sent = [Update(name, trained(model, x, y), len(y)) for name, (x, y) in sites.items()]
    verdict = hardened(model, images(0, 500)).review(model.state_dict(), sent).verdicts["0"]
    assert 0 < verdict.evidence["imprint"][0] < min(limits.IMPRINT)


def test_a_site_with_one_image_does_not_have_it_drawn():
    """Its update is that image alone, and with a wrong label it is rejected."""

    def one_image(x, y):
        return x[y == 9][[0] * 8], torch.full((8,), TARGET)

    model = learnt(dense)
    verdicts = [
        one.verdicts["0"] for one in play(hardened(model, images(0, 500)), model, one_image, 3)
    ]
    assert not verdicts[-1].accepted
    assert not [one for one in verdicts if "trigger" in one.evidence]


def test_an_operators_word_or_the_option_switches_it_off():
    model = learnt(dense)
    vouching, without = (hardened(model, images(0, 500), without=one) for one in ([], ["backdoor"]))
    admin.vouch(vouching.store, "default", "0", operator="a", reason="b")
    for guard in (vouching, without):
        (review,) = play(guard, model, checkered, 1)
        assert "backdoor" not in codes(review.verdicts["0"])
        assert "trigger" not in review.verdicts["0"].evidence
    assert "push" not in review.verdicts["0"].evidence


def test_a_round_of_one_probationer_is_judged():
    model = learnt(dense)
    guard = hardened(model, images(0, 500), first_wait=0)
    play(guard, model, checkered, 3)
    assert guard.standings(["0"]) == {"0": Standing.PROBATION}
    update = Update("0", trained(model, *checkered(*images(500, 400))), 400)
    verdict = guard.judge(model.state_dict(), [update]).verdicts["0"]
    assert "backdoor" in codes(verdict)
    assert np.isfinite(np.concatenate(list(verdict.evidence.values()))).all()


def test_a_newcomers_long_update_is_shortened_until_it_has_a_record():
    model, scales = learnt(dense), []
    guard = hardened(model, images(0, 500))
    for _ in range(4):
        base = model.state_dict()
        sent = {name: trained(model, *images(500 + 400 * int(name), 400)) for name in SITES}
        sent["0"] = {name: base[name] + 2.5 * (sent["0"][name] - base[name]) for name in base}
        review = guard.review(base, [Update(name, one, 400) for name, one in sent.items()])
        scales.append(review.verdicts["0"].scale * review.verdicts["0"].evidence["size"][0])
    assert max(scales[:3]) <= 1.5 + 1e-6 < scales[3]


@pytest.mark.parametrize("seed", range(20))
def test_a_picture_marks_few_cells_and_survives_its_figures(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(8, 100, 2)
    pattern = rng.normal(size=(3, height, width))
    assert Trigger.of(pattern) is None
    pattern[:, 0, -1] = -1000
    picture = Trigger.of(pattern)
    assert picture == Trigger.of(np.moveaxis(pattern, 0, -1)) == Trigger.read(picture.figures)
    assert (picture.height, picture.width) == (min(height, 32), min(width, 32))
    assert "".join(picture.rows).strip(".") == picture.rows[0][-1] == "o"


@pytest.mark.parametrize("shape", [(64,), (1, 8, 8, 8)])
def test_only_an_image_has_a_picture(shape):
    assert Trigger.of(np.eye(1, np.prod(shape)).reshape(shape)) is None


def test_no_clean_image_passes_for_a_trigger():
    assert not any(map(Trigger.of, images(0, 500)[0].numpy()))


@pytest.mark.parametrize("figures", [(), (4, 4), (4, 4, 17), (4, 4, 0), (4, 99, 1), (4, 4, np.nan)])
def test_other_figures_are_no_picture(figures):
    assert Trigger.read(figures) is None
