"""Reading a federation from its store and, if it has one, its aggregator.

A service of this machine that is not running is read from its files instead.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.addresses import is_loopback, split_address
from fedwarden.config.settings import Location, Section, load_settings, tls_of
from fedwarden.errors import FedwardenError, FormatError, UnavailableError
from fedwarden.stores import Store
from fedwarden.stores.numbering import restart_after
from fedwarden.stores.records import FederationRecord, Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.progress import Status, StatusClient
from fedwarden_cli.class_names import class_names
from fedwarden_cli.connectivity import require_any_reachable
from fedwarden_cli.operator_common import OperatorSettings, StoreOptions
from fedwarden_operator import Overview

_SITE_ROUNDS = 100
"""For how many rounds each site's own curve is drawn."""

Aggregator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="The aggregator's address, for progress and metrics."),
]
Rounds = Annotated[
    int, typer.Option("--rounds", min=1, metavar="N", help="How many of the latest rounds to show.")
]


class _Reputation(Section, extra="ignore"):
    """An operator may lack the packages that the services' own settings need."""

    sqlite_path: Location = Path("state/reputation.sqlite")
    redis_url: str | None = None


class _Aggregator(Section, extra="ignore"):
    state_dir: Location = Path("state/aggregator")
    federation: str = "default"


@dataclass(frozen=True)
class FederationReader:
    store: Store
    federation: str
    status: Callable[[int], Status | None]
    """The aggregator's, with each site's own figures for that many rounds."""
    names: Callable[[], tuple[str, ...]]
    file: Path | None
    """The store's, unless a service is asked."""
    source: str
    """A sentence if files were read in place of the services."""

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return self.names()

    def _progress(self, rounds: int) -> tuple[Status | None, tuple[str, ...]]:
        """The aggregator's status, or why it cannot be had."""
        try:
            status = self.status(min(max(rounds, 2), _SITE_ROUNDS))
        except FedwardenError as error:
            return None, (f"The aggregator cannot be read: {error}",)
        if status and status.federation != self.federation:
            runs = f"The aggregator runs the federation {status.federation!r}"
            return None, (f"{runs}, not {self.federation!r}.",)
        return status, ()

    def read(
        self, rounds: int, after: int = 0, *, allow_partial: bool = False, brief: bool = False
    ) -> Overview:
        """The aggregator may be down. With `allow_partial`, the store may be instead."""
        progress, problems = self._progress(rounds)
        try:
            overview = Overview.read(
                self.store,
                self.federation,
                progress=progress,
                rounds=rounds,
                after=after,
                brief=brief,
            )
        except (UnavailableError, FormatError) as error:
            if not (allow_partial and progress):
                raise
            problems = (
                *filter(None, [progress.problem]),
                f"The reputations cannot be read: {error}",
            )
            overview = Overview(self.federation, Snapshot(FederationRecord()), (), progress)
        if progress and (latest := overview.latest) and restart_after(latest[1], progress):
            # Or the review is merely newer than that status.
            newer, _ = self._progress(1)
            overview = replace(overview, restart=restart_after(latest[1], newer) if newer else None)
        problems += overview.problems
        # A store that can only be read answers all of the above, and takes no review.
        if not problems and isinstance(self.store, RemoteStore):
            problems = tuple(f"Held up by {why}" for why in [self.store.why_not_ready()] if why)
        return replace(overview, problems=problems, source=self.source)


@contextmanager
def open_reader(
    source: StoreOptions, aggregator: str | None = None, *, fail_fast: bool = False
) -> Iterator[FederationReader]:
    """With `fail_fast` the services must run, and unless a timeout is set it does not wait."""
    configured = load_settings(
        OperatorSettings, "operator", source.config, insecure=source.insecure or None
    )
    tls, insecure, note = tls_of(configured.tls), configured.insecure, ""
    # The file's aggregator and classes belong to the file's federation.
    same = source.federation in (None, configured.federation)
    if aggregator is None and same and not source.store_file:
        aggregator = configured.aggregator
    if fail_fast and not source.store_file and "timeout_seconds" not in configured.model_fields_set:
        services = {"the reputations": source.address or configured.address}
        if aggregator:
            services["the aggregator"] = aggregator
        require_any_reachable(services, tls, insecure=insecure)
    own = own_store(source.config)
    chosen = fail_fast or source.store_file or source.address
    if own and not chosen and _stopped(configured.address, configured):
        source = replace(source, store_file=own)
        note = f"Nothing answered at {configured.address} at first, so this was read from {own}."
    with ExitStack() as stack:
        store, name = stack.enter_context(source.connect())
        client = None
        if aggregator:
            # Its answer is small, and a wait for it delays all the rest.
            timeout = configured.timeout_seconds / 2
            client = StatusClient(aggregator, tls, timeout, insecure=insecure)
            stack.enter_context(closing(client))
        # A copy of the store, or another one, need not match the journal.
        file = source.store_file
        ours = own and file.samefile(own) if file else not chosen
        journal = ours and _has_journal(source.config, name)

        def status(site_rounds: int) -> Status | None:
            if journal and (not aggregator or _stopped(aggregator, configured)):
                why = "The aggregator is not running." if aggregator else "Read from the journal."
                return _stored_status(source.config, site_rounds, why)
            return client.read(site_rounds=site_rounds) if client else None

        def names() -> tuple[str, ...]:
            return (configured.classes if same else None) or class_names(source.config, name)

        yield FederationReader(store, name, status, names, file, note)


def own_store(config: Path | None) -> Path | None:
    """The SQLite file of the project's own services, if there is one."""
    settings = load_settings(_Reputation, "reputation", config)
    return (
        settings.sqlite_path if not settings.redis_url and settings.sqlite_path.is_file() else None
    )


def _has_journal(config: Path | None, federation: str) -> bool:
    settings = load_settings(_Aggregator, "aggregator", config)
    return settings.federation == federation and settings.state_dir.is_dir()


def _stopped(address: str, settings: OperatorSettings) -> bool:
    """Whether a service of this machine is down."""
    if not is_loopback(split_address(address)[0]):
        return False
    try:
        require_any_reachable({"it": address}, tls_of(settings.tls))
    except UnavailableError:
        return True
    return False


def _stored_status(config: Path | None, site_rounds: int, why: str) -> Status | None:
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_aggregator.stored_status import stored_status

    return stored_status(load_settings(AggregatorSettings, "aggregator", config), site_rounds, why)
