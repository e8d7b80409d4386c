"""Work on a Ray cluster, which this process reaches as a client.

A client needs no Ray node beside it, and outlives the cluster's head.
"""

import logging
import os
import re
import socket
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain, islice
from typing import Any, TypeVar, cast

from fedwarden.config.addresses import require_ray_tls, split_address
from fedwarden.errors import FedwardenError, InputError, UnavailableError, needs_extra
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import Job
from fedwarden.stored_weights import StoredWeights

# Otherwise a call that finds the connection closed would start a cluster in this process.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
with needs_extra("ray"):
    import ray
    from ray.exceptions import GetTimeoutError, RayError

# Each task carries its own part of the global model, so there is nothing to share.
warnings.filterwarnings("ignore", "More than 10MB of messages have been created")

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_VERSION = version("fedwarden")
_CONNECT_SECONDS = 10
_READERS = 8
"""How many updates one task fetches at once, to hide the storage's latency."""


class RayConnection:
    """Ray allows a process one connection, which its threads share. A broken one is made anew."""

    _lock = threading.Lock()
    _current: "RayConnection | None" = None

    def __init__(self, address: str) -> None:
        self._address = address
        if ray.is_initialized():
            raise InputError("This process uses Ray already: call ray.shutdown() first.")
        try:
            # Ray would wait for half a minute, and then not say why.
            host, port = split_address(address)
            socket.create_connection((host.strip("[]"), port), _CONNECT_SECONDS).close()
            ray.init(f"ray://{address}", log_to_driver=False, logging_level=logging.ERROR)
            self._task = ray.remote(_call)
        except Exception as error:
            ray.shutdown()
            raise self._unavailable(error) from error

    @classmethod
    def to(cls, address: str) -> "RayConnection":
        if (other := cls._current) and other._address != address:
            other.close()
        with cls._lock:
            cls._current = cls._current or cls(address)
            return cls._current

    @classmethod
    def disconnect(cls) -> None:
        """End the work under way. Later work connects again."""
        if current := cls._current:
            current.close()

    def close(self) -> None:
        with self._lock:
            if RayConnection._current is self:
                RayConnection._current = None
                ray.shutdown()

    def cores(self) -> int:
        with self._translating_errors():
            return int(ray.cluster_resources().get("CPU", 0))  # type: ignore[no-untyped-call]

    def in_order(
        self, work: Callable[[_Job], _Result], jobs: Iterable[_Job], seconds: float
    ) -> Iterator[_Result]:
        """The results, each within `seconds` of the last. Few jobs are drawn ahead of them."""
        running: deque[Any] = deque()
        most = 2 * max(1, self.cores())
        with self._cancelling(running):
            for job in jobs:
                running.append(self._submit(work, job))
                if len(running) > most:
                    yield self._result(running[0], seconds)
                    running.popleft()
            while running:
                yield self._result(running[0], seconds)
                running.popleft()

    def as_completed(
        self, work: Callable[[_Job], _Result], jobs: Iterable[_Job], most: int, gpus: int = 0
    ) -> Iterator[tuple[int, _Result]]:
        """Each job's index and result as it ends, with `most` of them under way."""
        running: dict[Any, int] = {}
        waiting = enumerate(jobs)
        with self._cancelling(running):
            while True:
                for index, job in islice(waiting, most - len(running)):
                    running[self._submit(work, job, gpus)] = index
                if not running:
                    return
                with self._translating_errors():
                    ended, _ = ray.wait(list(running), timeout=5)
                for task in ended:
                    yield running.pop(task), self._result(task, None)

    def _submit(self, work: Callable[[_Job], object], job: _Job, gpus: int = 0) -> Any:
        task = self._task.options(num_gpus=gpus) if gpus else self._task
        with self._translating_errors():
            return task.remote(_VERSION, work, job)

    def _result(self, task: Any, seconds: float | None) -> Any:
        with self._translating_errors():
            try:
                result = ray.get(task, timeout=seconds)
            except GetTimeoutError:
                raise UnavailableError(
                    f"The Ray cluster at {self._address} has ended no task in {seconds:g} s, with "
                    f"{self.cores()} cores alive: add workers, or raise ray.task_seconds."
                ) from None
        if isinstance(result, FedwardenError):
            raise result
        return result

    @contextmanager
    def _cancelling(self, running: Iterable[Any]) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(UnavailableError), self._translating_errors():
                for task in running:
                    ray.cancel(task)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        if RayConnection._current is not self:
            raise UnavailableError(f"The connection to Ray at {self._address} was closed.")
        try:
            yield
        except FedwardenError:
            raise
        except Exception as error:
            if not isinstance(error, RayError):  # The connection failed, not a task.
                self.close()
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception) -> UnavailableError:
        text = str(getattr(error, "cause", None) or error).strip()
        # A traceback has its cause in the last line. A gRPC error has only a bracket there.
        details = re.search(r'details = "(.+)"', text) if text.endswith(">") else None
        cause = details[1] if details else text.rpartition("\n")[2]
        return UnavailableError(f"The Ray cluster at {self._address} cannot be used: {cause:.500}")


@dataclass(frozen=True)
class RayExecutor:
    """Runs a pass where each task reads its own ranges of the stored updates.

    Ray repeats the task of a worker that died. A pass that cannot end raises `UnavailableError`.

    Args:
        address: `host:port` of the head's client server. It connects on first use.
        job_bytes: About how much one task reads.
        task_seconds: How long to wait for the next task to end.
        insecure: Allow a head beyond loopback without `RAY_USE_TLS`, which is otherwise refused.
    """

    address: str
    job_bytes: int = 2**28
    task_seconds: float = 120.0
    insecure: bool = False

    def __post_init__(self) -> None:
        require_ray_tls(self.address, insecure=self.insecure)

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        jobs = iter(jobs)
        first = cast(list[Job], list(islice(jobs, 1)))
        every = chain(cast(list[_Job], first), jobs)
        # Updates that are in this process are processed faster than they could be sent.
        if not any(isinstance(member, StoredWeights) for job in first for member in job.members):
            return Threads().map(work, every)
        connection = RayConnection.to(self.address)
        return connection.in_order(partial(_read_then, work), every, self.task_seconds)


def _call(caller_version: str, work: Callable[[Any], Any], job: Any) -> Any:
    """An expected error is returned, since Ray would wrap it in a traceback."""
    if caller_version != _VERSION:
        return UnavailableError(f"A Ray worker has fedwarden {_VERSION}: give it {caller_version}.")
    try:
        return work(job)
    except FedwardenError as error:
        return error


def _read_then(work: Callable[[Any], _Result], job: Job) -> _Result:
    with ThreadPoolExecutor(_READERS) as pool:
        return work(job.loaded(pool.map))
