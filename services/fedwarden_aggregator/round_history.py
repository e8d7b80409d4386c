"""The record of finished rounds: their figures, the best of them, and which checkpoints to keep."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fedwarden.cluster.update_file import UpdateInfo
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
        """Remove old checkpoints, except the best of them, which a rollback may need."""
        keep = self._settings.keep_checkpoints
        older = self.best(finished - keep)
        self._state.prune(finished, keep, older.summary.round if older and older.summary else 0)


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
