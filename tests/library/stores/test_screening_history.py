"""The rounds for which the screen refused a client."""

from dataclasses import replace

import numpy as np
import pytest

from fedwarden.stores.screening_history import MAX_REFUSALS, refusals_of, with_history
from fedwarden.verdicts import Refusal
from support.records import SCREENING

PASSED = replace(SCREENING, accepted=True, reasons=())


@pytest.mark.parametrize("seed", range(20))
def test_they_are_the_rounds_that_followed_a_refusal(seed):
    rng, stored, refused = np.random.default_rng(seed), None, []
    for rounds in range(30):
        for _ in range(rng.integers(3)):
            stored = with_history(stored, SCREENING if rng.random() < 0.5 else PASSED, rounds)
        refused += [rounds + 1] * (stored is not None and not stored.accepted)
    spans = [range(one.first_round, (one.last_round or 30) + 1) for one in refusals_of(stored)]
    assert [number for span in spans for number in span] == refused
    assert all(span and span.start - 1 not in refused for span in spans)


def test_a_refusal_that_was_stored_without_its_rounds_has_no_known_start():
    assert refusals_of(SCREENING) == (Refusal(0, None, SCREENING.reasons),)
    assert with_history(SCREENING, PASSED, 4).refusals == (Refusal(0, 4, SCREENING.reasons),)


def test_only_the_latest_are_kept():
    stored = None
    for rounds in range(200):
        stored = with_history(stored, PASSED if rounds % 2 else SCREENING, rounds)
    assert (len(stored.refusals), stored.refusals[-1].last_round) == (MAX_REFUSALS, 199)
