"""The screen's embeddings, as points in a plane."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedwarden.verdicts import Screening


def project(screenings: Mapping[str, Screening]) -> dict[str, tuple[float, float]]:
    """Each embedding of the commonest length, on the first two principal components."""
    sizes = Counter(len(each.embedding) for each in screenings.values() if each.embedding)
    size = max(sizes, key=sizes.__getitem__, default=None)
    names = [name for name, each in screenings.items() if len(each.embedding) == size]
    if not names:
        return {}
    values = np.nan_to_num(np.array([screenings[name].embedding for name in names], float))
    # A column of whole numbers counts images, and says nothing of how they look.
    values = values[:, (values != np.rint(values)).any(axis=0)]
    values -= values.mean(axis=0)
    left, lengths, _ = np.linalg.svd(values, full_matrices=False)
    points = np.pad(left * lengths, ((0, 0), (0, 2)))[:, :2]
    # A component's sign is arbitrary; fixing it keeps the live plot from flipping.
    points *= np.where((points**3).sum(axis=0) < 0, -1, 1)
    return {name: (x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)}
