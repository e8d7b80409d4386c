"""`fedwarden clients`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from fedwarden.stores.numbering import Numbering
from fedwarden.stores.records import Entry, Snapshot
from fedwarden.verdicts import Reason, Ruling, Screening, Standing
from fedwarden_cli.federation_reader import open_reader
from fedwarden_cli.operator_common import NEEDS_ATTENTION, StoreOptions, client_json
from fedwarden_cli.operator_errors import nothing_recorded
from fedwarden_cli.options import App
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_operator.client_history import reputation_note
from fedwarden_operator.outcomes import codes_of, downweighted
from fedwarden_operator.overview import RECENT_ENTRIES, history

app = App()

_HEADER = (
    *("Client", "Standing", "Reputation", "Accepted", "Downweighted", "Rejected"),
    *("Screen", "Last rejection"),
)


@dataclass
class VerdictCounts:
    """A client's verdicts in the retained history."""

    accepted: int = 0
    repaired: int = 0
    clipped: int = 0
    downweighted: int = 0
    """All three are among the accepted ones."""
    downweighted_now: bool = False
    """Whether its latest update was."""
    rejected: int = 0
    last_rejected_round: int | None = None
    last_rejected_for: tuple[Reason, ...] = ()


@app.command()
def clients(
    standing: Annotated[
        list[Standing] | None, typer.Option(help="List only clients of this standing. Repeatable.")
    ] = None,
    exit_code: Annotated[
        bool,
        typer.Option("--exit-code", help="Exit with 3 if a listed client is excluded or banned."),
    ] = False,
    last: Annotated[
        int, typer.Option(min=1, help="Count verdicts in this many of the latest history entries.")
    ] = RECENT_ENTRIES,
    as_json: AsJson = False,
    *,
    source: StoreOptions,
) -> None:
    """List a federation's clients with their standing and reputation, the least trusted first."""
    with open_reader(source) as reader:
        name, overview = reader.federation, reader.read(rounds=1, brief=True)
        snapshot, numbering = overview.snapshot, Numbering(restart=overview.restart)
        end = snapshot.federation.revision
        counts = _count_verdicts(history(reader.store, name, max(0, end - last), end), numbering)
    everyone = {*overview.client_ids, *counts}
    if source.federation and not everyone:
        raise nothing_recorded(source.federation)
    listed = sorted(
        (each for each in everyone if snapshot.standing(each) in (standing or list(Standing))),
        key=lambda each: (
            snapshot.standing(each).eligible,
            not counts[each].downweighted_now,
            round(snapshot.client(each).counters.reputation, 2),
            -counts[each].downweighted,
            each,
        ),
    )
    if as_json:
        rows = [client_json(snapshot, each) | _json(counts[each], numbering) for each in listed]
        head = {"federation": name, "enforced": not overview.observe_only}
        print_json(head | {"uncounted_entries": max(0, end - last), "clients": rows})
    elif listed:
        print_table(
            (_row(snapshot, each, counts[each], numbering) for each in listed),
            _HEADER,
            right=(2, 3, 4, 5),
        )
        for note in filter(None, (reputation_note(snapshot), overview.source)):
            say(note)
        if end > last:
            say(f"The counts cover the latest {last:,} of {end:,} history entries: see --last.")
        if overview.observe_only:
            say(
                "The federation only observes: this is what enforcement would have done. Only bans "
                "and the rejection of malformed updates are enforced."
            )
    else:
        say(f"Federation {name!r} has no {'such ' * bool(everyone)}clients.")
    if exit_code and not all(snapshot.standing(each).eligible for each in listed):
        raise typer.Exit(NEEDS_ATTENTION)


def _count_verdicts(
    entries: Iterable[Entry], numbering: Numbering
) -> defaultdict[str, VerdictCounts]:
    counts: defaultdict[str, VerdictCounts] = defaultdict(VerdictCounts)
    for ruling in (entry.event for entry in entries if isinstance(entry.event, Ruling)):
        numbering.add(ruling)
        for name, verdict in ruling.verdicts.items():
            count = counts[name]
            count.downweighted_now = downweighted(verdict)
            if verdict.accepted:
                count.accepted += 1
                count.repaired += verdict.repaired > 0
                count.clipped += "clipped" in codes_of(verdict)
                count.downweighted += count.downweighted_now
            else:
                count.rejected += 1
                count.last_rejected_round, count.last_rejected_for = ruling.round, verdict.reasons
    return counts


def _json(count: VerdictCounts, numbering: Numbering) -> dict[str, object]:
    last = count.last_rejected_round
    return asdict(count) | {"last_rejected_round": last and numbering.number(last)}


def _row(snapshot: Snapshot, client: str, count: VerdictCounts, numbering: Numbering) -> list[str]:
    record, screening = snapshot.client(client), snapshot.screenings.get(client)
    last = (
        f"round {numbering.name(count.last_rejected_round or 1)}: {_codes(count.last_rejected_for)}"
    )
    standing = "revoked" if record.revoked else snapshot.standing(client)
    standing += ", downweighted" * (count.downweighted_now and standing is Standing.ACTIVE)
    return [
        client,
        standing + ", vouched" * record.vouched,
        f"{record.counters.reputation:.2f}" if record.reviews else "-",
        str(count.accepted),
        str(count.downweighted),
        str(count.rejected),
        _screen_cell(screening) if screening else "-",
        last if count.rejected else "-",
    ]


def _screen_cell(screening: Screening) -> str:
    return ", ".join(["passed"] * screening.accepted + [each.code for each in screening.reasons])


def _codes(reasons: Iterable[Reason]) -> str:
    return ", ".join(reason.code for reason in reasons)
