"""Records and verdicts survive their messages, and no field of either side is left out."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.recipe import Recipe
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.messages import CHANGE, ENTRY, LINEAGE, POSITION, SNAPSHOT
from fedwarden.stores.records import Action, Change, Entry, FederationRecord, Snapshot
from fedwarden.v1 import verdict_pb2
from fedwarden.verdicts import Evaluation, Reason, Refusal, Review, Screening, Standing, Verdict
from fedwarden.wire.progress import STATUS, Best, Phase, Status, Summary
from fedwarden.wire.site_metrics import SITE_METRICS, SiteMetrics, SiteReport
from fedwarden.wire.verdicts import EVALUATION, RECIPE, RULING, SCREENING, STANDING, VERDICT
from support import records

REVIEWED = records.review_entry(3, ("b", "a"))
SEEN = Position("run", 1, 2, 3, "request")
KNOWN = Lineage("run", 2, (7, 0), "request", ("old",), (SEEN,), (9,))
SCORE = Evaluation(0.5, 2.0, 3, {"auc": 0.75, "loss": 2.0})
SITES = SiteMetrics({"loss": 1.0}, {"a": SiteReport(5, {"loss": 1.0}, counted=False)})
SUMMARY = Summary(1, "request", 2, 1, SCORE, SITES, SiteMetrics({}))
CHANGED = replace(records.review_change(2), lineage=KNOWN, expected_step=1, restores=True)
PROGRESS = Status("f", Phase.REVIEWING, 1, 2, "a", "b", 3, 4, 5, 6, (SUMMARY,), Best("auc"))

_NUMBERS = st.floats(allow_nan=False)
_ROUNDS = st.integers(0, 2**64 - 1)


def _tuples(items):
    return st.lists(items, max_size=3).map(tuple)


_REASONS = _tuples(st.builds(Reason, st.text(), st.text()))
_REFUSALS = _tuples(st.builds(Refusal, _ROUNDS, st.none() | _ROUNDS, _REASONS))


def travelled(codec, value):
    message = codec.encode(value)
    return codec.decode(type(message).FromString(message.SerializeToString()))


@pytest.mark.parametrize(
    ("codec", "value"),
    [
        (VERDICT, REVIEWED.event.verdicts["a"]),
        (RULING, REVIEWED.event),
        (SCREENING, records.SCREENING),
        (EVALUATION, SCORE),
        (RECIPE, Recipe("wst", 32, 16)),
        (POSITION, SEEN),
        (LINEAGE, KNOWN),
        (SNAPSHOT, Snapshot(FederationRecord())),
        (SNAPSHOT, Snapshot(CHANGED.federation, CHANGED.clients, {}, REVIEWED, KNOWN)),
        (CHANGE, Change(0, FederationRecord(), entries=(Entry(1, 2.0, Action(*"abcd")),))),
        (CHANGE, CHANGED),
        (CHANGE, replace(CHANGED, lineage=Lineage())),
        (SITE_METRICS, SITES),
        (STATUS, PROGRESS),
        (STATUS, replace(PROGRESS, history=(), best=None)),
        (STATUS, replace(PROGRESS, best=Best("auc", "sites", Summary(0, "", 0, 0, None)))),
    ],
)
def test_a_value_has_its_messages_fields_and_comes_back_equal(codec, value):
    assert set(vars(value)) - {"correction"} == set(codec.encode(value).DESCRIPTOR.fields_by_name)
    assert vars(travelled(codec, value)) == vars(value)


@settings(derandomize=True, max_examples=50)
@given(
    st.builds(
        Verdict,
        *(st.text(), st.booleans(), _REASONS, *[_NUMBERS] * 4, st.sampled_from(Standing), _NUMBERS),
        st.dictionaries(st.text(), _tuples(_NUMBERS), max_size=3),
        _NUMBERS,
    ),
    st.builds(Screening, st.booleans(), _REASONS, _NUMBERS, _NUMBERS, _tuples(_NUMBERS), _REFUSALS),
)
def test_any_verdict_and_screening_comes_back_equal(verdict, screening):
    assert travelled(VERDICT, verdict) == verdict
    assert vars(travelled(SCREENING, screening)) == vars(screening)


def test_a_refusal_that_ended_in_round_0_is_not_one_that_stands():
    refusals = (Refusal(0, 0, ()), Refusal(1, None, ()))
    assert travelled(SCREENING, replace(records.SCREENING, refusals=refusals)).refusals == refusals


def test_verdicts_keep_their_order_and_sites_are_sorted():
    assert list(travelled(RULING, REVIEWED.event).verdicts) == ["b", "a"]
    figures = dict.fromkeys("qwertyuiop", 1.0)
    sent = SiteMetrics(figures, dict.fromkeys(figures, SiteReport(1, figures)))
    found = travelled(SITE_METRICS, sent)
    for names in (found.overall, found.sites, found.sites["q"].metrics):
        assert list(names) == sorted(figures)


def test_a_review_is_recorded_as_its_ruling():
    review = Review(**vars(REVIEWED.event), weights={"w": 1})
    assert travelled(ENTRY, replace(REVIEWED, event=review)) == REVIEWED


@pytest.mark.parametrize("number", [verdict_pb2.STANDING_UNSPECIFIED, 99])
def test_a_number_that_is_no_standing_is_refused(number):
    with pytest.raises(ValueError, match=f"{number} is not a valid Standing"):
        STANDING.decode(number)
