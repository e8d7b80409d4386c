"""`fedwarden vouch`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fedwarden.stores.records import Snapshot
from fedwarden_cli.operator_common import (
    NEEDS_ATTENTION,
    Client,
    ReasonOption,
    StoreOptions,
    act,
    client_json,
)
from fedwarden_cli.options import App
from fedwarden_cli.pardon import STILL_REVOKED
from fedwarden_cli.terminal import AsJson, print_json

app = App()


@app.command()
def vouch(
    client: Client,
    reason: ReasonOption,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Stop vouching for it.")] = False,
    as_json: AsJson = False,
    *,
    source: StoreOptions,
) -> None:
    """Exempt a client from the clean set's and the screen's checks. Norm bounds still apply."""
    with source.connect() as (store, name):
        before, after = act("vouch", store, name, client, reason, withdraw=withdraw)
    if as_json:
        facts = {"known": before.knows(client), "changed": _changed(before, after, client)}
        print_json({"federation": name, **client_json(after, client), **facts})
    else:
        print(*(_withdrawn if withdraw else _vouched)(before, after, client, name), sep="\n")
    if not withdraw and not after.standing(client).eligible:
        raise typer.Exit(NEEDS_ATTENTION)


def _vouched(before: Snapshot, after: Snapshot, client: str, federation: str) -> Iterator[str]:
    verb = "Vouched" if _changed(before, after, client) else "Already vouching"
    yield f"{verb} for {client!r} in federation {federation!r}."
    if after.client(client).banned:
        yield "It is still banned: only `fedwarden pardon` lifts a ban."
    elif after.client(client).revoked:
        yield STILL_REVOKED
    elif not before.knows(client):
        yield "That federation has never seen a client with this id: check the spelling of both."
    elif before.client(client).screened_out(before.screenings.get(client)):
        yield "It now takes part, although the screen refused its data."
    elif before.standing(client) != after.standing(client):
        yield "It is active again."


def _withdrawn(before: Snapshot, after: Snapshot, client: str, federation: str) -> Iterator[str]:
    if not before.client(client).vouched:
        yield f"Nothing to withdraw: nobody vouches for {client!r} in federation {federation!r}."
        return
    yield f"No longer vouching for {client!r} in federation {federation!r}."
    if after.client(client).screened_out(after.screenings.get(client)):
        yield "The screen refused its data, so it is out until it passes the screen."


def _changed(before: Snapshot, after: Snapshot, client: str) -> bool:
    return before.client(client) != after.client(client)
