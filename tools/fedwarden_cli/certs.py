"""`fedwarden certs`: a certificate authority, and the certificates that it issues."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from fedwarden.errors import InputError
from fedwarden_serving.authority import Authority
from fedwarden_serving.identity import Role

app = typer.Typer(help="Make the files for mutual TLS.", no_args_is_help=True)

Folder = Annotated[Path, typer.Option("--dir", help="The authority's folder.")]
Days = Annotated[int, typer.Option(min=1, max=36_500, help="How long it is valid.")]


@app.command()
def ca(folder: Folder = Path("certs"), days: Days = 3650) -> None:
    """Make an authority: ca.crt, and ca.key, which stays with you."""
    Authority.create(folder, now=datetime.now(UTC), days=days)
    print(f"Wrote {folder / 'ca.crt'} and {folder / 'ca.key'}. Keep the key secret.")


@app.command()
def issue(
    role: Annotated[Role, typer.Argument(help="What the holder may do.")],
    name: Annotated[str, typer.Argument(help="Its id. A worker's reputation follows it.")],
    federation: Annotated[
        list[str] | None,
        typer.Option(help="A permitted federation; repeatable.", show_default="default"),
    ] = None,
    all_federations: Annotated[
        bool, typer.Option("--all-federations", help="Permit every federation.")
    ] = False,
    host: Annotated[
        list[str] | None,
        typer.Option(help="A name or IP address of a service, besides loopback; repeatable."),
    ] = None,
    folder: Folder = Path("certs"),
    out: Annotated[
        Path | None, typer.Option(help="The holder's folder.", show_default="DIR/ROLE-NAME")
    ] = None,
    days: Days = 365,
) -> None:
    """Issue or renew a certificate: ca.crt, tls.crt and tls.key, in a folder for the holder."""
    if federation and all_federations:
        raise InputError("Give --federation or --all-federations, not both.")
    out = out or folder / f"{role}-{quote(name, safe='', errors='replace')}"
    federations = None if all_federations else federation or ["default"]
    Authority.load(folder).issue(
        out, name, role, federations, host or (), now=datetime.now(UTC), days=days
    )
    print(f"Wrote ca.crt, tls.crt and tls.key in {out}, for the {role} {name!r}.")
