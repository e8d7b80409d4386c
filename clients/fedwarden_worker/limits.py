"""A site's own limits, which outrank whatever the aggregator asks for."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from fedwarden.config.options import check_range
from fedwarden.errors import InputError
from fedwarden.wire.site_metrics import COUNT, SiteReport

MIN_ROWS = 10
_log = logging.getLogger("fedwarden.worker")


def too_few_rows(count: int, min_rows: int) -> InputError:
    return InputError(
        f"This site has too few rows to train on: {count}, where its min_rows is {min_rows}. "
        "An update from so few would tell too much of each, so none is sent, and the federation "
        "goes on without this site. Add rows and start it again, or lower min_rows."
    )


class SiteLimits:
    """What may leave a site, and what the rounds may change there.

    Args:
        rounds_may_set: The keys of a round's `config` that reach the site's functions, or None
            for all.
    """

    def __init__(self, min_rows: int, rounds_may_set: Collection[str] | None) -> None:
        check_range("min_rows", min_rows, 1, float("inf"), whole=True)
        if isinstance(rounds_may_set, str):
            raise InputError(f"rounds_may_set must be a list of names; got {rounds_may_set!r}.")
        self.min_rows, self._allowed = min_rows, rounds_may_set
        self._refused: set[str] = set()

    def too_few(self, count: int) -> bool:
        """What rests on no row tells of none."""
        return 0 < count < self.min_rows

    def released(self, report: SiteReport) -> SiteReport:
        """The part of an evaluation that may leave."""
        return SiteReport(0, {}, withheld=(COUNT,)) if self.too_few(report.num_examples) else report

    def allowed(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """A round's settings, without those that the site keeps to itself."""
        refused = set() if self._allowed is None else config.keys() - self._allowed
        if new := sorted(refused - self._refused):
            _log.warning("This site ignores %s of task_config: see its rounds_may_set.", new)
            self._refused.update(new)
        return {key: value for key, value in config.items() if key not in refused}
