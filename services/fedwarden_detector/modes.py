"""Recording in the store whether each federation now enforces or only observes."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import structlog

from fedwarden.errors import FedwardenError, UnavailableError
from fedwarden.stores import Store
from fedwarden.stores.enforcement import record_mode
from fedwarden_detector.settings import FederationSettings

_PAUSE_SECONDS = 1.0
_log = structlog.get_logger()


@contextmanager
def recording_modes(store: Store, federations: Mapping[str, FederationSettings]) -> Iterator[None]:
    """In the background, since a detector may start before its store can be reached."""
    stopped = threading.Event()

    def record() -> None:
        for name, settings in federations.items():
            while not stopped.is_set():
                try:
                    record_mode(store, name, enforced=not settings.observe_only)
                except UnavailableError:
                    stopped.wait(_PAUSE_SECONDS)
                    continue
                except FedwardenError as error:
                    _log.warning("mode_not_recorded", federation=name, cause=str(error))
                break

    threading.Thread(target=record, name="modes", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
