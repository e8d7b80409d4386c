"""`fedwarden ban`."""

import typer

from fedwarden_cli.operator_common import (
    Client,
    Federation,
    ReasonOption,
    ServiceAddress,
    StoreFile,
    act,
    client_json,
    connect,
)
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import AsJson, print_json

app = typer.Typer()


@app.command()
def ban(
    client: Client,
    reason: ReasonOption,
    as_json: AsJson = False,
    config: Config = None,
    address: ServiceAddress = None,
    federation: Federation = None,
    file: StoreFile = None,
) -> None:
    """Exclude a client from every round until it is pardoned."""
    with connect(config, address, federation, file) as (store, name):
        before, after = act("ban", store, name, client, reason)
    known = before.knows(client)
    if as_json:
        print_json({"federation": name, **client_json(after, client), "known": known})
        return
    print(f"Banned {client!r} from federation {name!r}.")
    if not known and not before.federation.rounds:
        print("No round is recorded for that federation: check its spelling, and the client's.")
    elif not known:
        print("That federation has never seen a client with this id: check its spelling.")
