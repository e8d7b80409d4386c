"""The workers that are not asking for work, in a few labelled lines."""

from fedwarden.wire.progress import Activity, SilentWorker, Status
from fedwarden.wording import some_of


def silent_lines(status: Status) -> dict[str, str]:
    """Work within its deadline has no line, since `Status.waiting_for` names those workers."""
    groups = {
        "Overdue": [_overdue(each) for each in status.silent if each.overdue],
        "Not connected": _having(Activity.ABSENT, status),
        "Revoked": _having(Activity.REVOKED, status),
    }
    return {label: some_of(items) for label, items in groups.items() if items}


def _overdue(worker: SilentWorker) -> str:
    return (
        f"{worker.client_id!r} began {worker.activity} for round {worker.round} and has been "
        f"silent for {worker.seconds:.0f} s"
    )


def _having(activity: Activity, status: Status) -> list[str]:
    return sorted(repr(each.client_id) for each in status.silent if each.activity is activity)
