"""`fedwarden dashboard`."""

import signal
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from fedwarden_cli.federation_reader import Aggregator, Rounds, open_reader
from fedwarden_cli.operator_common import StoreOptions
from fedwarden_cli.options import App
from fedwarden_operator.overview import DEFAULT_ROUNDS, history
from fedwarden_operator.server import Dashboard

app = App()


@app.command()
def dashboard(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen; port 0 picks a free one.")
    ] = "127.0.0.1:8050",
    rounds: Rounds = DEFAULT_ROUNDS,
    aggregator: Aggregator = None,
    *,
    source: StoreOptions,
) -> None:
    """Serve the HTML report as a live, read-only web page, until Ctrl-C."""
    with (
        open_reader(source, aggregator) as reader,
        Dashboard(
            listen,
            reader.read,
            rounds=rounds,
            classes=reader.classes,
            insecure=source.insecure,
            history=partial(history, reader.store, reader.federation),
        ) as server,
        suppress(KeyboardInterrupt),
    ):
        reader.store.read(reader.federation, [])  # A wrong address fails here, not in a browser.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"The dashboard is at {server.url}", flush=True)
        server.serve_forever()
