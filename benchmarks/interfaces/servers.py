"""A project's three services on a thread, so that this process's CPU time covers both ends."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.interfaces.cases import Peer
from benchmarks.ports import free_address
from fedwarden.config.settings import load_settings, tls_of
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.servers import serve_all
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving.health import HealthProbe

CONFIG = Path("fedwarden.toml")


@dataclass(frozen=True)
class Servers:
    aggregator: str
    detector: str
    reputation: str
    empty_call: Peer


@contextmanager
def serving(**aggregator: Any) -> Iterator[Servers]:
    """The services of the current folder's settings, on free ports of loopback."""
    config, addresses = CONFIG.resolve(), [free_address() for _ in range(3)]
    first = load_settings(
        AggregatorSettings, "aggregator", config, listen=addresses[0], **aggregator
    )
    services = serve_all(
        first,
        load_settings(DetectorSettings, "detector", config, listen=addresses[1]),
        load_settings(ReputationSettings, "reputation", config, listen=addresses[2]),
    )
    started: Future[None] = Future()
    leave = threading.Event()

    async def serve() -> None:
        async with services:
            started.set_result(None)
            await asyncio.to_thread(leave.wait)

    probe = HealthProbe(addresses[2], tls_of(first.tls), 60)
    with ThreadPoolExecutor(1) as thread, closing(probe):
        running = thread.submit(asyncio.run, serve())
        running.add_done_callback(lambda _: started.done() or started.set_result(None))
        try:
            started.result()
            if not running.done():
                yield Servers(*addresses, Peer("a health check", probe))
        finally:
            leave.set()
            running.result()
