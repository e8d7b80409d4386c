"""`fedwarden join`: all that a site does. It enrols, writes its settings, and trains."""

import json
import re
import signal
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings, read_tables
from fedwarden.data import is_table
from fedwarden.data.formats import PARQUET, WORKBOOKS
from fedwarden.data.tables.sources import open_text, read_parquet, read_workbook
from fedwarden.errors import InputError
from fedwarden.files import expanded, write_atomically
from fedwarden.wire.invitation import Invitation
from fedwarden.wire.privacy import STATISTICS
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import DEFAULT_CONFIG
from fedwarden_worker.enrolment import enrol
from fedwarden_worker.privacy.budget import DELTA
from fedwarden_worker.renewal import renewing
from fedwarden_worker.settings import WorkerSettings

_CERTS = Path("certs")
_SETTINGS = """\
# This site's settings, which outrank the server's. `fedwarden join` keeps what you add.
[worker]

[worker.tls]
ca = "certs/ca.crt"
cert = "certs/tls.crt"
key = "certs/tls.key"
"""
_TLS = tomllib.loads(_SETTINGS)["worker"]["tls"]
app = typer.Typer()


@app.command()
def join(
    invitation: Annotated[Path, typer.Argument(help="The file from the coordinator.")],
    data: Annotated[Path, typer.Option(help="This site's table. Its rows stay here.")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="The function that builds the model, if the study has one of its own.",
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(help="Train with differential privacy, and never spend more than this."),
    ] = None,
    delta: Annotated[
        float | None, typer.Option(help="The delta of that guarantee.", show_default=f"{DELTA:g}")
    ] = None,
    also_send: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="What may leave although epsilon does not cover it: statistics, which a study "
            "needs, embedding or held_out. Repeat it for each.",
        ),
    ] = None,
    enrol_only: Annotated[
        bool,
        typer.Option("--enrol-only", help="Stop before training, to let you edit the settings."),
    ] = False,
) -> None:
    """Join a study from this folder, and train until its last round. Run it again to resume."""
    # A container's first process ignores a SIGTERM that it does not handle.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    invited, data = Invitation.read(expanded(invitation)), expanded(data)
    known = _own_settings(invited)
    _require_readable(data)
    if not (is_table(data) or model or "model" in known or enrol_only):
        raise InputError(f"{data} is not a table, so it needs the study's model: give --model.")
    config = DEFAULT_CONFIG if known else None
    configure_logging(config)
    keys = {"client_id": invited.site, "data": str(data)} | ({"model": model} if model else {})
    budget = {"epsilon": epsilon, "delta": delta, "also_send": also_send or None}
    settings = load_settings(WorkerSettings, "worker", config, privacy=budget, **keys)
    if settings.privacy and settings.model is None and not enrol_only:
        settings.privacy.as_budget().require(STATISTICS)
    asked = enrol(invited, _CERTS, settings.sent_log(), settings.timeout_seconds)
    # A site that resumes keeps an address that it has changed by hand.
    if asked or "aggregator" not in known:
        keys["aggregator"] = invited.address
    text = before = DEFAULT_CONFIG.read_text("utf-8-sig") if known else _SETTINGS
    text = _with_keys(text, "worker", {k: v for k, v in keys.items() if known.get(k) != v})
    text = _with_keys(text, "worker.privacy", {k: v for k, v in budget.items() if v is not None})
    if text != before:  # In one write, so that no crash leaves the site without its budget.
        write_atomically(DEFAULT_CONFIG, text.encode(), durable=True)
    print(
        f"{'Joined' if asked else 'Resuming'} as {invited.site!r}, by the invitation with the "
        f"fingerprint {invited.fingerprint()}. This site's settings are in {DEFAULT_CONFIG}.",
        flush=True,
    )
    if enrol_only:
        with renewing(load_settings(WorkerSettings, "worker", DEFAULT_CONFIG)):
            pass
    else:
        from fedwarden_cli.worker import worker

        worker(config=DEFAULT_CONFIG, data=data)


def _own_settings(invitation: Invitation) -> dict[str, object]:
    """What an earlier run wrote. Anyone else's settings or certificates are not replaced."""
    if not DEFAULT_CONFIG.exists():
        if (_CERTS / "ca.key").exists():
            raise InputError(f"{_CERTS} holds an authority: join in an empty folder.")
        return {}
    known: dict[str, object] = read_tables(DEFAULT_CONFIG).get("worker", {})
    if known.get("client_id") != invitation.site or known.get("tls") != _TLS:
        raise InputError(
            f"This folder has a {DEFAULT_CONFIG} that `fedwarden join` did not write for "
            f"{invitation.site!r}: join in an empty folder."
        )
    return known


def _require_readable(data: Path) -> None:
    """Only the file's format. Where its header lies can depend on the study's columns."""
    try:
        if data.is_dir():
            return
        with data.open("rb") as file:
            if not file.read(1):
                raise InputError("It is empty.")
        if data.suffix.lower() in PARQUET:
            read_parquet(data, in_seconds=True)
        elif data.suffix.lower() in WORKBOOKS:
            read_workbook(data)
        elif is_table(data):
            open_text(data).close()
    except OSError as error:
        raise InputError(f"{data} cannot be read: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{data}: {error}") from error


def _with_keys(text: str, name: str, changes: Mapping[str, object]) -> str:
    """Set these keys of a table, and leave every other line as the site has it."""
    if not changes:
        return text
    pattern = rf"(?ms)^\s*\[{re.escape(name)}\][^\n]*\n(.*?)(?=^\s*\[|\Z)"
    if name != "worker" and not re.search(pattern, text):
        text = f"{text.rstrip()}\n\n[{name}]\n"
    if not (table := re.search(pattern, text)):
        raise InputError(f"{DEFAULT_CONFIG} needs the line [{name}].")
    lines = [each for each in table[1].splitlines() if each.split("=")[0].strip() not in changes]
    new = [f"{key} = {_as_toml(value)}" for key, value in changes.items()]
    text = text[: table.start(1)] + "\n".join([*new, *lines, ""]) + text[table.end(1) :]
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise InputError(
            f"{DEFAULT_CONFIG} has [{name}] in a form that this command cannot change: "
            f"set {', '.join(changes)} there yourself."
        ) from None
    return text


def _as_toml(value: object) -> str:
    """TOML writes text, numbers and lists as JSON does, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
