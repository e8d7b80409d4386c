"""What the operator's commands share: their settings, their options and their connection."""

import getpass
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from typer import Argument, Option

from fedwarden import admin
from fedwarden.config.settings import Address, Section, TLSSettings, load_settings, tls_of
from fedwarden.errors import InputError, UnavailableError
from fedwarden.stores import SqliteStore, Store
from fedwarden.stores.records import Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.stores.rollback_detector import RollbackDetector
from fedwarden.wire.status import NotReadyError
from fedwarden_cli.options import Config, Insecure

NEEDS_ATTENTION = 3
"""The exit code of a command that worked, and found something that needs an operator."""

Client = Annotated[str, Argument(help="The client's id.")]
ReasonOption = Annotated[str, Option("--reason", help="The reason, which is kept in the history.")]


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
    insecure: bool = False
    """Allow services beyond loopback without TLS."""
    timeout_seconds: float = Field(default=10.0, gt=0, le=1e9)
    """How long one call may take, retries included. Unless it is set, `status` does not retry
    while every service is down."""


@dataclass(frozen=True)
class StoreOptions:
    """The options that say which federation a command acts on, and where its store is."""

    config: Config = None
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The address of a detector or reputation service."),
    ] = None
    federation: Annotated[str | None, Option(metavar="NAME", help="The federation's name.")] = None
    store_file: Annotated[
        Path | None, Option("--store", help="Use this SQLite file instead of a service.")
    ] = None
    insecure: Insecure = False

    @contextmanager
    def connect(self) -> Iterator[tuple[Store, str]]:
        """The store, and the name of the federation."""
        if self.address and self.store_file:
            raise InputError("Give --address or --store, not both.")
        flags = {"address": self.address, "federation": self.federation}
        settings = load_settings(
            OperatorSettings, "operator", self.config, insecure=self.insecure or None, **flags
        )
        if file := self.store_file:
            if not file.is_file():
                raise InputError(
                    f"There is no file {file}: --store takes a SQLite file of reputations."
                )
            with closing(SqliteStore(file)) as local:
                yield RollbackDetector(local), settings.federation
            return
        # The library warns while it retries, and the error that follows says the same.
        logging.getLogger("fedwarden").addHandler(logging.NullHandler())
        tls, timeout = tls_of(settings.tls), settings.timeout_seconds
        with closing(
            RemoteStore(settings.address, tls=tls, insecure=settings.insecure, timeout=timeout)
        ) as remote:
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
        "revoked": record.revoked,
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
