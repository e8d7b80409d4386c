"""What the operator's commands share: their settings, their options and their connection."""

import getpass
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field

from fedwarden import admin
from fedwarden.config.settings import Address, Section, TLSSettings, load_settings, tls_of
from fedwarden.errors import InputError, UnavailableError
from fedwarden.stores import SqliteStore, Store
from fedwarden.stores.records import Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.stores.rollback_detector import RollbackDetector
from fedwarden.wire.status import NotReadyError

NEEDS_ATTENTION = 3
"""The exit code of a command that worked, and found something that needs an operator."""

Client = Annotated[str, typer.Argument(help="The client's id.")]
ReasonOption = Annotated[
    str, typer.Option("--reason", help="The reason, which is kept in the history.")
]
Federation = Annotated[str | None, typer.Option(metavar="NAME", help="The federation's name.")]
ServiceAddress = Annotated[
    str | None,
    typer.Option(
        "--address", metavar="HOST:PORT", help="The address of a detector or reputation service."
    ),
]
StoreFile = Annotated[
    Path | None, typer.Option("--store", help="Use this SQLite file instead of a service.")
]


class OperatorSettings(Section):
    """The `[operator]` section."""

    address: Address = "127.0.0.1:50051"
    """A detector or a reputation service."""
    aggregator: Address | None = None
    """The aggregator, for progress and accuracy. Leave it out if another stack runs the rounds."""
    federation: str = "default"
    """The federation to act on."""
    classes: tuple[str, ...] | None = None
    """Names for per-class evidence, in the model's order. By default, those under `[detector]`."""
    tls: TLSSettings | None = None
    """A certificate with the role `admin`."""
    timeout_seconds: float = Field(default=10.0, gt=0, le=1e9)
    """How long one call may take, retries included. Unless it is set, `status` does not retry
    while every service is down."""


def operator_settings(config: Path | None, **flags: Any) -> OperatorSettings:
    return load_settings(OperatorSettings, "operator", config, **flags)


@contextmanager
def connect(
    config: Path | None, address: str | None, federation: str | None, file: Path | None = None
) -> Iterator[tuple[Store, str]]:
    """The store, and the name of the federation."""
    if address and file:
        raise InputError("Give --address or --store, not both.")
    settings = operator_settings(config, address=address, federation=federation)
    if file is not None:
        if not file.is_file():
            raise InputError(
                f"There is no file {file}: --store takes a SQLite file of reputations."
            )
        with closing(SqliteStore(file, retention=2**62)) as local:  # Pruning is its owner's job.
            yield RollbackDetector(local), settings.federation
        return
    # The library warns while it retries, and the error that follows says the same.
    logging.getLogger("fedwarden").addHandler(logging.NullHandler())
    tls, timeout = tls_of(settings.tls), settings.timeout_seconds
    with closing(RemoteStore(settings.address, tls=tls, timeout=timeout)) as remote:
        try:
            yield remote, settings.federation
        except NotReadyError:
            raise
        except UnavailableError as error:
            raise UnavailableError(
                f"{str(error).rstrip('.')}. Check the service there, "
                "or name another with --address."
            ) from error


def act(
    kind: str, store: Store, federation: str, client: str, reason: str, **options: bool
) -> tuple[Snapshot, Snapshot]:
    """Ban, pardon or vouch, and return the client's state before and after."""
    if not reason.strip():
        raise InputError("--reason is empty: say why, for the history.")
    before = store.read(federation, [client])
    why = {"operator": login_name(), "reason": reason, **options}
    if isinstance(store, RemoteStore):  # The service acts itself, to record who the caller is.
        getattr(store, kind)(federation, client, **why)
    else:
        getattr(admin, kind)(store, federation, client, **why)
    return before, store.read(federation, [client])


def client_json(snapshot: Snapshot, client: str) -> dict[str, Any]:
    """A client, as every command's --json gives it."""
    record, screening = snapshot.client(client), snapshot.screenings.get(client)
    return {
        "client_id": client,
        "standing": snapshot.standing(client),
        "vouched": record.vouched,
        "reputation": record.counters.reputation,
        "reviews": record.reviews,
        "excluded_from": record.excluded_from,
        "probation_from": record.probation_from,
        "screening": screening and {k: v for k, v in asdict(screening).items() if k != "embedding"},
    }


def login_name() -> str:
    """Who acts, where no certificate says so."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"  # A container may run under a user id that has no name.
