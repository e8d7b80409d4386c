"""The checkpoints and moments of a state folder, each checked against what the journal recorded."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedwarden.errors import FedwardenError, FormatError, InputError
from fedwarden.tensors import Arrays
from fedwarden_aggregator.checkpoints import (
    DamagedModelError,
    Label,
    Model,
    label_of,
    load_model,
    save_model,
)
from fedwarden_aggregator.journal import Journal

MODELS, MOMENTS = "checkpoints", "optimizer"


def file_name(kind: str, number: int) -> str:
    return f"{kind}/{number:06}.safetensors"


def rounds_on_disk(folder: Path, kind: str = MODELS) -> list[int]:
    stems = (path.stem for path in (folder / kind).glob("*.safetensors"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


class Shelf:
    """Without a journal, a file is checked by its own checksum and label alone."""

    def __init__(self, folder: Path, journal: Journal | None) -> None:
        self._folder, self._journal = folder, journal

    def model(self, number: int) -> Model:
        """The model after a round, or a `FormatError` with the way on."""
        return self._advised(MODELS, number)

    def moments(self, number: int) -> Arrays:
        """The server optimiser's state after a round. Empty if it had none."""
        return self._advised(MOMENTS, number).arrays if self.expects(MOMENTS, number) else {}

    def expects(self, kind: str, number: int) -> bool:
        """Whether there is such a file, or ought to be."""
        return (kind, number) in self._recorded() or self.path(kind, number).exists()

    def path(self, kind: str, number: int) -> Path:
        return self._folder / file_name(kind, number)

    def rounds(self, kind: str = MODELS) -> list[int]:
        """Those that have a file or ought to, so that losing one changes no decision."""
        recorded = (number for found, number in self._recorded() if found == kind)
        return sorted({*recorded, *rounds_on_disk(self._folder, kind)})

    def save(self, kind: str, number: int, model: Model) -> None:
        assert self._journal is not None
        run, name = self._journal.progress().run, file_name(kind, number)
        checksum = save_model(self.path(kind, number), model, run=run, name=name)
        self._journal.record_files({(kind, number): checksum})

    def labels(self) -> Iterator[tuple[tuple[str, int], Label]]:
        """What each readable file says of itself, the newest checkpoint last."""
        for kind in (MOMENTS, MODELS):
            for number in rounds_on_disk(self._folder, kind):
                with suppress(FedwardenError):
                    yield (kind, number), label_of(self.path(kind, number))

    def adopt(self) -> None:
        """Record the finished rounds' files that have no record, as in a folder of format 1."""
        assert self._journal is not None
        finished, recorded = self._journal.progress().finished, self._recorded()
        self._journal.record_files(
            {
                key: label.checksum
                for key, label in self.labels()
                if key not in recorded and key[1] <= finished
                if label.checksum and label.name in ("", file_name(*key))
            }
        )

    def verify(self, number: int) -> None:
        """Raise unless training can go on from this round."""
        self._load(MODELS, number)
        if self.expects(MOMENTS, number):
            self._load(MOMENTS, number)

    def is_sound(self, number: int) -> bool:
        try:
            self.verify(number)
        except FedwardenError:
            return False
        return True

    def is_ahead(self, rounds: list[int]) -> bool:
        """Whether these checkpoints come from rounds that the journal knows nothing of."""
        if self._journal is None:
            return True
        progress = self._journal.progress()
        return max(rounds, default=0) > progress.finished + progress.sealed

    def candidates(self) -> list[int]:
        """The rounds that a rollback may name: finished ones, or any if the journal is behind."""
        rounds = rounds_on_disk(self._folder)
        if self._journal is None or self.is_ahead(rounds):
            return rounds
        finished = self._journal.progress().finished
        return [number for number in rounds if number <= finished]

    def advice(self) -> str:
        newest = next(filter(self.is_sound, reversed(self.candidates())), None)
        if newest is None:
            return (
                f"No checkpoint is sound: restore {self._folder}, or move it away to start afresh."
            )
        return (
            "Restore it, or go on from the newest sound checkpoint: with the aggregator stopped, "
            f"run `fedwarden rollback {newest}`."
        )

    def _recorded(self) -> dict[tuple[str, int], str]:
        return self._journal.files() if self._journal else {}

    def _advised(self, kind: str, number: int) -> Model:
        try:
            return self._load(kind, number)
        except (DamagedModelError, InputError) as error:
            raise FormatError(f"{error} {self.advice()}") from error

    def _load(self, kind: str, number: int) -> Model:
        path = self.path(kind, number)
        model, label = load_model(path), label_of(path)
        if label.name not in ("", file_name(kind, number)):
            raise DamagedModelError(f"The model {path} was written as {label.name!r:.100}.")
        if self._recorded().get((kind, number), label.checksum) != label.checksum:
            raise DamagedModelError(
                f"The model {path} is not the one that this run wrote after round {number}."
            )
        return model
