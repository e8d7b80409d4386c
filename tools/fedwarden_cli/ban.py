"""`fedwarden ban`."""

import typer

from fedwarden_cli.operating import (
    Client,
    Federation,
    StoreFile,
    Target,
    Why,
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
    reason: Why,
    as_json: AsJson = False,
    config: Config = None,
    address: Target = None,
    federation: Federation = None,
    file: StoreFile = None,
) -> None:
    """Keep a client out, from now until it is pardoned."""
    with connect(config, address, federation, file) as (store, name):
        before = store.read(name, [client])
        act("ban", store, name, client, reason)
        after = store.read(name, [client])
    known = before.knows(client)
    if as_json:
        print_json({"federation": name, **client_json(after, client), "known": known})
        return
    print(f"Banned {client!r} from federation {name!r}.")
    if not known and not before.federation.rounds:
        print("No round is recorded for that federation: check its spelling, and the client's.")
    elif not known:
        print("No client of that id had been seen there: check its spelling.")
