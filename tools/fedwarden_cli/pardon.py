"""`fedwarden pardon`."""

import typer

from fedwarden_cli.operating import Client, Federation, Target, Why, connect, login_name
from fedwarden_cli.options import Config

app = typer.Typer()


@app.command()
def pardon(
    client: Client,
    reason: Why,
    config: Config = None,
    address: Target = None,
    federation: Federation = None,
) -> None:
    """Lift a client's ban or exclusion. It starts again with a newcomer's reputation."""
    with connect(config, address, federation) as (store, name):
        store.pardon(name, client, operator=login_name(), reason=reason)
        screening = store.read(name, [client]).screenings.get(client)
    print(f"Pardoned {client!r} in federation {name!r}.")
    if screening and not screening.accepted:
        print("The screen refused its data, so it stays out until it passes the screen.")
