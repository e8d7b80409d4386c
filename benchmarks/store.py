"""What a large round and a large federation ask of Redis."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import redis

from benchmarks.measuring import Line, Scale, require
from benchmarks.ports import free_address
from fedwarden import LocalGuard, Update
from fedwarden.stores.records import Change, ClientRecord, FederationRecord
from fedwarden_reputation.redis_store import RedisStore

_LONGEST_MILLISECONDS = 50


def store(scale: Scale) -> Iterator[Line]:
    names = [f"client-{number}" for number in range(scale.known_clients)]
    rng, count = np.random.default_rng(0), scale.workers[1]
    base = {"weight": np.zeros(512)}
    updates = [Update(name, {"weight": rng.normal(size=512)}) for name in names[:count]]
    with _redis() as (url, raw), closing(RedisStore(url)) as direct:
        for revision in range(10):
            clients = dict.fromkeys(names[revision::10], ClientRecord())
            direct.commit("default", Change(revision, FederationRecord(revision + 1), clients))
        guard = LocalGuard(policy="hardened", store=direct)
        require(guard.eligible(names) == names, "A client in good standing is not eligible.")
        judge, choose = partial(guard.judge, base, updates), partial(guard.eligible, names)
        yield from _demands(f"Recording a round of {count}", count, judge, raw, scale)
        yield from _demands(f"Choosing among {len(names)}", len(names), choose, raw, scale)


def _demands(
    work: str, clients: int, run: Callable[[], object], raw: redis.Redis, scale: Scale
) -> Iterator[Line]:
    trips, seconds, connection = 0, {}, redis.connection.AbstractConnection
    send = connection.send_packed_command
    for _ in range(scale.repeats):
        raw.slowlog_reset()
        before = raw.info()
        with patch.object(connection, "send_packed_command", autospec=True) as sends:
            sends.side_effect = send
            run()
        after, trips = raw.info(), max(trips, sends.call_count)
        cpu = sum(after[key] - before[key] for key in ("used_cpu_sys", "used_cpu_user"))
        # Redis times a command by the wall clock, which other processes stretch. So each counts
        # at its fastest, and for no more than the CPU time of all of them together.
        for entry in raw.slowlog_get(-1):
            command = entry["command"]
            seconds[command] = min(entry["duration"] / 1e6, cpu, seconds.get(command, cpu))
    require(trips, "No round trip was seen.")
    yield Line(work, f"Round trips: {trips}", "", trips / clients, "a client", at_most=0.01)
    figure = 1000 * max(seconds.values(), default=0)
    yield Line(work, "Its longest command", "", figure, "ms or less", at_most=_LONGEST_MILLISECONDS)


@contextmanager
def _redis() -> Iterator[tuple[str, redis.Redis]]:
    address = free_address()
    host, port = address.split(":")
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--bind", host, "--port", port, "--dir", folder, "--save", ""]
        command += ["--slowlog-log-slower-than", "20", "--slowlog-max-len", "10000"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                with redis.Redis.from_url(url := f"redis://{address}") as raw:
                    while not _answers(raw):
                        require(server.poll() is None, "redis-server did not start.")
                        time.sleep(0.05)
                    yield url, raw
            finally:
                server.kill()


def _answers(raw: redis.Redis) -> bool:
    try:
        return bool(raw.ping())
    except redis.ConnectionError:
        return False
