"""The limits on calls, which keep one caller from starving the others."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from fedwarden.errors import UnavailableError
from fedwarden_serving.settings import Limits


class CallLimiter:
    """Counts the calls of one server. It belongs to one event loop, so it needs no lock."""

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = limits, clock
        self._total = 0
        self._open: Counter[Hashable] = Counter()
        self._second = 0
        self._started: Counter[Hashable] = Counter()

    @contextmanager
    def admit(self, caller: Hashable) -> Iterator[None]:
        """Hold a slot for one call. A refusal is an `UnavailableError`, so callers try again."""
        if (second := int(self._clock())) != self._second:
            self._second, self._started = second, Counter()
        for limit, used in (
            ("max_calls_per_second", self._started[caller]),
            ("max_calls_per_caller", self._open[caller]),
            ("max_concurrent_calls", self._total),
        ):
            if used >= getattr(self._limits, limit):
                raise UnavailableError(f"Too many calls: the limit {limit} = {used} is reached.")
        self._started[caller] += 1
        self._open[caller] += 1
        self._total += 1
        try:
            yield
        finally:
            self._total -= 1
            self._open[caller] -= 1
            if not self._open[caller]:
                del self._open[caller]
