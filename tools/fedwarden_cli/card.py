"""`fedwarden card`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.errors import InputError
from fedwarden.files import write_atomically
from fedwarden_cli.card_facts import read_facts
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import say
from fedwarden_operator.card.page import render_card
from fedwarden_operator.formatting import count
from fedwarden_worker.limits import MIN_ROWS

app = typer.Typer()


@app.command()
def card(
    out: Annotated[Path, typer.Argument(metavar="FILE", help="The HTML file to write.")],
    config: Config = None,
    number: Annotated[
        int | None,
        typer.Option("--round", min=1, help="The model after this round. By default, the latest."),
    ] = None,
    best: Annotated[
        bool, typer.Option("--best", help="The round with the best aggregator.best_metric.")
    ] = False,
    min_cases: Annotated[
        int, typer.Option(min=1, help="Withhold any figure that rests on fewer cases.")
    ] = MIN_ROWS,
) -> None:
    """Write a model card as one printable HTML file. The services need not be running."""
    if best and number is not None:
        raise InputError("Give --round or --best, not both.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The card is a web page: give a name that ends in .html, not {out}.")
    facts = read_facts(config, number, best=best, min_cases=min_cases)
    write_atomically(out, render_card(facts).encode(), parents=True)
    sites = count(len(facts.standings), "site")
    say(f"Wrote {out}: the model after round {facts.summary.round}, and {sites}.")
    say(f"`{facts.model.command}` writes that model. Its SHA-256 is {facts.model.sha256}.")
