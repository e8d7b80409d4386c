"""The memory that processes hold."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

_SAMPLE_SECONDS = 0.005


def private(process: psutil.Process) -> int:
    """Resident memory without mapped files, whose pages the kernel can drop."""
    info = process.memory_info()
    return int(info.rss - info.shared)


@contextmanager
def peaks_of(processes: Mapping[str, psutil.Process]) -> Iterator[dict[str, int]]:
    peaks, done = dict.fromkeys(processes, 0), threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            for name, process in processes.items():
                peaks[name] = max(peaks[name], private(process))

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield peaks
        finally:
            done.set()
        sampling.result()
