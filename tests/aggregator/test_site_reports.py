"""What one site's claims can and cannot do to the overall figure and to the best round."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.verdicts import Evaluation
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import SiteReport
from fedwarden_aggregator.best_round import BestRoundSelector
from fedwarden_aggregator.site_evaluation import aggregate_reports

seeded = settings(derandomize=True, deadline=None, max_examples=200)
lies = st.none() | st.builds(
    SiteReport,
    st.integers(0, 2**63 - 1),
    st.dictionaries(st.sampled_from(["auc", "x"]), st.floats()),
)


def figures(values, lie=None, fewest=3):
    claims = {str(site): SiteReport(10, {"auc": value}) for site, value in enumerate(values)}
    claims |= {"liar": lie} if lie else {}
    return aggregate_reports(claims, claims, fewest)


@seeded
@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=8), lies)
def test_one_liar_keeps_the_figure_among_the_honest_ones(values, lie):
    overall = figures(values, lie).overall
    assert list(overall) == ["auc"]
    assert min(values) <= overall["auc"] <= max(values)


@seeded
@given(st.data(), st.permutations(range(6)), st.integers(3, 6), st.booleans())
def test_one_liar_cannot_pick_the_best_round(data, quality, sites, lower):
    """The sites differ far more than the rounds, so the liar does move the median."""
    rounds = []
    for number, level in enumerate(quality, 1):
        values = [site / 10 + level / 1000 for site in range(sites)]
        rounds.append(Summary(number, "", 0, 0, None, None, figures(values, data.draw(lies))))
    best = BestRoundSelector("auc", lower).choose(rounds)
    assert (best.source, best.summary.round) == ("sites", quality.index(0 if lower else 5) + 1)


def test_too_few_sites_and_untrusted_ones_give_no_figure():
    assert figures([0.5, 0.7]).overall == {}
    assert figures([0.5, 0.7], fewest=2).overall == {"auc": 0.6}
    assert figures([0.5, 0.7, math.nan]).overall == {"auc": 0.6}
    assert figures([0.5, math.inf, math.nan]).overall == {}
    claims = {
        name: SiteReport(count, {"auc": count}) for name, count in zip("abc", range(3), strict=True)
    }
    combined = aggregate_reports(claims, "ab", 1)
    assert combined.overall == {"auc": 1}
    assert [claim.counted for claim in combined.sites.values()] == [False, True, False]


def test_the_detector_decides_if_it_has_the_metric_and_a_tie_keeps_the_earlier_round():
    rounds = [
        Summary(n, "", 0, 0, Evaluation(0, 0, 9, {"auc": auc}), None, figures([n / 10] * 3))
        for n, auc in enumerate([math.nan, 0.8, 0.8, 0.7], 1)
    ]
    assert BestRoundSelector("auc", False).choose(rounds).summary.round == 2
    assert BestRoundSelector("auc", False, "sites").choose(rounds).summary.round == 4
    assert BestRoundSelector("dice", False).choose(rounds).summary is None
