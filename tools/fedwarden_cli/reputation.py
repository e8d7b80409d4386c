"""`fedwarden reputation`: a federation's reputations and history, to a file and back."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden import admin
from fedwarden.errors import FormatError
from fedwarden.files import write_atomically
from fedwarden.stores.data_loss import hold_reason
from fedwarden_cli.operator_common import StoreOptions, login_name
from fedwarden_cli.options import App

app = App(
    help="Back up or restore reputations, or resume after their store lost data.",
    no_args_is_help=True,
)

File = Annotated[Path, typer.Argument(help="The JSON file.")]


@app.command()
def export(file: File, source: StoreOptions) -> None:
    """Write a federation's reputations, screenings and history to a file."""
    with source.connect() as (store, name):
        text = admin.export_federation(store, name)
    # A failure halfway must not cost the previous backup.
    write_atomically(file, f"{text}\n".encode(), durable=True)
    print(f"Exported federation {name!r} to {file}.")


@app.command("import")
def import_(file: File, source: StoreOptions) -> None:
    """Load an export into a federation that has no history yet, or whose store has lost it."""
    with source.connect() as (store, name):
        try:
            admin.import_federation(store, name, file.read_text(encoding="utf-8-sig"))
        except (FormatError, UnicodeDecodeError) as error:
            raise FormatError(f"Cannot import {file}: {error}") from error
        why = hold_reason(name, store.read(name, []))
    print(f"Imported {file} into federation {name!r}.")
    if why:
        print(f"The file is older than the state that was lost. {why}")


@app.command()
def accept(
    reason: Annotated[str, typer.Option(help="The reason, which is kept in the history.")] = "",
    *,
    source: StoreOptions,
) -> None:
    """Resume reviews that stopped because the store lost data. Reissue any lost bans first."""
    with source.connect() as (store, name):
        admin.accept_loss(store, name, operator=login_name(), reason=reason)
        rounds = store.read(name, []).federation.rounds
    print(f"Federation {name!r} resumes from its first {rounds} reviews. Any later ones are lost.")
