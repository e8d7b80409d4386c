"""`fedwarden dashboard`."""

import signal
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from fedwarden_cli.operating import Federation, StoreFile, Target
from fedwarden_cli.options import Config
from fedwarden_cli.watching import Aggregator, Rounds, watch
from fedwarden_operator.overview import DEFAULT_ROUNDS, history
from fedwarden_operator.server import Dashboard

app = typer.Typer()


@app.command()
def dashboard(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen; port 0 picks a free one.")
    ] = "127.0.0.1:8050",
    insecure: Annotated[
        bool,
        typer.Option("--insecure", help="Allow any address. Whoever connects can then read it."),
    ] = False,
    rounds: Rounds = DEFAULT_ROUNDS,
    config: Config = None,
    address: Target = None,
    aggregator: Aggregator = None,
    federation: Federation = None,
    file: StoreFile = None,
) -> None:
    """Serve the report live and read-only, until Ctrl-C."""
    with (
        watch(config, address, federation, file, aggregator) as watched,
        Dashboard(
            listen,
            watched.read,
            rounds=rounds,
            classes=watched.classes,
            insecure=insecure,
            history=partial(history, watched.store, watched.federation),
        ) as server,
        suppress(KeyboardInterrupt),
    ):
        watched.store.read(watched.federation, [])  # A wrong address fails here, not in a browser.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"The dashboard is at {server.url}", flush=True)
        server.serve_forever()
