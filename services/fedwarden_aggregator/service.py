"""Putting the aggregator together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from fedwarden.config.settings import tls_of
from fedwarden.errors import FedwardenError
from fedwarden.stores.bookmark import Bookmark
from fedwarden.v1 import aggregator_pb2, statistics_pb2
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.detector_client import DetectorClient
from fedwarden_aggregator.enrolment import enrolment_service
from fedwarden_aggregator.membership import Membership
from fedwarden_aggregator.mlflow_logger import log_to_mlflow
from fedwarden_aggregator.servicer import AggregatorServicer
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.stall_monitor import monitor_stalls
from fedwarden_aggregator.state import StateFolder
from fedwarden_aggregator.statistics_servicer import StatisticsServicer
from fedwarden_aggregator.study import Study
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving import Server, Service
from fedwarden_serving.health import HealthProbe
from fedwarden_serving.revocation import Revocations
from fedwarden_serving.site_authority import SiteAuthority
from fedwarden_serving.webhook_endpoint import WebhookEndpoint


@asynccontextmanager
async def serve(
    settings: AggregatorSettings, receiver: WebhookEndpoint | None = None
) -> AsyncIterator[Server]:
    """Run the federation's rounds and serve its workers, from wherever `state_dir` left off."""
    tls = tls_of(settings.tls)

    def check_detector() -> None:
        try:
            probe()
        except FedwardenError as error:
            coordinator.detector_problem = f"The detector cannot be used: {error}"
            raise
        coordinator.detector_problem = ""

    # Closed in reverse, so the folder stays locked until the last thread has stopped writing.
    async with AsyncExitStack() as stack:
        bucket = settings.bucket(settings.federation)
        state = stack.enter_context(
            StateFolder(settings.state_dir, settings.federation, bucket=bucket)
        )
        stack.enter_context(log_to_mlflow(settings, state.journal))
        # Uploads that wait for the storage leave threads for the journal.
        disk = ThreadPool("disk", 8 + settings.concurrent_uploads)
        stack.push_async_callback(disk.close, settings.hang_up)
        detector = DetectorClient(settings, Bookmark(state.bookmark))
        stack.push_async_callback(detector.close)
        probe = HealthProbe(settings.detector, tls)
        stack.callback(probe.close)
        sites = _site_authority(settings)
        more_lists = [sites.revocation_list] if sites else []
        revocations = Revocations("aggregator", settings, *more_lists)
        members = Membership(state.journal, detector, disk, revocations, settings.absent_seconds)
        study = Study(settings, settings.study, state, disk) if settings.study else None
        coordinator = Coordinator(settings, state, members, detector, disk, study)
        servicer = AggregatorServicer(settings, coordinator, state.journal, detector, disk)
        descriptor = aggregator_pb2.DESCRIPTOR.services_by_name["AggregatorService"]
        services = [Service(descriptor, servicer, check_detector)]
        if sites:
            # A thread of its own, so that no holder of an invitation can delay the rounds.
            enrolling = ThreadPool("enrolment", 1)
            stack.push_async_callback(enrolling.close)
            services.append(enrolment_service(sites, enrolling))
        statistics = StatisticsServicer(settings, study)
        services.append(
            Service(statistics_pb2.DESCRIPTOR.services_by_name["StatisticsService"], statistics)
        )
        server = Server("aggregator", settings, services, revocations, sites.root if sites else b"")
        if receiver:
            await stack.enter_async_context(monitor_stalls(settings, coordinator, receiver))
        await stack.enter_async_context(server)
        stack.callback(servicer.release_waiting_workers)
        stack.callback(statistics.release_waiting_workers)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.callback(tasks.create_task(coordinator.run()).cancel)
        stack.callback(tasks.create_task(coordinator.keep_metrics_current()).cancel)
        yield server


def _site_authority(settings: AggregatorSettings) -> SiteAuthority | None:
    if settings.enrolment is None or settings.tls is None:
        return None
    return SiteAuthority(settings.enrolment, settings.federation, datetime.now(UTC))
