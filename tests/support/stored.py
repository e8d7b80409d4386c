"""Updates that are read by range, and an executor that sends everything through pickle."""

import pickle
from dataclasses import dataclass

import numpy as np

from fedwarden.stored_weights import StoredWeights
from fedwarden.tensors import as_arrays
from fedwarden.wire.tensors import PayloadLayout, manifest_of


class InFiles(StoredWeights):
    """One file a tensor. A line in `reads` gives the bytes of each request."""

    def __init__(self, folder, weights):
        arrays = as_arrays(weights)
        folder.mkdir()
        self._folder, self._specs = folder, PayloadLayout.of(manifest_of(arrays)).tensors
        for name, array in arrays.items():
            (folder / f"{name}.bin").write_bytes(array.tobytes())
        (folder / "reads").touch()

    @property
    def specs(self):
        return self._specs

    def read(self, spans):
        found = []
        for name, columns in spans:
            dtype, count = self._specs[name].dtype, columns.stop - columns.start
            offset = columns.start * dtype.itemsize
            found.append(np.fromfile(self._folder / f"{name}.bin", dtype, count, offset=offset))
        with (self._folder / "reads").open("a") as log:
            print(sum(part.nbytes for part in found), file=log)
        return found

    def reads(self):
        return list(map(int, (self._folder / "reads").read_text().split()))


@dataclass(frozen=True)
class Pickling:
    job_bytes: int = 1 << 25

    def map(self, work, jobs):
        for job in jobs:
            sent_work, sent_job = pickle.loads(pickle.dumps((work, job)))
            yield pickle.loads(pickle.dumps(sent_work(sent_job)))
