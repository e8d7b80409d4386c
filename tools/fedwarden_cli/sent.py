"""`fedwarden sent`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ConfigDict

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden_cli.options import Config
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_worker.sent_log import Sent, SentLog
from fedwarden_worker.settings import ConnectionSettings
from fedwarden_worker.site_folder import SENT_LOG, site_folder

_LONGEST_VALUE = 60
app = typer.Typer()


class _Settings(ConnectionSettings):
    """A site that trains with its own code has no model and no data in its settings."""

    model_config = ConfigDict(extra="ignore")


@app.command()
def sent(
    config: Config = None,
    client_id: Annotated[
        str | None, typer.Option(help="The site, if several have worked in this folder.")
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(help="The worker's state_dir.", show_default="state/sites")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List all that this site has sent. --json gives every figure in full."""
    folder = load_settings(_Settings, "worker", config, state_dir=state_dir).state_dir
    own = site_folder(folder, client_id).name if client_id else "*"
    if not (paths := sorted(folder.glob(f"{own}/{SENT_LOG}"))):
        who = repr(client_id) if client_id else "any site"
        raise InputError(
            f"{folder} has no record of {who}. Either nothing was sent yet, or the worker ran "
            "elsewhere: run this in its folder, or give --state-dir."
        )
    logs = [(path, *SentLog(path).read()) for path in paths]
    if as_json:
        sites = [
            {"file": str(path), "sent": list(map(asdict, entries)), "unreadable_lines": unreadable}
            for path, entries, unreadable in logs
        ]
        print_json({"sites": sites})
        return
    for path, entries, unreadable in logs:
        say(f"Messages recorded in {path}: {len(entries):,}")
        if entries:
            rows = [(each.time, each.kind, _content(each)) for each in entries]
            print_table(rows, ("Time", "Message", "Content"), indent=2)
        for number in unreadable:
            say(f"Line {number} cannot be read. If a crash cut it off, it was never sent.", 2)


def _content(entry: Sent) -> str:
    if "summary" in entry.facts:
        return str(entry.facts["summary"])
    return "; ".join(f"{name} {_short(value)}" for name, value in entry.facts.items())


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
