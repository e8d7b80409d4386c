"""`fedwarden pardon`."""

import typer

from fedwarden.admin import pardonable
from fedwarden_cli.operator_common import (
    NEEDS_ATTENTION,
    Client,
    ReasonOption,
    StoreOptions,
    act,
    client_json,
)
from fedwarden_cli.options import App
from fedwarden_cli.terminal import AsJson, print_json

STILL_REVOKED = "Its certificate is revoked, so it stays out until it calls with a new one."

app = App()


@app.command()
def pardon(
    client: Client, reason: ReasonOption, as_json: AsJson = False, *, source: StoreOptions
) -> None:
    """Lift a client's ban or exclusion, and stop counting its rejected updates against it."""
    with source.connect() as (store, name):
        before, after = act("pardon", store, name, client, reason)
    needed = pardonable(before, client)
    if as_json:
        print_json({"federation": name, **client_json(after, client), "pardoned": needed})
    elif needed and not after.knows(client):
        print(f"Lifted the ban on {client!r}, which has never joined federation {name!r}.")
    elif needed:
        print(f"Pardoned {client!r} in federation {name!r}.")
    elif after.standing(client).eligible:
        print(f"Nothing to pardon: {client!r} is in good standing in federation {name!r}.")
    if not after.standing(client).eligible:
        if not as_json:
            screened = "The screen refused its data, so it stays out until it passes the screen."
            print(STILL_REVOKED if after.client(client).revoked else screened)
        raise typer.Exit(NEEDS_ATTENTION)
