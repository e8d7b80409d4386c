"""Building the detector's RPCs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fedwarden.stores import Store
from fedwarden.v1 import detector_pb2, secure_pb2
from fedwarden_detector.federations import FederationGuards
from fedwarden_detector.metrics import ClientGauges, CountingStore
from fedwarden_detector.modes import recording_modes
from fedwarden_detector.secure_servicer import SecureReviewServicer
from fedwarden_detector.servicer import DetectorServicer
from fedwarden_detector.settings import DetectorSettings
from fedwarden_serving import Service
from fedwarden_serving.update_store import UpdateStore


@contextmanager
def detector_services(
    settings: DetectorSettings, store: Store, check: Callable[[], object] | None = None
) -> Iterator[list[Service]]:
    """Load every federation, or raise. `check` says whether the store can be reached."""
    gauges = ClientGauges(store, settings.federations)
    federations = FederationGuards(
        settings.federations, CountingStore(store, gauges), settings.executor(), settings.spool_dir
    )
    settings.bucket("")  # A missing extra is better found now, too.
    if settings.spool_dir:
        settings.spool_dir.mkdir(parents=True, exist_ok=True)
    with UpdateStore(settings.spool_folder()).scratch():
        pass  # A folder that cannot be written is better found now than in the first round.
    review_pool = ThreadPoolExecutor(settings.concurrent_reviews, "review")
    if settings.metrics_listen:
        gauges.start()
    try:
        with recording_modes(store, settings.federations):
            plain = detector_pb2.DESCRIPTOR.services_by_name["DetectorService"]
            secure = secure_pb2.DESCRIPTOR.services_by_name["SecureReviewService"]
            yield [
                Service(plain, DetectorServicer(federations, settings, review_pool), check),
                Service(secure, SecureReviewServicer(federations, settings, review_pool)),
            ]
    finally:
        gauges.close()
        settings.hang_up()
        review_pool.shutdown(wait=False, cancel_futures=True)
