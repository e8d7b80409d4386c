"""Building the detector's RPCs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fedwarden.stores import Store
from fedwarden.v1 import detector_pb2
from fedwarden_detector.federations import Federations
from fedwarden_detector.intake import open_spool
from fedwarden_detector.metrics import Census, CountingStore
from fedwarden_detector.servicer import DetectorServicer
from fedwarden_detector.settings import DetectorSettings
from fedwarden_serving import Service


@contextmanager
def detector_service(
    settings: DetectorSettings, store: Store, check: Callable[[], object] | None = None
) -> Iterator[Service]:
    """Load every federation, or raise. `check` says whether the store can be reached."""
    census = Census(store, settings.federations)
    federations = Federations(
        settings.federations, CountingStore(store, census), settings.executor()
    )
    settings.bucket("")  # A missing extra is better found now, too.
    if settings.spool_dir:
        settings.spool_dir.mkdir(parents=True, exist_ok=True)
    with open_spool(settings.spool_dir):
        pass  # A folder that cannot be written is better found now than in the first round.
    arithmetic = ThreadPoolExecutor(settings.concurrent_reviews, "review")
    if settings.metrics_listen:
        census.start()
    try:
        yield Service(
            detector_pb2.DESCRIPTOR.services_by_name["DetectorService"],
            DetectorServicer(federations, settings, arithmetic),
            check,
        )
    finally:
        census.close()
        settings.hang_up()
        arithmetic.shutdown(wait=False, cancel_futures=True)
