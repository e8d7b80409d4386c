"""Choosing the fastest way to run a round's passes in this process."""

from functools import cache

from fedwarden.numerics.executors import Threads
from fedwarden.tensors import Arrays

_WORTH_COMPILING = 1 << 25
"""Values in a round. Loading Numba takes a second, which smaller rounds would never win back."""


def fastest(base: Arrays, updates: int) -> Threads:
    """For that many updates of this model. The same round always gets the same."""
    large = updates * sum(array.size for array in base.values()) >= _WORTH_COMPILING
    return _compiled_if_installed()() if large else Threads()


@cache
def _compiled_if_installed() -> type[Threads]:
    try:
        from fedwarden.numerics.compiled import Compiled
    except ImportError:  # Numba also refuses a NumPy that is newer than itself.
        return Threads
    return Compiled
