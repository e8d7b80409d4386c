"""Phrases that messages share."""

from collections.abc import Iterable


def some_of(items: Iterable[str], most: int = 10) -> str:
    """Such as "a, b and 3 more"."""
    every = list(items)
    return ", ".join(every[:most]) + f" and {len(every) - most} more" * (len(every) > most)
