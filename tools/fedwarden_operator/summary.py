"""A federation in a few labelled lines, for `fedwarden status` and the top of the page."""

from collections import Counter
from collections.abc import Sequence

from fedwarden.verdicts import Mode, Standing
from fedwarden.wire.progress import Phase, Status
from fedwarden_operator.backdoors import FOUND
from fedwarden_operator.formatting import count, utc_time
from fedwarden_operator.metrics import best_text, listed
from fedwarden_operator.overview import Overview
from fedwarden_operator.repairs import tally_of


def standings(overview: Overview) -> dict[Standing, int]:
    found = Counter(map(overview.snapshot.standing, overview.client_ids))
    return {standing: found[standing] for standing in Standing}


def summary(overview: Overview, classes: Sequence[str] = ()) -> dict[str, str]:
    lines = _progress(overview.progress, classes) if overview.progress else {}
    if latest := overview.latest:
        time, ruling = latest
        name = overview.numbering.name(ruling.round)
        accepted = sum(verdict.accepted for verdict in ruling.verdicts.values())
        updates = count(len(ruling.verdicts), "update")
        outcome = f"{accepted} of {updates} accepted"
        if not ruling.enforced:
            outcome = f"{len(ruling.merged)} of {updates} merged, {accepted} would be accepted"
        lines["Last review"] = f"Round {name}: {outcome}, at {utc_time(time)}"
        evidence = "with" if ruling.mode is Mode.CLEAN_SET else "without"
        effect = "observe-only" if overview.observe_only else "enforced"
        if overview.observe_only == ruling.enforced:
            effect += " from the next review"
        lines["Policy"] = f"{ruling.policy}, {evidence} a clean set; {effect}"
    order, snapshot = list(Standing).index, overview.snapshot
    names = sorted(overview.client_ids, key=lambda name: order(snapshot.standing(name)))
    if counted := Counter(standing_label(overview, name) for name in names):
        lines["Clients"] = ", ".join(f"{number} {label}" for label, number in counted.items())
    return lines


def standing_label(overview: Overview, client_id: str) -> str:
    if overview.snapshot.client(client_id).revoked:
        return "revoked"
    standing = overview.snapshot.standing(client_id)
    label = "on probation" if standing is Standing.PROBATION else standing
    unenforced = standing in (Standing.PROBATION, Standing.EXCLUDED) and overview.observe_only
    return "would be " * unenforced + label


def banner(overview: Overview) -> str:
    """What a reader must know before any verdict."""
    return overview.observe_only * (
        "Observe-only: every well-formed update is merged in full, whatever its verdict. Only "
        "bans and the rejection of malformed updates are enforced."
    )


def repairs(overview: Overview, classes: Sequence[str]) -> str:
    """What the last review repaired, if anything."""
    latest = overview.latest
    return tally_of(latest[1]).text(latest[1].enforced, classes) if latest else ""


def warnings(overview: Overview) -> list[str]:
    """What the last review says of its round as a whole. A backdoor is told of apart."""
    latest = overview.latest
    return [one.message for one in latest[1].warnings if one.code != FOUND] if latest else []


def _progress(status: Status, classes: Sequence[str]) -> dict[str, str]:
    finished, total = status.finished_rounds, status.total_rounds
    if status.phase is Phase.FINISHED:
        cause = status.waiting_for or "the model had stopped improving"
        early = f" of {total}: {cause}" if finished < total else ""
        progress = f"Finished, after {count(finished, 'round')}{early}"
    elif status.phase is Phase.COLLECTING and not status.selected:
        progress = f"Round {finished} of {total}: scoring. {status.waiting_for}"
    else:
        progress = f"Round {finished + 1} of {total}: {status.phase}. {status.waiting_for}"
    workers = f"{status.members} joined, {status.connected} connected"
    return {"Progress": progress.strip(), "Workers": workers, **_scores(status, classes)}


def _scores(status: Status, classes: Sequence[str]) -> dict[str, str]:
    lines = {}
    if status.history and (evaluation := status.history[-1].evaluation):
        others = dict(evaluation.metrics)
        samples = count(evaluation.num_examples, "test sample")
        basis = f"on {samples}, after round {status.history[-1].round}"
        if others.pop("accuracy", None) is not None:
            lines["Accuracy"], basis = f"{evaluation.accuracy:.1%} {basis}", ""
        if others:
            lines["Test set"] = f"{listed(others, classes)} {basis}".strip()
    number, figures = status.latest_site_metrics().get("held_out", (0, None))
    if figures and figures.overall:
        lines["Sites' median"] = f"{listed(figures.overall, classes)}, after round {number}"
    if status.best and status.best.summary:
        lines["Best model"] = best_text(status.best, status.history, classes)
    return lines
