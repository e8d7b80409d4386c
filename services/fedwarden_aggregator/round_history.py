"""The record of finished rounds: their figures, the best of them, and which checkpoints to keep."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise

from fedwarden.cluster.update_file import UpdateInfo
from fedwarden.rollback_points import is_suspect
from fedwarden.verdicts import Ruling
from fedwarden.wire.progress import Best, Summary
from fedwarden.wire.site_metrics import SiteReport
from fedwarden_aggregator.best_round import BestRoundSelector
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.merging import verdicts_for_workers
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.site_evaluation import aggregate_reports
from fedwarden_aggregator.state import StateFolder


class RoundHistory:
    """The best round is worked out from the journal, so no crash or rollback leaves it stale."""

    def __init__(self, settings: AggregatorSettings, state: StateFolder) -> None:
        self._settings, self._state = settings, state
        self._journal, self._selector = state.journal, settings.best_round_selector()

    def record(
        self, summary: Summary, ruling: Ruling, updates: Iterable[UpdateInfo], *, evaluating: bool
    ) -> None:
        """Finish the open round. With `evaluating`, the sites' evaluation of it is then due."""
        reports = {
            each.client_id: SiteReport(each.num_examples, each.metrics)
            for each in updates
            if each.metrics
        }
        training = aggregate_reports(reports, ruling.merged, self._settings.min_reports())
        suspect = [name for name, verdict in ruling.verdicts.items() if is_suspect(verdict)]
        excluded = [name for name, each in ruling.verdicts.items() if not each.standing.eligible]
        self._journal.add_rollback_points(summary.round - 1, ruling.merged, suspect, excluded)
        self._journal.finish_round(
            replace(summary, training=training),
            verdicts_for_workers(ruling),
            self._settings.keep_rounds,
            spare=self._state.checkpoints.recorded_rounds() if self._selector else (),
            evaluating=evaluating,
        )

    def end_evaluation(self, trusted: set[str]) -> Summary:
        """End the sites' evaluation of the last round."""
        minimum = self._settings.min_reports()
        return self._journal.end_evaluation(
            lambda reports: aggregate_reports(reports, trusted, minimum)
        )

    def best(self, finished: int) -> Best | None:
        """The best of the rounds up to `finished` that have a checkpoint."""
        if self._selector is None:
            return None
        kept = [each for each in self._state.checkpoints.recorded_rounds() if each <= finished]
        return self._selector.choose(self._journal.summaries_of(kept))

    def should_stop(self, best: Best | None, finished: int) -> bool:
        """Whether to stop early."""
        return bool(self._selector and best and self._selector.should_stop(best, finished))

    def prune(self, finished: int) -> None:
        """Remove old checkpoints, except the initial one, the best, and the rollback points."""
        count = self._settings.keep_checkpoints
        last_old = finished - count
        old = {each for each in self._state.checkpoints.recorded_rounds() if 0 < each <= last_old}
        points = thinned(old & self._journal.rollback_points(), 2 * count)
        keep = {0, *points, *range(max(0, last_old) + 1, finished + 1)}
        if (best := self.best(last_old)) and best.summary:
            keep.add(best.summary.round)
        self._state.prune(keep)


def thinned(rounds: Iterable[int], most: int) -> list[int]:
    """At most `most` of the rounds. The one that follows its predecessor most closely goes first.

    A rollback to that predecessor, or to round 0, undoes the same updates and the fewest others.
    """
    kept = sorted(rounds)
    while len(kept) > most:
        kept.remove(min(pairwise([0, *kept]), key=lambda pair: pair[1] - pair[0])[1])
    return kept


def better_pruned_round(
    selector: BestRoundSelector, journal: Journal, best: Summary, kept: Collection[int]
) -> int | None:
    """A round that beats `best` and has no checkpoint, as after a change of `best_metric`.

    The overall figures name one rival, so the sites' own are read for that round alone.
    """
    rival = selector.choose([each for each in journal.summaries() if each.round not in kept])
    if rival.summary is None:
        return None
    winner = selector.choose(journal.summaries_of(sorted([rival.summary.round, best.round])))
    return rival.summary.round if winner.summary != best else None
