"""What the splits of arrays and of tables share: their options, and the files that they write."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedwarden.errors import InputError

SITES = 6
SCHEMA = "schema.json"
CLEAN_SAMPLES = 300
MIN_CLEAN_PER_CLASS = 2
"""What a clean set must hold of each class. Importing `fedwarden.tasks` would load torch."""
TEST_SHARE = 0.15
TABLE_TEST_SHARE = 0.25
"""Each site is scored on its own held-out rows, so a table gives more of them."""


@dataclass(frozen=True)
class SplitOptions:
    sites: int = SITES
    clean_per_class: int | None = None
    test_share: float = TABLE_TEST_SHARE
    alpha: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.alpha < math.inf or math.isnan(self.test_share):
            raise InputError(
                "--alpha must be a number above 0, and --test-share one from 0 to 0.9."
            )


def existing_split_files(out: Path, sources: Sequence[Path], *, table: bool) -> list[Path]:
    """The files in `out` that a new split replaces. Its own sources are never among them."""
    names = ["clean.npz", "test.npz", "site-[0-9]*.npz"]
    if table:
        names = ["clean.csv", "test.csv", "site-*.csv", SCHEMA]
    earlier = [path for name in names for path in sorted(out.glob(name))]
    for source in sources:
        if any(path.resolve() == source.resolve() for path in earlier):
            raise InputError(
                f"Writing to {out} would replace {source} itself: choose another folder."
            )
    if table and earlier and out / SCHEMA not in earlier:
        raise InputError(f"{earlier[0]} exists, and no split wrote it: choose another folder.")
    return earlier
