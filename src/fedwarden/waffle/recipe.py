"""How to compute an embedding. The detector hands this to clients: it is data, never code."""

from dataclasses import dataclass

RECIPE_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """Everything that a client needs to embed its images as the screen expects."""

    method: str
    """"pooled", "wst" or "ft"."""
    height: int
    width: int
    scales: int = 3
    """J, the number of scales of the scattering transform."""
    angles: int = 6
    """L, its number of orientations."""
    min_images: int = 20
    """With fewer images than this, the statistic would describe single ones."""
    max_images: int = 1000
    """A larger data set is represented by a sample of this many."""
    version: int = RECIPE_VERSION
