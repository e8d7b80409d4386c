"""Running the unfinished part of a grid in worker processes, or on a Ray cluster."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedwarden.config.addresses import split_address
from fedwarden.config.plugins import load_object
from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden_lab.experiment import Experiment
from fedwarden_lab.kinds import KINDS, Point
from fedwarden_lab.results import Results, write_result
from fedwarden_lab.spec import Spec

WORKER_ENVIRONMENT = {
    # One thread a run: runs fill the cores better than threads, and rounding stays the same.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would return each step's activations to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


_Result = tuple[Mapping[str, Any], dict[str, Any]] | str
"""A run's figures and the facts about it, or why it failed."""


@dataclass(frozen=True)
class Finished:
    point: Point[Any]
    error: str
    """Why the run failed, or empty."""


def pending(
    experiment: Experiment, results: Results, shard: tuple[int, int] = (0, 1), fresh: bool = False
) -> list[Point[Any]]:
    """The runs of shard i of n that have no result. A run in several cells is listed once."""
    distinct: dict[Path, Point[Any]] = {}
    for point in experiment.points:
        distinct.setdefault(results.path(point.spec), point)
    own = list(distinct.values())[shard[0] :: shard[1]]
    if fresh:
        return own
    for point in own:
        results.fetch_from_cache(point.spec)
    return [point for point in own if results.read(point.spec) is None]


def execute(
    kind: str, points: Sequence[Point[Any]], results: Results, jobs: int, device: str
) -> Iterator[Finished]:
    """Yield each run as it ends. One that fails does not stop the others."""
    _check_device(device)
    with _workers(max(1, min(jobs, len(points)))) as pool:
        futures = {
            pool.submit(_run, kind, each.spec, results.data, device, results.path(each.spec)): each
            for each in points
        }
        try:
            for future in as_completed(futures):
                yield _finished(futures[future], future.result(), results)
        except BrokenProcessPool as error:
            raise UnavailableError(
                "A worker process was killed, most often for lack of memory. Finished runs are "
                "kept: run again with fewer --jobs."
            ) from error


def execute_on_ray(
    kind: str,
    points: Sequence[Point[Any]],
    results: Results,
    jobs: int | None,
    device: str,
    address: str,
) -> Iterator[Finished]:
    """The same on a cluster's nodes, by default on all of its cores. Results are written here."""
    split_address(address)
    from fedwarden.cluster.ray import RayConnection

    if not points:
        return
    work = partial(_run_on_node, kind, tuple(each.resolve() for each in results.data), device)
    runs = [(each.spec, each.spec.fingerprint(results.data)) for each in points]
    with closing(RayConnection.to(address)) as cluster:
        most, gpus = jobs or max(1, cluster.cores()), int(device.startswith("cuda"))
        for index, outcome in cluster.as_completed(work, runs, most, gpus):
            spec = points[index].spec
            yield _finished(points[index], _keep(results.path(spec), spec, outcome), results)


def _finished(point: Point[Any], error: str, results: Results) -> Finished:
    if not error:
        results.store_in_cache(point.spec)
    return Finished(point, error)


def _check_device(device: str) -> None:
    try:
        torch.empty(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {device!r} cannot be used: {error}") from error


@contextmanager
def _workers(count: int) -> Iterator[ProcessPoolExecutor]:
    environment, others = dict(os.environ), set(multiprocessing.active_children())
    os.environ.update(WORKER_ENVIRONMENT)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        os.environ.clear()
        os.environ.update(environment)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def follow_parent() -> None:
        if (parent := multiprocessing.parent_process()) is not None:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def _run(kind: str, spec: Spec, folders: tuple[Path, ...], device: str, path: Path) -> str:
    return _keep(path, spec, _result(kind, spec, folders, device))


def _run_on_node(
    kind: str, folders: tuple[Path, ...], device: str, run: tuple[Spec, str]
) -> _Result:
    spec, fingerprint = run
    if spec.fingerprint(folders) != fingerprint:
        raise InputError("A Ray node has other data than this machine: give each the same files.")
    return _result(kind, spec, folders, device)


def _result(kind: str, spec: Spec, folders: tuple[Path, ...], device: str) -> _Result:
    try:
        data, start = spec.read(folders), time.process_time()
        figures = load_object(KINDS[kind]).run(spec, data, device)
        seconds = round(time.process_time() - start, 2)
        return figures, {"train_samples": len(data.train), "device": device, "cpu_seconds": seconds}
    except (FedwardenError, OSError) as error:
        return str(error)
    except Exception:
        return traceback.format_exc()


def _keep(path: Path, spec: Spec, outcome: _Result) -> str:
    if isinstance(outcome, str):
        return outcome
    try:
        write_result(path, spec, outcome[0], **outcome[1])
    except OSError as error:
        return str(error)
    return ""
