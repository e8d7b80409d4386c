"""What a restart does first: resume the open round, and check that the folder is current."""

from collections.abc import Callable

import structlog

from fedwarden.tensors import Arrays
from fedwarden.updates import Update, conform
from fedwarden.wire.request_ids import REQUEST_ID
from fedwarden_aggregator.checkpoint_store import RecoveryError
from fedwarden_aggregator.journal import Journal, Progress
from fedwarden_aggregator.migrations import migrate_updates
from fedwarden_aggregator.rounds import OpenRound, RoundRules
from fedwarden_serving.update_store import DamagedUpdateError, UpdateStore

_log = structlog.get_logger()


def redo_advice(finished: int) -> str:
    return (
        "If that cannot be fixed, repeat the round: stop the aggregator and run "
        f"`fedwarden rollback {finished}`."
    )


def resume_round(
    progress: Progress,
    store: UpdateStore,
    upload_form: Arrays,
    rules: RoundRules,
    clock: Callable[[], float],
) -> OpenRound | None:
    """The open round with its intact updates, and a full deadline: nobody could send meanwhile."""
    request_id = progress.request_id
    if request_id is None:
        store.keep_only()
        return None
    senders = store.senders(request_id, progress.clients)
    migrate_updates(store, request_id, senders)
    intact = []
    for client_id in progress.clients if progress.sealed else senders:
        try:
            _require_form(store.read(request_id, client_id).update, upload_form)
        except DamagedUpdateError as error:
            if progress.sealed:
                # The review may be on record already, and only an operator may have it made twice.
                raise RecoveryError(f"{error} {redo_advice(progress.finished)}") from error
            _log.warning("update_asked_for_again", client=client_id, cause=str(error))
        else:
            intact.append(client_id)
    store.keep_only(request_id, intact)
    resumed = OpenRound(rules, progress.finished + 1, request_id, progress.clients, clock())
    for client_id in intact:
        resumed.receive(client_id)
    resumed.sealed = progress.sealed
    _log.info("round_resumed", round=resumed.number, updates=len(intact), sealed=resumed.sealed)
    return resumed


def _require_form(update: Update, upload_form: Arrays) -> None:
    """Otherwise a change of the operator's would count against the site."""
    if not update.fault and conform(update, upload_form).fault:
        raise DamagedUpdateError(
            f"The update of {update.client_id!r} was sent before secure_aggregation was changed."
        )


def require_own_review(journal: Journal, last_review: str) -> None:
    """Raise if the reputation store's last review came from another copy of the state folder.

    A folder that was deleted or restored as a whole is consistent in itself. But each review's
    request id names its run and round, and the reputation store keeps the last one.
    """
    progress, found = journal.progress(), REQUEST_ID.fullmatch(last_review)
    unused = not progress.finished and progress.request_id is None
    if journal.ignores_review(last_review) or not found or journal.has_reviewed(last_review):
        return
    number, planned, own = int(found["round"]), int(found["planned"]), found["run"] == progress.run
    if unused and number >= planned and not own:  # A new run, after one that was completed.
        journal.ignore_review(last_review)
        return
    whose = "this run, which this folder lacks" if own else "another run"
    raise RecoveryError(
        f"The state folder has finished {progress.finished} rounds, but the last review in the "
        f"store is round {number} of {whose}. Stop the aggregator. Then restore the newest copy of "
        f"its state_dir, or go on from here with `fedwarden rollback {progress.finished}`."
    )
