"""Repeatable guards with the hardened policy, and rounds whose verdicts can be worked out."""

import numpy as np

from fedwarden import LocalGuard, Update
from fedwarden.policies import Hardened


def hardened(*task, loss="cross-entropy", **options):
    policy = Hardened(**{"key": "test"} | options)
    return LocalGuard(*task, loss=loss, policy=policy) if task else LocalGuard(policy=policy)


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


def axes(*lengths, counts=None):
    """Updates at right angles to each other, from a model of zeros."""
    rows = np.diag(np.array(lengths, float))
    counts = counts or [10] * len(rows)
    updates = [Update(f"c{k}", {"w": row}, counts[k]) for k, row in enumerate(rows)]
    return {"w": np.zeros(len(rows))}, updates


def flipped(name):
    return lambda steps: -steps[name]


def rejected(reviews):
    return {name for one in reviews for name, each in one.verdicts.items() if not each.accepted}
