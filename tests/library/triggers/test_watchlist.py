"""What the policy remembers of its search."""

import numpy as np
import pytest
from torch import nn

from fedwarden.policies.hardened.backdoor.watchlist import MAX_LEADS, TURN, Confirmed, Watchlist
from fedwarden.policies.hardened.memory import stored
from fedwarden.triggers.trigger import MAX_PLACES, Lead
from support.triggers import clean_set


def space_of(classes, size):
    x = np.random.default_rng(0).normal(size=(2 * classes, size)).astype("f4")
    return clean_set(nn.Linear(size, classes), x, np.arange(len(x)) % classes).trigger_space


def filled(space, confirmed, seed=0):
    rng, shape = np.random.default_rng(seed), (space.clean.classes, space.size)
    saliencies = rng.normal(size=shape).astype("f4")
    leads = [Lead(k, one, k, k / 4, 2.0**-k) for k, one in enumerate(saliencies)]
    triggers = space.triggers(leads[0], confirmed)
    kept = [Confirmed(one, 0.5, TURN - k) for k, one in enumerate(triggers)]
    return Watchlist(shape, leads, kept, {one.key: 0.25 for one in triggers})


@pytest.mark.parametrize("confirmed", [0, 1, 4])
@pytest.mark.parametrize("size", [1, 50])
def test_it_survives_storage(size, confirmed):
    def contents(watchlist):
        leads = [{**vars(x), "saliency": x.saliency.tolist()} for x in watchlist.leads]
        confirmed = [(x.peak, x.due, x.trigger.figures) for x in watchlist.confirmed]
        return leads, confirmed, watchlist.successes

    before = filled(space := space_of(3, size), confirmed)
    assert contents(Watchlist.recall(stored(before.memory), space)) == contents(before)


def test_of_a_large_input_the_strongest_values_are_stored():
    before = filled(space := space_of(2, 3 * MAX_PLACES), 0)
    whole, kept = (
        x.leads[0].saliency for x in (before, Watchlist.recall(stored(before.memory), space))
    )
    assert (
        kept.tolist() == np.where(abs(whole) >= np.sort(abs(whole))[-MAX_PLACES], whole, 0).tolist()
    )


@pytest.mark.parametrize("shape", [(4, 50), (3, 49)])
def test_it_starts_afresh_with_other_classes_or_inputs(shape):
    fresh = Watchlist.recall(stored(filled(space_of(3, 50), 2).memory), space_of(*shape))
    assert (len(fresh.leads), fresh.confirmed) == (shape[0], ())
    assert not any(lead.saliency.any() for lead in fresh.leads)


def test_a_candidate_never_has_a_confirmed_triggers_key():
    space = space_of(2, 50)
    keys = [one.key for one in filled(space, 4).triggers(space)]
    assert len(set(keys)) == len(keys) > 4


@pytest.mark.parametrize("classes", [MAX_LEADS, MAX_LEADS + 1, 40])
def test_many_classes_take_turns_and_a_suspect_one_stays(classes):
    watchlist, rounds = Watchlist.recall({}, space_of(classes, 4)), np.zeros(classes)
    for _ in range(6 * TURN):
        targets = [lead.target for lead in watchlist.leads]
        assert len(set(targets)) == len(targets) == MAX_LEADS
        rounds[targets] += 1
        watchlist = watchlist.after_round(
            {k: 3.0 * (k == 5) for k in targets}, dict.fromkeys(targets, 0)
        )
    assert rounds.min() >= TURN
    assert rounds[5] == 6 * TURN
