"""The outcome of each round, derived afterwards, against what the store said at the time."""

from contextlib import closing

import numpy as np
import pytest

from fedwarden.stores import SqliteStore
from fedwarden.verdicts import Screening, Standing
from fedwarden_operator import Overview
from fedwarden_operator.explanation import Explanation
from fedwarden_operator.overview import history
from support.rounds import BLURRED, POISONER, SITES, Rounds

WATCHED = (POISONER, *SITES[:3])


def explained(store, name):
    overview = Overview.read(store, rounds=1)
    revision = overview.snapshot.federation.revision
    return Explanation.of(overview, name, history(store, "default", 0, revision))


def meddle(rounds, rng):
    name = rng.choice(WATCHED)
    known = rounds.store.read("default", [name]).knows(name)
    match rng.integers(12):
        case 0:
            rounds.act("ban", name)
        case 1 | 2 if known:
            rounds.act("pardon", name)
        case 3:
            rounds.act("vouch", name)
        case 4 | 5 if known:
            rounds.act("vouch", name, withdraw=True)
        case 6 | 7 | 8:
            rounds.screen(name, passes=rng.random() < 0.5)
        case 9:
            rounds.poisoners ^= {name}


def without_an_update(snapshot, name, observe):
    """The outcomes that are true of a client that sends nothing in the coming round."""
    standing = snapshot.standing(name)
    if standing is Standing.BANNED:
        return {"banned"}
    if observe or standing is Standing.ACTIVE:
        return {"absent"}
    if snapshot.client(name).screened_out(snapshot.screenings.get(name)):
        return {"screened_out"}
    # The history does not say from which round a trial was on offer, only when it came.
    return {"excluded"} | ({"absent"} if standing is Standing.PROBATION else set())


@pytest.mark.parametrize("retention", [1000, 45])
@pytest.mark.parametrize("seed", range(6))
def test_every_cell_has_the_standing_and_the_share_of_its_own_round(seed, retention):
    rng, observe, truth = np.random.default_rng(seed), seed % 2 == 1, {}
    with closing(SqliteStore(retention=retention)) as store:
        rounds = Rounds(store, seed=seed)
        for number in range(1, 61):
            meddle(rounds, rng)
            observe ^= rng.random() < 0.05
            before = store.read("default", WATCHED)
            absent, uninvited, broken = ([n for n in WATCHED if rng.random() < 0.15] for _ in "abc")
            review = rounds.play(observe=observe, absent=absent, uninvited=uninvited, broken=broken)
            for name in WATCHED:
                silent = name not in review.verdicts and without_an_update(before, name, observe)
                truth[name, number] = silent, getattr(review.merged.get(name), "weight", 0)
        for name in WATCHED:
            told = explained(store, name)
            # What a pardon ended may have begun in rounds that were pruned, and left no trace.
            sure = 0 if retention > 100 else min(told.verdicts, default=0)
            for number, cell in told.cells().items():
                silent, share = truth[name, number]
                assert cell.share == share
                assert not silent or number < sure or cell.outcome in silent, (name, number)
            assert told.paragraphs()


def test_an_exclusion_whose_verdicts_were_pruned_is_still_told():
    with closing(SqliteStore(retention=2)) as store:
        (rounds := Rounds(store)).play(20)
        rounds.play(3, absent=[POISONER])
        trial = store.read("default", [POISONER]).client(POISONER).probation_from
        cell = explained(store, POISONER).cells()[22]
    assert cell.text.startswith("Kept out by the policy since a round that is not on record.")
    assert cell.text.endswith(f"Its next trial is from round {trial}.")


def test_a_refusal_stored_without_its_rounds_is_told_from_the_last_verdict_on():
    with closing(SqliteStore()) as store:
        (rounds := Rounds(store)).play(absent=SITES[:1])
        rounds.play()
        store.record_screening("default", SITES[0], Screening(False, (BLURRED,), 2, 1))
        rounds.play()
        cells = explained(store, SITES[0]).cells()
    assert [cell.outcome for cell in cells.values()] == ["absent", "accepted", "screened_out"]
    assert "since a round that is not on record" in cells[3].text


def test_a_client_on_probation_is_told_what_becomes_of_its_updates():
    with closing(SqliteStore()) as store:
        (rounds := Rounds(store)).play(20)
        trial = store.read("default", [POISONER]).client(POISONER).probation_from
        rounds.play(trial - 21)
        standing = explained(store, POISONER).standing
    assert standing.startswith("It is on probation, where its updates are judged but not used.")
