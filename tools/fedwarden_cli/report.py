"""`fedwarden report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden_cli.operating import Federation, StoreFile, Target
from fedwarden_cli.options import Config
from fedwarden_cli.telling import refuse_overwriting
from fedwarden_cli.terminal import say
from fedwarden_cli.watching import Aggregator, Rounds, nothing_recorded, watch
from fedwarden_operator import write_report
from fedwarden_operator.overview import DEFAULT_ROUNDS, history
from fedwarden_operator.wording import count

app = typer.Typer()


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    rounds: Rounds = DEFAULT_ROUNDS,
    config: Config = None,
    address: Target = None,
    aggregator: Aggregator = None,
    federation: Federation = None,
    file: StoreFile = None,
) -> None:
    """Write a federation's history as one HTML file, which loads nothing from the network."""
    refuse_overwriting(file, out)
    with watch(config, address, federation, file, aggregator) as watched:
        overview = watched.read(rounds)
        if not overview.client_ids:
            raise nothing_recorded(overview.federation)
        end = overview.entries[0].revision - 1 if overview.entries else 0
        earlier = history(watched.store, watched.federation, 0, end)
        write_report(out, overview, classes=watched.classes, earlier=earlier)
    clients, shown = len(overview.client_ids), len(list(overview.reviews()))
    say(f"Wrote {out}: {count(clients, 'client')} over {count(shown, 'round')}.")
    for problem in overview.problems:
        say(problem)
