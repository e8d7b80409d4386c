"""`fedwarden history`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.errors import InputError
from fedwarden.files import temporary_beside
from fedwarden_cli.federation_reader import open_reader
from fedwarden_cli.operator_common import StoreOptions
from fedwarden_cli.operator_errors import nothing_recorded, refuse_overwriting, unknown_client
from fedwarden_cli.options import App
from fedwarden_cli.terminal import say
from fedwarden_operator import overview
from fedwarden_operator.audit import write_csv
from fedwarden_operator.formatting import count
from fedwarden_operator.timeline import Timeline

app = App()


@app.command()
def history(
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("history.csv"),
    client: Annotated[
        str | None, typer.Option(metavar="ID", help="Write only this client's rows.")
    ] = None,
    *,
    source: StoreOptions,
) -> None:
    """Write every verdict, exclusion period and operator action as CSV, for an audit."""
    with open_reader(source) as reader:
        refuse_overwriting(reader.file, out)
        store, name, now = reader.store, reader.federation, reader.read(rounds=1, brief=True)
        entries = partial(overview.history, store, name, 0, now.snapshot.federation.revision)
        timeline = Timeline(entries(), now.restart)
        known = {*now.snapshot.clients, *now.client_ids, *timeline.last_judged}
        if not known:
            raise nothing_recorded(name)
        if client is not None and client not in known:
            raise unknown_client(now, client)
        periods = {each: timeline.periods(each, now.snapshot) for each in known}
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            with temporary_beside(out) as temporary:
                # Without the byte-order mark, Excel does not read it as UTF-8.
                with temporary.open("w", encoding="utf-8-sig", newline="") as text:
                    rows = write_csv(text, entries(), periods, timeline.numbering, client)
                temporary.replace(out)
        except OSError as error:
            raise InputError(f"Cannot write the history to {out}: {error.strerror}.") from error
    say(f"Wrote {out}: {count(rows, 'row')}.")
    if now.source:
        say(now.source)
    if timeline.modes and (first := timeline.modes[0].first) > 1:
        say(f"The store no longer has the reviews before round {timeline.numbering.name(first)}.")
