"""The mistakes that several of the operator's commands report in the same words."""

import difflib
from pathlib import Path

from fedwarden.errors import InputError
from fedwarden_operator import Overview


def refuse_overwriting(store: Path | None, out: Path | None) -> None:
    if out and out.is_dir():
        raise InputError(f"--out names a folder, {out}: give a file's name.")
    if store and out and out.resolve() == store.resolve():
        raise InputError(f"--out names the store itself, {out}: choose another file.")


def nothing_recorded(federation: str) -> InputError:
    return InputError(
        f"Nothing is recorded for a federation {federation!r}: wait for its first round, "
        "or name another with --federation."
    )


def unknown_client(overview: Overview, client: str) -> InputError:
    if not overview.client_ids:
        return nothing_recorded(overview.federation)
    close = difflib.get_close_matches(client, overview.client_ids, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "`fedwarden clients` lists them."
    return InputError(f"Federation {overview.federation!r} knows no client {client!r}. {hint}")
