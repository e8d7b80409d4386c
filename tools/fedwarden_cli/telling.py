"""What `explain`, `history` and `report` share."""

import difflib
from pathlib import Path

from fedwarden.errors import InputError
from fedwarden_cli.watching import nothing_recorded
from fedwarden_operator import Overview


def refuse_overwriting(store: Path | None, out: Path | None) -> None:
    if out and out.is_dir():
        raise InputError(f"--out names a folder, {out}: give a file's name.")
    if store and out and out.resolve() == store.resolve():
        raise InputError(f"--out names the store itself, {out}: choose another file.")


def unknown_client(overview: Overview, client: str) -> InputError:
    if not overview.client_ids:
        return nothing_recorded(overview.federation)
    close = difflib.get_close_matches(client, overview.client_ids, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "`fedwarden clients` lists them."
    return InputError(f"Federation {overview.federation!r} knows no client {client!r}. {hint}")
