"""The status of an aggregator that is not running, from its journal."""

from contextlib import closing

from fedwarden.wire.progress import Phase, Status
from fedwarden_aggregator.checkpoint_store import MODELS
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.privacy_budgets import exhausted, out_of_budget, privacy_reports
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import TRAINED_MODEL


def stored_status(settings: AggregatorSettings, site_rounds: int, why: str) -> Status | None:
    """None if the state folder has no journal. `why` is what an unfinished run is said to wait for.

    It takes no lock, and writes nothing.
    """
    path = settings.state_dir / "journal.sqlite"
    if not path.is_file():
        return None
    with closing(Journal(path, settings.federation, copy=True)) as journal:
        progress, selector = journal.progress(), settings.best_round_selector()
        finished = progress.finished
        kept = sorted(n for kind, n in journal.files() if kind == MODELS and n <= finished)
        best = selector.choose(journal.summaries_of(kept)) if selector else None
        early = bool(selector and best and selector.should_stop(best, finished))
        members = journal.members()
        spent = out_of_budget(settings.round_rules(), len(members), exhausted(members))
        spent = "" if early or finished >= settings.rounds else spent
        ended = early or spent or finished >= settings.rounds
        phase = Phase.REVIEWING if progress.sealed else Phase.WAITING
        if (settings.state_dir / TRAINED_MODEL).exists() and ended:
            phase = Phase.FINISHED
        return Status(
            federation=settings.federation,
            phase=phase,
            finished_rounds=finished,
            total_rounds=max(settings.rounds, finished),
            waiting_for=spent if phase is Phase.FINISHED else why,
            problem="",
            members=len(members),
            connected=0,
            selected=0,
            received=0,
            history=tuple(journal.summaries(0, site_rounds)),
            best=best,
            checkpoints=tuple(kept),
            privacy=privacy_reports(members),
        )
