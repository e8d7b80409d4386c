"""Another source of data keeps its say, and wrong labels on the usual inputs lose theirs."""

import pytest

from fedwarden import LocalGuard
from support.hardened import codes, hardened, rejected
from support.sources import SETTINGS, Sites, other_equipment, wrong_labels

pytestmark = pytest.mark.parametrize("setting", SETTINGS)
ROUNDS = 12


def loss_without_defence(sites):
    sites.play(LocalGuard(policy="none"), ROUNDS)
    return sites.loss()


@pytest.mark.parametrize("clean", [True, False], ids=["clean set", "no clean set"])
def test_a_large_site_of_another_source_has_fedavgs_weight_and_no_strike(setting, clean):
    sites = Sites(setting, {"0": other_equipment}, {"0": 1000})
    reviews = sites.play(hardened(*(sites.model, sites.clean) * clean), ROUNDS)
    assert rejected(reviews) == set()
    for review in reviews:
        verdict = review.verdicts["0"]
        assert verdict.weight == pytest.approx(verdict.plain_weight, 0.02)
        assert (verdict.scale, verdict.buffer_scale, review.warnings) == (1, 1, ())


def test_a_clean_set_of_another_source_than_every_site_costs_none_of_them_its_say(setting):
    sites = Sites(setting, {})
    reviews = sites.play(hardened(sites.model, other_equipment(*sites.clean)), ROUNDS)
    assert rejected(reviews) == set()
    assert min(one.weight for review in reviews for one in review.verdicts.values()) > 0.12
    assert sites.loss() < 1.05 * loss_without_defence(Sites(setting, {}))


@pytest.mark.parametrize("clean", [True, False], ids=["clean set", "no clean set"])
def test_wrong_labels_lose_their_weight_and_only_a_clean_set_excludes_them(setting, clean):
    honest = Sites(setting, {})
    del honest.data["0"], honest.data["1"]
    best = loss_without_defence(honest)
    worst = loss_without_defence(Sites(setting, dict.fromkeys("01", wrong_labels)))
    sites = Sites(setting, dict.fromkeys("01", wrong_labels))
    reviews = sites.play(hardened(*(sites.model, sites.clean) * clean), ROUNDS)
    assert sites.loss() - best < (worst - best) / 5
    assert rejected(reviews) == ({"0", "1"} if clean else set())
    for name in "01":
        verdicts = [review.verdicts[name] for review in reviews if name in review.verdicts]
        assert verdicts[-1].weight < 0.03
        assert any(one.standing == "excluded" for one in verdicts) == clean
        assert any("downweighted" in codes(one) for one in verdicts) or clean
