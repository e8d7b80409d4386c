"""Telling from the store's last review whether this state folder is the one that asked for it.

A folder that was deleted or put back as a whole agrees with itself. But each review's request id
names its run and round, and the store keeps that id.
"""

from fedwarden.errors import FormatError
from fedwarden.wire.request_ids import REQUEST_ID
from fedwarden_aggregator.journal import Journal


def require_own_review(journal: Journal, last_review: str) -> None:
    """Raise if an aggregator made that review, and this folder neither did nor may pass it over."""
    progress, found = journal.progress(), REQUEST_ID.fullmatch(last_review)
    unused = not progress.finished and progress.request_id is None
    if journal.excuses(last_review) or not found or journal.has_reviewed(last_review):
        return
    number, planned, own = int(found["round"]), int(found["planned"]), found["run"] == progress.run
    if unused and number >= planned and not own:  # A new run, after one that was completed.
        journal.excuse(last_review)
        return
    whose = "this run, which this folder lacks" if own else "another run"
    raise FormatError(
        f"The state folder has finished {progress.finished} rounds, but the last review in the "
        f"store is round {number} of {whose}. Stop the aggregator. Then restore the newest copy of "
        f"its state_dir, or go on from here with `fedwarden rollback {progress.finished}`."
    )
