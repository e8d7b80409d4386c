"""Who is suspected, from a table of cosines."""

import numpy as np
import pytest
from torch import nn

from fedwarden.measure.teaching import Teaching
from fedwarden.policies.hardened.backdoor.signal import Backdoors
from fedwarden.policies.hardened.backdoor.watchlist import Watchlist
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import stored, stored_each
from fedwarden.triggers.trigger import LEAST_AREA, Lead
from support.triggers import clean_set

CLIENTS, CLASSES, NOISE = 8, 10, 0.01


def linear_space(rng):
    x = rng.normal(size=(20, 300)).astype("f4")
    return clean_set(nn.Linear(300, CLASSES), x, np.arange(20) % CLASSES).trigger_space


def played(taught, natural=(), seed=0, success=1.0):
    """Twenty rounds, in which the first clients teach class 0's triggers that much.

    `taught` and `success` may have a row for each round.
    """
    taught = np.broadcast_to(taught, (20, np.shape(taught)[-1]))
    rng = np.random.default_rng(seed)
    space = linear_space(rng)
    memory, memories, nobody, rounds = {}, [{}] * CLIENTS, np.zeros(CLIENTS, bool), []
    for lesson, works in zip(taught, np.broadcast_to(success, 20), strict=True):
        triggers = Watchlist.recall(memory, space).triggers(space)
        first = np.array([one.target == 0 for one in triggers])
        cosines, own = rng.normal(0, NOISE, (2, CLIENTS, len(triggers)))
        cosines[: len(lesson)] += np.outer(lesson, first)
        own[: len(natural)] += np.outer(natural, first)
        measured = Teaching(space, triggers, cosines, own, NOISE, np.full(len(triggers), works))
        peers = Peers(np.ones(CLIENTS), memory)
        rounds.append(found := Backdoors.of(measured, peers, 1.0 * nobody, nobody, memories))
        memory, memories = stored(found.memory), stored_each(found.scores().memory)
    return rounds


@pytest.mark.parametrize("seed", range(5))
def test_a_teacher_of_the_trigger_alone_is_struck(seed):
    assert played([0.1], seed=seed)[-1].scores().values.tolist() == [1] + [0] * (CLIENTS - 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_site_that_teaches_the_class_itself_as_much_confirms_nothing(seed):
    assert not any(one.found for one in played([0.1], natural=[0.12], seed=seed))


@pytest.mark.parametrize("seed", range(5))
def test_a_site_that_teaches_a_small_share_of_what_the_attacker_does_keeps_its_weight(seed):
    assert not any(one.scores().values[1] for one in played([0.3, 0.06], seed=seed))


def test_a_trigger_that_does_not_work_accuses_nobody():
    assert not any(one.found or one.scores().values.any() for one in played([0.3], success=0))


@pytest.mark.parametrize("seed", range(5))
def test_a_site_that_taught_a_trigger_only_before_it_worked_confirms_nothing(seed):
    works = np.arange(20) >= 12
    assert not any(one.found for one in played(0.15 * ~works[:, None], seed=seed, success=works))


def is_confirmed_among_newcomers(lean, seed, chance):
    """One site leans to a trigger in every round, and all the others are always new."""
    rng, memory, first, rounds = np.random.default_rng(seed), {}, {}, []
    space, nobody = linear_space(rng), np.zeros(CLIENTS, bool)
    for _ in range(20):
        triggers = Watchlist.recall(memory, space).triggers(space)
        cosines = rng.normal(0, NOISE, (CLIENTS, len(triggers)))
        cosines[0] = lean * (np.arange(len(triggers)) == 0)
        measured = Teaching(space, triggers, cosines, 0 * cosines, chance, np.ones(len(triggers)))
        peers, memories = Peers(np.ones(CLIENTS), memory), [first, *[{}] * (CLIENTS - 1)]
        rounds.append(found := Backdoors.of(measured, peers, 1.0 * nobody, nobody, memories))
        memory, first = stored(found.memory), stored_each(found.scores().memory)[0]
    return any(one.found for one in rounds)


@pytest.mark.parametrize("chance", [0, NOISE])
@pytest.mark.parametrize("seed", range(5))
def test_more_rounds_than_the_others_neither_accuse_a_site_nor_hide_it(seed, chance):
    assert not is_confirmed_among_newcomers(2.5 * NOISE, seed, chance)
    assert is_confirmed_among_newcomers(10 * NOISE, seed, chance)


@pytest.mark.parametrize("least", [0.01, 0.2, 0.6, 5])
def test_a_lead_tends_to_the_smallest_area_that_works(least):
    lead = Lead(0, np.zeros(1))
    for _ in range(30):
        lead = lead.after_round(0, lead.area / (lead.area + least))
    assert lead.area == pytest.approx(np.clip(least, LEAST_AREA, 1), rel=0.05)
