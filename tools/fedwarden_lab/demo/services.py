"""The demo's services as processes on loopback, and its workers as threads that dial them."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from fedwarden.errors import UnavailableError
from fedwarden.wire.progress import Status, StatusClient
from fedwarden_lab.demo import files
from fedwarden_lab.demo.settings import MODEL
from fedwarden_lab.demo.sites import DemoFederation
from fedwarden_serving.processes import ServiceProcess
from fedwarden_worker import Worker

DEFENDED, UNDEFENDED = "default", "undefended"
STORE = "reputation.sqlite"

_SETTINGS = f"""
[reputation]
listen = "127.0.0.1:0"
stop_seconds = 0
sqlite_path = "{STORE}"
retention = 100_000

[detector]
listen = "127.0.0.1:0"
stop_seconds = 0

[detector.federations.{DEFENDED}]
model = "{MODEL}"
clean_set = "{files.CLEAN_SET}"
test_set = "{files.TEST_SET}"
screen = "{files.SCREEN}"
policy_options.key = "demo"

[detector.federations.{UNDEFENDED}]
model = "{MODEL}"
test_set = "{files.TEST_SET}"
policy = "none"

[aggregator]
listen = "127.0.0.1:0"
stop_seconds = 0
initial_model = "{files.INITIAL_MODEL}"
quorum = 1
"""
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 120


class Services:
    """Whatever it starts stops when `stack` closes, or when this process dies."""

    def __init__(self, demo: DemoFederation, scratch: Path, logs: Path, stack: ExitStack) -> None:
        self._demo, self._scratch, self._logs = demo, scratch, logs
        self._config = scratch / "fedwarden.toml"
        self._config.write_text(_SETTINGS)
        reputation = stack.enter_context(self._start("reputation"))
        files.write_files(demo, scratch)
        detector = self._start("detector", f"--reputation={reputation.wait_listening()}")
        self._shared = [reputation, stack.enter_context(detector)]
        self._detector = detector.wait_ready()

    def state_dir(self, federation: str) -> Path:
        return self._scratch / federation

    def run(self, federation: str, watch: Callable[[Status], None]) -> Status:
        """Train one federation to its end, with an aggregator of its own."""
        demo = self._demo
        aggregator = self._start(
            "aggregator",
            f"--detector={self._detector}",
            federation=federation,
            state_dir=self.state_dir(federation),
            rounds=demo.spec.rounds,
            min_clients=len(demo.sites),
        )
        with aggregator, ThreadPoolExecutor(len(demo.sites)) as threads, ExitStack() as stack:
            address, functions = aggregator.wait_ready(), demo.training_functions()
            client = stack.enter_context(closing(StatusClient(address)))
            runs = []
            for site in demo.sites:
                train, images = functions[site.name], site.samples.x
                worker = Worker(address, train, client_id=site.name, images=images, state_dir=None)
                stack.callback(worker.stop)
                runs.append(threads.submit(worker.run))
            finished, moved = 0, time.monotonic()
            while True:
                ended = [run.result() for run in runs if run.done()]
                _require_running([*self._shared, aggregator])
                watch(status := client.read())
                if len(ended) == len(runs):
                    return status
                if status.finished_rounds > finished:
                    finished, moved = status.finished_rounds, time.monotonic()
                elif time.monotonic() - moved > _PATIENCE_SECONDS:
                    raise UnavailableError(
                        f"Round {finished + 1} is stuck; the logs are in {self._logs}. "
                        f"{status.problem or status.waiting_for}"
                    )
                time.sleep(_POLL_SECONDS)

    def _start(self, name: str, *arguments: str, **settings: object) -> ServiceProcess:
        # The user's variables might name a real deployment's Redis. An empty one is not read.
        env = {key: "" for key in os.environ if key.upper().startswith("FEDWARDEN_")}
        env |= {f"FEDWARDEN_{name}__{key}".upper(): str(value) for key, value in settings.items()}
        # For so small a model, more threads only take the cores from the other processes.
        env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        log = self._logs / f"{name}.log"
        return ServiceProcess(name, f"--config={self._config}", *arguments, log=log, env=env)


def _require_running(services: list[ServiceProcess]) -> None:
    for service in services:
        if service.process.poll() is not None:
            raise UnavailableError(f"The {service.name} has stopped: see {service.log}.")
