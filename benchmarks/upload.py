"""Uploads through the real aggregator, beside the same bytes through raw grpcio."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from statistics import median

import grpc
import psutil

from benchmarks import models, sink
from benchmarks.measuring import MIB, Line, Scale, require
from benchmarks.services import Services, cpu_seconds_of
from fedwarden.wire.tensors import cut_payload

_RAW_CHUNK_BYTES = MIB, 4 * MIB - 2**12
"""The two sizes that a worker sends. The peer is whichever is faster."""
_FLOORS = {False: 0.33, True: 0.12}
"""By the use of TLS. Uploads outrun a site's link, so these only show that they have become slower:
each is four fifths of the lowest ratio measured. Elapsed times vary too much to tell."""
_MEMORY = "/dev/shm"
"""A file system on which files are written as usual and a sync does nothing."""


@dataclass
class Transfers:
    """The elapsed time of each transfer, and the CPU time of both ends over all of them."""

    server_seconds: Callable[[], float]
    elapsed: list[float] = field(default_factory=list)
    cpu: float = 0.0

    def time(self, send: Callable[[], object]) -> None:
        self.cpu -= self.server_seconds() + time.process_time()
        start = time.perf_counter()
        send()
        self.elapsed.append(time.perf_counter() - start)
        self.cpu += time.process_time() + self.server_seconds()


def upload(scale: Scale) -> Iterator[Line]:
    arrays = models.weights(scale.model)
    cuts = [
        [b"".join(parts) for _, parts in cut_payload(arrays.values(), repeat(size))]
        for size in _RAW_CHUNK_BYTES
    ]
    size, count = sum(map(len, cuts[0])) / MIB, 3 * scale.repeats
    for work, tls in (("Upload, no TLS, no sync", False), ("Upload with TLS and the sync", True)):
        # One worker never sends, so that no review runs beside the uploads.
        services = Services(arrays, count + 1, tls=tls, parent=None if tls else _MEMORY)
        with services, _raw() as (send_raw, sink_seconds):
            sites = [services.join(number) for number in range(count + 1)]
            ours, task = Transfers(services.cpu_seconds), sites[0].task()
            raws = [Transfers(sink_seconds) for _ in cuts]
            send_raw(cuts[0])
            for site in sites[:count]:  # In turns, so that a change of load falls on both alike.
                ours.time(partial(site.upload, task, arrays))
                for raw, chunks in zip(raws, cuts, strict=True):
                    raw.time(partial(send_raw, chunks))
        rates = {
            "MiB/s": [size / median(each.elapsed) for each in (ours, *raws)],
            "MiB a CPU second": [size * count / each.cpu for each in (ours, *raws)],
        }
        for unit, (rate, *raw_rates) in rates.items():
            raw_rate = max(raw_rates)
            cells = f"{rate:.0f} {unit}", f"Raw grpcio, {raw_rate:.0f}"
            floor = _FLOORS[tls] if "CPU" in unit else -math.inf
            yield Line(work, *cells, rate / raw_rate, "× as fast", at_least=floor)


@contextmanager
def _raw() -> Iterator[tuple[Callable[[list[bytes]], None], Callable[[], float]]]:
    command, pipe = [sys.executable, sink.__file__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as server:
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

            def send(chunks: list[bytes]) -> None:
                received = int(channel.stream_unary(sink.METHOD)(iter(chunks)))
                require(received == sum(map(len, chunks)), "Raw grpcio lost bytes.")

            yield send, partial(cpu_seconds_of, psutil.Process(server.pid))
