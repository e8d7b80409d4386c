"""The usual figures of each kind of task. One that the samples do not define is left out.

Each function takes its targets in one form, which the objectives bring them into.
"""

from collections.abc import Iterable

import numpy as np

from fedwarden.tensors import Array

IGNORED = -100
"""The target of a token, pixel or label that does not count, as in torch and transformers."""

_PAIRS_AT_ONCE = 1 << 22


def of_classes(logits: Array, labels: Array) -> dict[str, float]:
    """With two classes, class 1 is the positive one. With more, each is set against the rest."""
    guesses, classes = logits.argmax(axis=1), logits.shape[1]
    found = {"accuracy": (guesses == labels).mean()}
    if not np.isfinite(logits.max(axis=1)).all():  # A logit of −∞ only rules its class out.
        return found
    both, guessed, true = (
        np.bincount(each, minlength=classes)
        for each in (labels[guesses == labels], guesses, labels)
    )
    present, odds = np.flatnonzero(true), _log_odds(logits)
    if classes == 2:
        found |= {("specificity", "sensitivity")[c]: both[c] / true[c] for c in present}
    auc = _mean_auc((odds[:, c], labels == c) for c in present)
    return found | _mean_f1("macro_f1", both, guessed, true) | auc


def of_labels(logits: Array, targets: Array) -> dict[str, float]:
    """N x L independent labels, each of which counts alike."""
    counted, truth = targets != IGNORED, targets > 0.5
    if logits.shape[1] == 1:
        return of_classes(np.pad(logits[counted][:, None], ((0, 0), (1, 0))), truth[counted] * 1)
    guesses = (logits > 0) & counted
    found = {"accuracy": (guesses == truth)[counted].mean()}
    if np.isnan(logits).any():
        return found
    f1 = 2 * (guesses & truth).sum(axis=0) / np.maximum(guesses.sum(axis=0) + truth.sum(axis=0), 1)
    auc = _mean_auc((logits[rows, at], truth[rows, at]) for at, rows in enumerate(counted.T))
    return found | {"macro_f1": f1[counted.any(axis=0)].mean()} | auc


def of_values(predicted: Array, true: Array) -> dict[str, float]:
    """N x K values. R² is the mean over those of the K whose target varies."""
    if not np.isfinite(predicted).all():
        return {}
    errors = predicted - true
    found = {"mae": np.abs(errors).mean(), "rmse": np.square(errors).mean() ** 0.5}
    if (varies := np.ptp(true, axis=0) > 0).any():
        found["r2"] = 1 - (np.square(errors).mean(axis=0)[varies] / true.var(axis=0)[varies]).mean()
    return found


def of_masks(overlaps: Array, size: int) -> dict[str, float]:
    """From N x 3 x C counts of pixels: both predicted and true, predicted, and true."""
    both, guessed, true = overlaps.sum(axis=0)
    accuracy = 1 - (guessed + true - 2 * both).sum() / size
    return {"accuracy": accuracy, **_mean_f1("dice", both, guessed, true)}


def of_class_maps(overlaps: Array) -> dict[str, float]:
    """The same for exclusive classes, of which the first is the background."""
    totals = overlaps.sum(axis=0)
    return {"accuracy": totals[0].sum() / totals[2].sum(), **_mean_f1("dice", *totals[:, 1:])}


def of_risks(risks: Array, times: Array, events: Array) -> dict[str, float]:
    """Harrell's concordance: how often, of two patients, the first to fail has the higher risk."""
    failed, pairs, right = np.flatnonzero(events), 0, 0.0
    for rows in np.array_split(failed, 1 + len(failed) * len(times) // _PAIRS_AT_ONCE):
        time, risk = times[rows, None], risks[rows, None]
        outlived = (times > time) | ((times == time) & (events == 0))
        pairs += outlived.sum()
        right += (outlived & (risk > risks)).sum() + (outlived & (risk == risks)).sum() / 2
    return {"concordance": right / pairs} if pairs and np.isfinite(risks).all() else {}


def _log_odds(logits: Array) -> Array:
    """log p / (1 − p) of each class. It ranks samples as p does, and never rounds to a tie at 1."""
    logits = logits - logits.max(axis=1, keepdims=True)
    padded = np.pad(logits, ((0, 0), (1, 1)), constant_values=-np.inf)
    before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
    after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, -3::-1]
    return np.asarray(logits - np.logaddexp(before, after))


def _mean_auc(problems: Iterable[tuple[Array, Array]]) -> dict[str, float]:
    """How often a positive outscores a negative, a tie counting half, for each (scores, truth)."""
    areas = []
    for scores, truth in problems:
        positives, negatives = scores[truth], np.sort(scores[~truth])
        if pairs := len(positives) * len(negatives):
            below = np.searchsorted(negatives, positives, "left")
            up_to = np.searchsorted(negatives, positives, "right")
            areas.append((below + up_to).sum() / (2 * pairs))
    return {"auc": float(np.mean(areas))} if areas else {}


def _mean_f1(name: str, both: Array, guessed: Array, true: Array) -> dict[str, float]:
    """F1, which of pixels is called Dice, over the classes that are present or predicted."""
    seen = guessed + true > 0
    return {name: (2 * both[seen] / (guessed + true)[seen]).mean()} if seen.any() else {}
