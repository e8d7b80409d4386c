"""A small NumPy federation over real sockets: its model, its workers and its servers."""

import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

import numpy as np
from benchmarks.ports import free_address

from fedwarden import admin
from fedwarden.stores.remote import RemoteStore
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.v1.aggregator_pb2_grpc import AggregatorServiceStub
from fedwarden.wire.channel import Connection
from fedwarden.wire.progress import StatusClient
from fedwarden.wire.tensors import manifest_of
from fedwarden_aggregator.checkpoints import Model, load_model, save_model
from fedwarden_aggregator.service import serve
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import checkpoint_path
from fedwarden_cli.servers import serve_detector
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_worker import Task, Worker
from fedwarden_worker.session import Session
from support.certs import tls_table
from support.chunks import chunks_of
from support.serving import in_thread
from support.waiting import wait_until

INITIAL = {"bias": np.zeros(8, np.float32), "weight": np.zeros((8, 32), np.float32)}
_GOAL = {
    name: 100 * np.random.default_rng(0).standard_normal(array.shape, np.float32)
    for name, array in INITIAL.items()
}


def honest(task):
    """A noisy step toward one goal, which depends on the model and on the task's seed alone."""
    rng = np.random.default_rng(task.seed)
    step = {
        name: 0.001 * (_GOAL[name] - array) + 0.05 * rng.standard_normal(array.shape, np.float32)
        for name, array in task.weights.items()
    }
    return {name: task.weights[name] + step[name] for name in step}, 50 + task.seed % 50


def backwards(task):
    weights, count = honest(task)
    return {name: 2 * task.weights[name] - array for name, array in weights.items()}, count


def in_background(function):
    """A future of the result, from a thread that cannot keep the tests from exiting."""
    future = Future()

    def run():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Site:
    """A worker whose every step the test takes."""

    def __init__(self, address, name, tls=None):
        self.name, self.order = name, None
        self.session = Session(address, name, tls, 120)
        self.link = Connection(AggregatorServiceStub, address, tls, 120)

    def await_order(self):
        def ordered():
            self.order = self.session.await_task()
            return self.order.instruction == pb.INSTRUCTION_TRAIN

        wait_until(ordered)
        return self.order

    def train(self, function=honest):
        order = self.await_order()
        return function(Task(order.round, self.session.model(order.task_id), order.seed))

    def submit(self, result):
        return self.session.submit(self.order.task_id, *result)

    def play(self, function=honest):
        return self.submit(self.train(function))

    def messages(self, result, chunk_bytes=256):
        weights, count = result
        header = pb.SubmissionHeader(
            client_id=self.name,
            task_id=self.order.task_id,
            num_examples=count,
            manifest=manifest_of(weights),
        )
        chunks = (pb.SubmitUpdateRequest(chunk=each) for each in chunks_of(weights, chunk_bytes))
        return [pb.SubmitUpdateRequest(header=header), *chunks]

    def send(self, messages):
        """One attempt, whose failure is a `grpc.RpcError`."""
        return self.link.stub().SubmitUpdate(iter(messages), timeout=120).receipt

    def stall(self, result):
        """Send the start of an update, and then nothing until the call ends."""

        def start():
            yield from self.messages(result)[:2]
            ended.wait()

        ended = threading.Event()
        call = self.link.stub().SubmitUpdate.future(start())
        call.add_done_callback(lambda _: ended.set())
        return call

    def download_slowly(self):
        """Read the model's manifest, and none of its chunks."""
        request = pb.GetModelRequest(client_id=self.name, task_id=self.await_order().task_id)
        next(call := self.link.stub().GetModel(request))
        return call

    def close(self):
        self.session.stop()
        self.link.close()


class Federation(ExitStack):
    """What tests do with a federation. Subclasses start and stop its services."""

    def __init__(self, folder, *, certs=None, initial=INITIAL):
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.certs, self.state_dir = folder, certs, folder / "state"
        self.address, self.detector_address = free_address(), free_address()
        self.initial_model = folder / "initial.safetensors"
        save_model(self.initial_model, Model(initial))
        admin_tls = self.tls("operator", "admin")
        self._status = self.enter_context(closing(StatusClient(self.address, admin_tls, 120)))
        store = RemoteStore(self.detector_address, tls=admin_tls, timeout=120)
        self.store = self.enter_context(closing(store))

    def tls(self, name, role, federations=("default",)):
        return self.certs and self.certs.issue(name, role, federations)

    def site(self, name):
        site = self.enter_context(closing(Site(self.address, name, self.tls(name, "worker"))))
        site.session.join(None, [])
        return site

    def sites(self, names):
        return [self.site(name) for name in names]

    def run_worker(self, name, train=honest, **options):
        """A real worker in a thread, and the future of its `run`."""
        identity = {"tls": self.tls(name, "worker")} if self.certs else {"client_id": name}
        worker = Worker(
            self.address, train, **identity, **{"state_dir": self.folder / "sites"} | options
        )
        self.callback(worker.stop)
        return worker, in_background(worker.run)

    def status(self, after_round=0):
        return self._status.read(after_round)

    def wait_for(self, condition, timeout=120):
        """The first status that meets the condition."""
        return wait_until(lambda: condition(status := self.status()) and status, timeout)

    def wait_for_round(self, number):
        return self.wait_for(lambda status: status.finished_rounds >= number)

    def checkpoint(self, number):
        return load_model(checkpoint_path(self.state_dir, number)).arrays

    def spooled(self, pattern="*"):
        return list((self.state_dir / "updates").glob(pattern))

    def records(self):
        return dict(self.store.read("default", self.store.client_ids("default")).clients)

    def rulings(self):
        events = (entry.event for entry in self.store.history("default", limit=1000))
        return [event for event in events if hasattr(event, "verdicts")]

    def ban(self, name):
        admin.ban(self.store, "default", name, operator="operator", reason="A test.")

    def pardon(self, name):
        admin.pardon(self.store, "default", name, operator="operator", reason="A test.")


class InProcess(Federation):
    """The detector and the aggregator on threads of the test's process."""

    def __init__(
        self, folder, *, detector=None, certs=None, initial=INITIAL, receiver=None, **aggregator
    ):
        super().__init__(folder, certs=certs, initial=initial)
        self._receiver = receiver
        self._judging = {"policy": "none"} if detector is None else detector
        self._settings = {"rounds": 1, **aggregator}
        self._detector = self.enter_context(ExitStack())
        self._aggregator = self.enter_context(ExitStack())

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(self.close)
            self.start_detector()
            self.start_aggregator()
            undo.pop_all()
        return self

    def _server(self, name, listen):
        tls = self.tls(name, "service")
        return {"listen": listen, "stop_seconds": 0, "tls": tls and tls_table(tls)}

    def start_detector(self, **changes):
        self._judging = self._judging | changes
        settings = DetectorSettings(
            federations={"default": self._judging},
            **self._server("detector", self.detector_address),
        )
        store = ReputationSettings(sqlite_path=self.folder / "reputation.sqlite")
        self._detector.enter_context(in_thread(serve_detector(settings, store, self._receiver)))

    def stop_detector(self):
        self._detector.close()

    def start_aggregator(self, **changes):
        self._settings |= changes
        settings = AggregatorSettings(
            detector=self.detector_address,
            state_dir=self.state_dir,
            initial_model=self.initial_model,
            **self._server("aggregator", self.address),
            **self._settings,
        )
        self._aggregator.enter_context(in_thread(serve(settings, self._receiver)))

    def stop_aggregator(self):
        self._aggregator.close()
