"""The bins of a reliability diagram, which shows how well a classifier is calibrated."""

import numpy as np

from fedwarden.tensors import Array
from fedwarden.wire.site_metrics import CalibrationBin

_BINS = 10
_FEWEST_ROWS = 10


def calibration_bins(logits: Array, labels: Array, min_rows: int) -> tuple[CalibrationBin, ...]:
    """About ten bins of about equal size, each of `min_rows` or more. None if the rows are fewer.

    With two classes the probability is that of class 1, and with more that of the predicted class.
    """
    size = max(min_rows, _FEWEST_ROWS, len(labels) // _BINS)
    if len(labels) < size or not np.isfinite(logits.max(axis=1)).all():
        return ()
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities, guesses = odds / odds.sum(axis=1, keepdims=True), logits.argmax(axis=1)
    if logits.shape[1] == 2:
        predicted, happened, below = probabilities[:, 1], labels == 1, int((guesses == 0).sum())
    else:
        predicted, happened, below = probabilities.max(axis=1), labels == guesses, 0
    # Ties are shuffled, since a file may be sorted by its label.
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), predicted))
    return tuple(
        CalibrationBin(len(rows), float(predicted[rows].mean()), float(happened[rows].mean()))
        for rows in np.split(order, _cuts(below, len(labels) - below, size))
    )


def _cuts(below: int, above: int, size: int) -> list[int]:
    """Where bins meet, given how many rows lie on each side of the decision threshold.

    Sensitivity and specificity give the counts on each side. A cut a few rows from the threshold
    would give the labels of those few by subtraction, so cuts lie on it or a whole bin away.
    """

    def within(rows: int) -> list[int]:
        return [rows * at // (rows // size) for at in range(1, rows // size)]

    threshold = [below] if min(below, above) >= size else []
    return [*within(below), *threshold, *(below + cut for cut in within(above))]
