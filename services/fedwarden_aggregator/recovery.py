"""Picking up the round that was open when the last process ended."""

from collections.abc import Callable

import structlog

from fedwarden.errors import FormatError
from fedwarden_aggregator.journal import Progress
from fedwarden_aggregator.rounds import OpenRound, Schedule
from fedwarden_aggregator.spool import DamagedUpdateError, Spool

_log = structlog.get_logger()


def redo_advice(finished: int) -> str:
    return f"To run the round again, stop the aggregator and run `fedwarden rollback {finished}`."


def resume_round(
    progress: Progress, spool: Spool, schedule: Schedule, clock: Callable[[], float]
) -> OpenRound | None:
    """The open round with its intact updates, and a full deadline: nobody could send meanwhile."""
    request_id = progress.request_id
    if request_id is None:
        spool.keep_only("", ())
        return None
    intact = []
    for client_id in progress.clients:
        if not (progress.sealed or spool.holds(request_id, client_id)):
            continue
        try:
            spool.read(request_id, client_id, verify=True)
        except DamagedUpdateError as error:
            if progress.sealed:
                # The review may be on record already, and only an operator may have it made twice.
                raise FormatError(f"{error} {redo_advice(progress.finished)}") from error
            _log.warning("update_asked_for_again", client=client_id, cause=str(error))
        else:
            intact.append(client_id)
    spool.keep_only(request_id, intact)
    resumed = OpenRound(schedule, progress.finished + 1, request_id, progress.clients, clock())
    for client_id in intact:
        resumed.receive(client_id)
    resumed.sealed = progress.sealed
    _log.info("round_resumed", round=resumed.number, updates=len(intact), sealed=resumed.sealed)
    return resumed
