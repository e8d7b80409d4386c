"""`fedwarden ban`."""

from fedwarden_cli.operator_common import Client, ReasonOption, StoreOptions, act, client_json
from fedwarden_cli.options import App
from fedwarden_cli.terminal import AsJson, print_json

app = App()


@app.command()
def ban(
    client: Client, reason: ReasonOption, as_json: AsJson = False, *, source: StoreOptions
) -> None:
    """Exclude a client from every round until it is pardoned."""
    with source.connect() as (store, name):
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
