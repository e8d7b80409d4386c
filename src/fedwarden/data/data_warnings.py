"""Warning the user of what a data reader left out or changed."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from fedwarden.errors import DataWarning

_SHOWN = 3


def warn_about(source: Path, what: str, cases: Sequence[object]) -> None:
    """Warn once for all `cases`, if there are any, and name the first few."""
    if cases:
        shown = ", ".join(repr(str(case)) for case in cases[:_SHOWN])
        more = f" and {len(cases) - _SHOWN:,} more" * (len(cases) > _SHOWN)
        warnings.warn(f"{source}: {what}: {shown}{more}.", DataWarning, stacklevel=2)
