"""Real servers in the test's own process, on an event loop in another thread."""

import asyncio
import functools
import threading
from contextlib import contextmanager

import structlog

# Into pytest's captured log, and not into the output of a command under test.
structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())


@functools.cache
def _loop():
    # One for all servers, since grpc.aio shares its poller between event loops.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@contextmanager
def in_thread(serving):
    """Enter an async context manager, such as a service's `serve(settings)`; yield its server."""
    entered, leave = threading.Event(), asyncio.Event()
    servers = []

    async def hold():
        async with serving as server:
            servers.append(server)
            entered.set()
            await leave.wait()

    future = asyncio.run_coroutine_threadsafe(hold(), _loop())
    future.add_done_callback(lambda _: entered.set())
    entered.wait()
    try:
        yield servers[0] if servers else future.result()
    finally:
        _loop().call_soon_threadsafe(leave.set)
        future.result()
