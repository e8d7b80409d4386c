"""95% confidence intervals that follow from a figure and its counts alone."""

from math import sqrt

from fedwarden.wire.site_metrics import Estimate

_Z = 1.959964


def wilson(share: float, cases: float) -> Estimate:
    """Wilson's score interval for a proportion."""
    pull = _Z**2 / cases
    centre = (share + pull / 2) / (1 + pull)
    half = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(share, max(0.0, centre - half), min(1.0, centre + half))


def auc_interval(auc: float, negatives: int, positives: int) -> Estimate:
    """Wilson's interval for as many cases as give Hanley and McNeil's variance of the AUC.

    That variance is A(1 − A) · [1 + (P − 1)(1 − A)/(2 − A) + (N − 1)A/(1 + A)] / (PN). With P
    and N in the bracket replaced by their mean, the interval keeps a width at an AUC of 1.
    """
    others = (negatives + positives) / 2 - 1
    inflation = 1 + others * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    return wilson(auc, negatives * positives / inflation)
