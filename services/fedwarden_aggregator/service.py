"""Putting the aggregator together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fedwarden.config.settings import tls_of
from fedwarden.errors import FedwardenError
from fedwarden.stores.bookmark import Bookmark
from fedwarden.v1 import aggregator_pb2
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.detector_client import DetectorClient
from fedwarden_aggregator.membership import Membership
from fedwarden_aggregator.servicer import AggregatorServicer
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.stall_monitor import monitor_stalls
from fedwarden_aggregator.state import StateFolder
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving import Server, Service
from fedwarden_serving.health import HealthProbe
from fedwarden_serving.revocation import Revocations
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
        # Uploads that wait for the storage leave threads for the journal.
        disk = ThreadPool("disk", 8 + settings.concurrent_uploads)
        stack.push_async_callback(disk.close, settings.hang_up)
        detector = DetectorClient(settings, Bookmark(state.bookmark))
        stack.push_async_callback(detector.close)
        probe = HealthProbe(settings.detector, tls)
        stack.callback(probe.close)
        revocations = Revocations("aggregator", settings)
        members = Membership(state.journal, detector, disk, revocations, settings.absent_seconds)
        coordinator = Coordinator(settings, state, members, detector, disk)
        servicer = AggregatorServicer(settings, coordinator, state.journal, detector, disk)
        descriptor = aggregator_pb2.DESCRIPTOR.services_by_name["AggregatorService"]
        services = [Service(descriptor, servicer, check_detector)]
        server = Server("aggregator", settings, services, revocations)
        if receiver:
            await stack.enter_async_context(monitor_stalls(settings, coordinator, receiver))
        await stack.enter_async_context(server)
        stack.callback(servicer.release_waiting_workers)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.callback(tasks.create_task(coordinator.run()).cancel)
        stack.callback(tasks.create_task(coordinator.keep_metrics_current()).cancel)
        yield server
