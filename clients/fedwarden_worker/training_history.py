"""The rounds that a site trained for, so that it can repeat them on its rows alone."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedwarden.errors import FormatError, check_format
from fedwarden.tensors import Array, as_arrays, as_torch
from fedwarden_worker.site_folder import write_file
from fedwarden_worker.task import Task

FORMAT_VERSION = 1
_VERSION_KEY = "fedwarden.format"


@dataclass(frozen=True)
class TrainedRound:
    round: int
    seed: int
    config: dict[str, Any]
    seconds: float

    def task(self, weights: dict[str, Array]) -> Task:
        return Task(self.round, weights, self.seed, self.config)


class TrainingHistory:
    """It lies in the site's folder, and outlasts restarts."""

    def __init__(self, folder: Path) -> None:
        self._file, self._initial = folder / "rounds.json", folder / "initial.safetensors"
        self.rounds: list[TrainedRound] = []
        if self._file.exists():
            with _reading(self._file):
                stored = json.loads(self._file.read_bytes())
                check_format(stored["version"], FORMAT_VERSION, str(self._file))
                self.rounds = [TrainedRound(**each) for each in stored["rounds"]]

    def keep_initial(self, weights: dict[str, Array]) -> None:
        """Store the weights from which the site would have started alone."""
        tensors = {name: as_torch(array.copy()) for name, array in weights.items()}
        write_file(self._initial, save(tensors, {_VERSION_KEY: str(FORMAT_VERSION)}))

    def has_initial(self) -> bool:
        return self._initial.exists()

    def initial(self) -> dict[str, Array] | None:
        if not self.has_initial():
            return None
        with _reading(self._initial), safe_open(self._initial, "pt") as file:
            check_format(int(file.metadata()[_VERSION_KEY]), FORMAT_VERSION, str(self._initial))
            names = file.keys()
            return as_arrays({name: file.get_tensor(name).clone() for name in names})

    def add(self, task: Task, seconds: float) -> None:
        """A round that comes again, as after a rollback, replaces itself and all later ones."""
        self.rounds = [each for each in self.rounds if each.round < task.round]
        self.rounds.append(TrainedRound(task.round, task.seed, dict(task.config), seconds))
        stored = {"version": FORMAT_VERSION, "rounds": list(map(asdict, self.rounds))}
        write_file(self._file, json.dumps(stored).encode())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise FormatError(
            f"{path} is damaged: {error}. Delete it: it serves only the comparison at the end."
        ) from error
