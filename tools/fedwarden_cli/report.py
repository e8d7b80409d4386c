"""`fedwarden report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden_cli.federation_reader import Aggregator, Rounds, open_reader
from fedwarden_cli.operator_common import StoreOptions
from fedwarden_cli.operator_errors import nothing_recorded, refuse_overwriting
from fedwarden_cli.options import App
from fedwarden_cli.terminal import say
from fedwarden_operator import write_report
from fedwarden_operator.formatting import count
from fedwarden_operator.overview import DEFAULT_ROUNDS, history

app = App()


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    rounds: Rounds = DEFAULT_ROUNDS,
    aggregator: Aggregator = None,
    *,
    source: StoreOptions,
) -> None:
    """Write a federation's history as one HTML file, which loads nothing from the network."""
    with open_reader(source, aggregator) as reader:
        refuse_overwriting(reader.file, out)
        overview = reader.read(rounds)
        if not overview.client_ids:
            raise nothing_recorded(overview.federation)
        end = overview.entries[0].revision - 1 if overview.entries else 0
        earlier = history(reader.store, reader.federation, 0, end)
        write_report(out, overview, classes=reader.classes, earlier=earlier)
    clients, shown = len(overview.client_ids), len(list(overview.reviews()))
    say(f"Wrote {out}: {count(clients, 'client')} over {count(shown, 'round')}.")
    for line in filter(None, (overview.source, *overview.problems)):
        say(line)
