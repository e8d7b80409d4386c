"""What the operator's commands share: their settings, their options and their connection."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer
from pydantic import Field

from fedwarden.settings import Address, Section, TLSSettings, load_settings, tls_of
from fedwarden.stores.remote import RemoteStore

Client = Annotated[str, typer.Argument(help="The client's id.")]
Why = Annotated[str, typer.Option("--reason", help="Why. It is kept in the history.")]
Federation = Annotated[str | None, typer.Option(help="The federation's name.")]
Target = Annotated[
    str | None,
    typer.Option("--address", metavar="HOST:PORT", help="A detector or a reputation service."),
]


class OperatorSettings(Section):
    """The `[operator]` section."""

    address: Address = "127.0.0.1:50051"
    """A detector or a reputation service."""
    federation: str = "default"
    """The federation to act on."""
    tls: TLSSettings | None = None
    """A certificate with the role `admin`."""
    timeout_seconds: float = Field(default=15.0, gt=0)
    """How long one call may take, retries included."""


@contextmanager
def connect(
    config: Path | None, address: str | None, federation: str | None
) -> Iterator[tuple[RemoteStore, str]]:
    """The store, and the name of the federation."""
    settings = load_settings(
        OperatorSettings, "operator", config, address=address, federation=federation
    )
    tls, timeout = tls_of(settings.tls), settings.timeout_seconds
    with closing(RemoteStore(settings.address, tls=tls, timeout=timeout)) as store:
        yield store, settings.federation


def login_name() -> str:
    """Who acts, where no certificate says so."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"  # A container may run under a user id that has no name.
