"""Reading a federation from its store and, if it has one, its aggregator."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Annotated

import typer
from pydantic import Field

from fedwarden.config.settings import Section, load_settings, tls_of
from fedwarden.errors import FedwardenError, FormatError, UnavailableError
from fedwarden.stores import Store
from fedwarden.stores.records import FederationRecord, Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.progress import Status, StatusClient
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


class _Federation(Section, extra="ignore"):
    classes: tuple[str, ...] | None = None


class _Detector(Section, extra="ignore"):
    """The class names in `[detector]`, whose own settings need packages that an operator lacks."""

    federations: dict[str, _Federation] = Field(default_factory=dict)


@dataclass(frozen=True)
class FederationReader:
    store: Store
    federation: str
    aggregator: StatusClient | None
    classes: tuple[str, ...] | None

    def _progress(self, rounds: int) -> tuple[Status | None, tuple[str, ...]]:
        """The aggregator's status, or why it cannot be had."""
        if self.aggregator is None:
            return None, ()
        try:
            status = self.aggregator.read(site_rounds=min(max(rounds, 2), _SITE_ROUNDS))
        except FedwardenError as error:
            return None, (f"The aggregator cannot be read: {error}",)
        if status.federation != self.federation:
            runs = f"The aggregator runs the federation {status.federation!r}"
            return None, (f"{runs}, not {self.federation!r}.",)
        return status, ()

    def read(self, rounds: int, after: int = 0, *, allow_partial: bool = False) -> Overview:
        """The aggregator may be down. With `allow_partial`, the store may be instead."""
        progress, problems = self._progress(rounds)
        try:
            overview = Overview.read(
                self.store, self.federation, progress=progress, rounds=rounds, after=after
            )
        except (UnavailableError, FormatError) as error:
            if not (allow_partial and progress):
                raise
            problems = (
                *filter(None, [progress.problem]),
                f"The reputations cannot be read: {error}",
            )
            overview = Overview(self.federation, Snapshot(FederationRecord()), (), progress)
        problems += overview.problems
        # A store that can only be read answers all of the above, and takes no review.
        if not problems and isinstance(self.store, RemoteStore):
            problems = tuple(f"Held up by {why}" for why in [self.store.why_not_ready()] if why)
        return replace(overview, problems=problems)


@contextmanager
def open_reader(
    source: StoreOptions, aggregator: str | None = None, *, fail_fast: bool = False
) -> Iterator[FederationReader]:
    """With `fail_fast` it gives up at once if every service is down, unless a timeout is set."""
    configured = load_settings(OperatorSettings, "operator", source.config)
    # The file's aggregator and classes belong to the file's federation.
    same = source.federation in (None, configured.federation)
    if aggregator is None and same and not source.store_file:
        aggregator = configured.aggregator
    if fail_fast and not source.store_file and "timeout_seconds" not in configured.model_fields_set:
        services = {"the reputations": source.address or configured.address}
        if aggregator:
            services["the aggregator"] = aggregator
        require_any_reachable(services, tls_of(configured.tls))
    with ExitStack() as stack:
        store, name = stack.enter_context(source.connect())
        client = None
        if aggregator:
            # Its answer is small, and a wait for it delays all the rest.
            client = StatusClient(
                aggregator, tls_of(configured.tls), configured.timeout_seconds / 2
            )
            stack.enter_context(closing(client))
        served = load_settings(_Detector, "detector", source.config).federations
        classes = (configured.classes if same else None) or served.get(name, _Federation()).classes
        yield FederationReader(store, name, client, classes)
