"""Sites on this machine, which train through a forwarded port of the aggregator's pod."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from benchmarks.ports import free_address

from fedwarden.data import load_dataset
from fedwarden_worker import Worker
from support.deployed import ROOT

SUBSET = ROOT / "tools/fedwarden_lab/demo/data/train.npz"
NAMES = [f"clinic-{number}" for number in range(4)]


def store_clean_set(namespace):
    """Put ten images of each class, which no site has, in the Secret `federation-data`."""
    data, clean = load_dataset(SUBSET), namespace.folder / "clean.npz"
    rows = np.concatenate([np.flatnonzero(data.y == label)[-10:] for label in range(10)])
    np.savez(clean, x=data.x[rows], y=data.y[rows])
    namespace("create", "secret", "generic", "federation-data", f"--from-file={clean}")


class Sites(ExitStack):
    """They start when it is entered, and reach the aggregator only while they are `connected`."""

    def __init__(self, namespace, build, **options):
        super().__init__()
        self._namespace, self._build, self._options = namespace, build, options
        self._addresses = {name: free_address() for name in NAMES}

    def __enter__(self):
        from torch.optim import SGD

        from fedwarden_worker.trainer import TorchTrainer

        data, self._results = load_dataset(SUBSET), []
        identities = {name: self._namespace.identity("worker", name) for name in NAMES}
        pool = self.enter_context(ThreadPoolExecutor(len(NAMES)))
        for number, (name, address) in enumerate(self._addresses.items()):
            own = slice(400 * number, 400 * (number + 1))
            train = TorchTrainer(self._build(), data.x[own], data.y[own], partial(SGD, lr=0.05))
            options = {"tls": identities[name], "timeout": 600, "state_dir": None} | self._options
            worker = Worker(address, train, **options)
            self.callback(worker.stop)
            self._results.append(pool.submit(worker.run))
        return self

    @contextmanager
    def connected(self, target="service/aggregator-public"):
        """A forward ends with its pod, so a new pod needs this again."""
        with ExitStack() as stack:
            for address in self._addresses.values():
                stack.enter_context(self._namespace.forward(target, 50050, address.split(":")[1]))
            yield

    def models(self):
        """What each site has once the run is over."""
        return [each.result(600) for each in self._results]

    def accuracy(self, weights):
        """On the last images of the data, on which no site trains."""
        import torch

        data, model = load_dataset(SUBSET), self._build()
        model.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        with torch.no_grad():
            guesses = model(torch.as_tensor(data.x[-500:]) / 255).argmax(1).numpy()
        return float(np.mean(guesses == data.y[-500:]))
