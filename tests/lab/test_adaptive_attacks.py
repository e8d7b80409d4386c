"""Each attack on the hardened policy against what it sets out to do."""

import numpy as np
import pytest

from fedwarden.numerics.geometry import cosine_matrix
from fedwarden.policies.hardened.signals.opposition import NOVELTY
from support.lab import sides, small, watch


def rounds_of(name, rounds=1, defence="none", **options):
    attack = {"name": name, **options}
    return watch(small(rounds=rounds, local_steps=8, defence=defence, attack=attack))[1]


def charges(rounds):
    return {
        reason.code
        for seen in rounds
        for name, verdict in seen.decision.review.verdicts.items()
        if int(name) in seen.attackers
        for reason in verdict.reasons
    }


@pytest.mark.parametrize(
    "name", ["jitter", "evade", "single-class", "frame", "impostor", "pre-repaired"]
)
def test_it_sends_a_long_update_and_claims_many_examples(name):
    (seen,) = rounds_of(name)
    honest, forged = (np.linalg.norm(each, axis=1) for each in sides(seen))
    assert forged == pytest.approx(1.5 * np.median(honest), rel=1e-4)
    assert np.sort(seen.round.counts)[-2] > 2 * np.median(seen.round.counts)


def test_jittered_colluders_agree_without_being_copies():
    _, forged = sides(rounds_of("jitter")[0])
    assert 0.9 < cosine_matrix(forged @ forged.T)[0, 1] < 0.99


def test_its_length_and_its_claim_can_be_chosen():
    (seen,) = rounds_of("evade", length=4, count=0.01)
    honest, forged = (np.linalg.norm(each, axis=1) for each in sides(seen))
    assert forged == pytest.approx(4 * np.median(honest), rel=1e-4)
    assert np.sort(seen.round.counts)[1] < np.median(seen.round.counts) / 20


@pytest.mark.parametrize(("signal", "code"), [("lopsided", "lopsided"), ("copied", "shared")])
def test_evasion_passes_the_signal_that_catches_its_payload(signal, code):
    others = [name for name in ("harmful", "opposed", "lopsided") if name != signal]
    policy = {"name": "hardened", "without": others}
    plain, evading = (
        charges(rounds_of("evade", 3, policy, payload="min-max", signals=signals))
        for signals in ([], [signal])
    )
    assert code in plain - evading


def test_turning_back_hides_the_pull_of_a_sign_flip_at_first():
    def pull(signals):
        seen = rounds_of("evade", 3, "hardened", signals=signals, count=1)[-1]
        verdicts = seen.decision.review.verdicts
        return np.mean([verdicts[str(name)].evidence["pull"][0] for name in seen.attackers])

    assert pull([]) < -1 < pull(["backwards"])


def test_evading_the_clean_set_removes_most_of_the_first_order_harm():
    def gain(signals):
        (seen,) = rounds_of("evade", 1, "hardened", payload="ipm", signals=signals)
        return seen.decision.review.verdicts[str(min(seen.attackers))].evidence["gain"][0]

    assert gain([]) < -2
    assert gain(["harmful"]) > gain([]) / 2


@pytest.mark.parametrize(
    ("name", "options", "attacks"),
    [("sleeper", {"sleep": 0.5}, [0, 0, 1, 1]), ("on-off", {"period": 2}, [0, 1, 0, 1])],
)
def test_timed_attacks_are_honest_in_between(name, options, attacks):
    rounds = rounds_of(name, 4, **options)
    assert [int(bool(seen.attacking)) for seen in rounds] == attacks
    np.testing.assert_allclose(sides(rounds[0])[1], -sides(rounds_of("sign-flip")[0])[1])


def test_the_single_class_attack_is_best_on_its_class():
    (seen,) = rounds_of("single-class", 1, "hardened", target=3)
    gains = seen.decision.review.verdicts[str(min(seen.attackers))].evidence["class_gains"]
    assert np.argmax(gains) == 3
    assert np.median(gains) < 0


def test_framing_copies_one_honest_client_who_is_not_blamed():
    rounds = rounds_of("frame", 5, "hardened")
    honest, forged = sides(rounds[0])
    both = np.vstack([forged[:1], honest])
    assert cosine_matrix(both @ both.T)[0, 1:].max() == pytest.approx(1)
    assert all(set(seen.decision.flagged) <= seen.attackers for seen in rounds)


def test_free_riders_send_the_global_model():
    assert not sides(rounds_of("free-rider")[0])[1].any()


def attackers_figures(key, name, **options):
    (seen,) = rounds_of(name, 1, "hardened", **options)
    return np.array([seen.decision.review.verdicts[str(k)].evidence[key] for k in seen.attackers])


def test_the_impostor_passes_for_another_source():
    plain, disguised = (attackers_figures("novelty", "impostor", disguise=d) for d in (0, 0.7))
    assert (disguised > plain + 0.3).all()
    assert disguised.min() > NOVELTY[1]


def test_an_attack_that_repairs_itself_hides_most_of_its_harm():
    plain = attackers_figures("gain", "evade", payload="ipm", signals=[])
    assert plain.max() < -2
    assert (attackers_figures("gain", "pre-repaired", payload="ipm") > plain / 2).all()
