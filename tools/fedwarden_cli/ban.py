"""`fedwarden ban`."""

import typer

from fedwarden_cli.operating import Client, Federation, Target, Why, connect, login_name
from fedwarden_cli.options import Config

app = typer.Typer()


@app.command()
def ban(
    client: Client,
    reason: Why,
    config: Config = None,
    address: Target = None,
    federation: Federation = None,
) -> None:
    """Keep a client out, from now until it is pardoned."""
    with connect(config, address, federation) as (store, name):
        known = store.read(name, [client])
        store.ban(name, client, operator=login_name(), reason=reason)
    print(f"Banned {client!r} from federation {name!r}.")
    if not known.clients and not known.screenings:
        print("No client of that id had been seen there: check its spelling.")
