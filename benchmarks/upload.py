"""Uploads through the real aggregator, beside the same bytes through raw grpcio."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import grpc
import psutil

from benchmarks import models, sink
from benchmarks.measuring import MIB, Line, Scale, require
from benchmarks.services import Services, cpu_seconds_of
from fedwarden.wire.tensors import chunks_of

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
    chunks = [chunk.data for chunk in chunks_of(arrays)]
    size, count = sum(map(len, chunks)) / MIB, 3 * scale.repeats
    for work, tls in (("Upload, no TLS, no sync", False), ("Upload with TLS and the sync", True)):
        # One worker never sends, so that no review runs beside the uploads.
        services = Services(arrays, count + 1, tls=tls, parent=None if tls else _MEMORY)
        with services, _raw(chunks) as (send_raw, raw):
            sites = [services.join(number) for number in range(count + 1)]
            ours, task = Transfers(services.cpu_seconds), sites[0].task()
            send_raw()
            for site in sites[:count]:  # In turns, so that a change of load falls on both alike.
                ours.time(partial(site.upload, task, arrays))
                raw.time(send_raw)
        rates = {
            "MiB/s": [size / median(each.elapsed) for each in (ours, raw)],
            "MiB a CPU second": [size * count / each.cpu for each in (ours, raw)],
        }
        for unit, (rate, raw_rate) in rates.items():
            cells = f"{rate:.0f} {unit}", f"Raw grpcio, {raw_rate:.0f}"
            target = {} if tls else {"at_least": 0.5}
            yield Line(work, *cells, rate / raw_rate, "× as fast", **target)


@contextmanager
def _raw(chunks: list[bytes]) -> Iterator[tuple[Callable[[], None], Transfers]]:
    command, pipe = [sys.executable, sink.__file__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as server:
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

            def send() -> None:
                received = int(channel.stream_unary(sink.METHOD)(iter(chunks)))
                require(received == sum(map(len, chunks)), "Raw grpcio lost bytes.")

            yield send, Transfers(partial(cpu_seconds_of, psutil.Process(server.pid)))
