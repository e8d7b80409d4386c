"""The checkpoints and moments of a state folder, each checked against what the journal recorded."""

from collections.abc import Iterator
from contextlib import suppress

from fedwarden.errors import FormatError, InputError
from fedwarden.tensors import Arrays
from fedwarden_aggregator.checkpoints import (
    DamagedModelError,
    Label,
    Model,
    encode_model,
    read_label,
    read_model,
)
from fedwarden_aggregator.disk import Place
from fedwarden_aggregator.journal import Journal

MODELS, MOMENTS = "checkpoints", "optimizer"


def file_name(kind: str, number: int) -> str:
    return f"{kind}/{number:06}.safetensors"


def stored_rounds(place: Place, kind: str = MODELS) -> list[int]:
    parts = (name.partition(".") for name in place.names(kind))
    return sorted(int(stem) for stem, _, end in parts if stem.isdecimal() and end == "safetensors")


class Shelf:
    """Without a journal, a file is checked by its own checksum and label alone.

    A bucket that cannot be reached is an `UnavailableError`, never a file that is not sound.
    """

    def __init__(self, place: Place, journal: Journal | None) -> None:
        self._place, self._journal = place, journal

    def model(self, number: int) -> Model:
        """The model after a round, or a `FormatError` with the way on."""
        return self._advised(MODELS, number)

    def moments(self, number: int) -> Arrays:
        """The server optimiser's state after a round. Empty if it had none."""
        return self._advised(MOMENTS, number).arrays if self.expects(MOMENTS, number) else {}

    def expects(self, kind: str, number: int) -> bool:
        """Whether there is such a file, or ought to be."""
        return (kind, number) in self._recorded() or self._place.exists(file_name(kind, number))

    def recorded_rounds(self, kind: str = MODELS) -> list[int]:
        """Those that ought to have a file, so that losing one changes no decision."""
        return sorted(number for found, number in self._recorded() if found == kind)

    def rounds(self, kind: str = MODELS) -> list[int]:
        """Those that have a file or ought to."""
        return sorted({*self.recorded_rounds(kind), *stored_rounds(self._place, kind)})

    def save(self, kind: str, number: int, model: Model) -> None:
        assert self._journal is not None
        name = file_name(kind, number)
        content, checksum = encode_model(model, self._journal.progress().run, name)
        self._place.write(name, content)
        self._journal.record_files({(kind, number): checksum})

    def labels(self) -> Iterator[tuple[tuple[str, int], Label]]:
        """What each readable file says of itself, the newest checkpoint last."""
        for kind in (MOMENTS, MODELS):
            for number in stored_rounds(self._place, kind):
                with suppress(FormatError, InputError):
                    yield (kind, number), read_label(self._place, file_name(kind, number))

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
        except (FormatError, InputError):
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
        rounds = stored_rounds(self._place)
        if self._journal is None or self.is_ahead(rounds):
            return rounds
        finished = self._journal.progress().finished
        return [number for number in rounds if number <= finished]

    def advice(self) -> str:
        newest = next(filter(self.is_sound, reversed(self.candidates())), None)
        if newest is None:
            where = self._place.where()
            return f"No checkpoint is sound: restore {where}, or move it away to start afresh."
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
        name = file_name(kind, number)
        path, (model, label) = self._place.where(name), read_model(self._place, name)
        if label.name not in ("", name):
            raise DamagedModelError(f"The model {path} was written as {label.name!r:.100}.")
        if self._recorded().get((kind, number), label.checksum) != label.checksum:
            raise DamagedModelError(
                f"The model {path} is not the one that this run wrote after round {number}."
            )
        return model


def move_files(source: Place, target: Place) -> None:
    """Move every checkpoint and its moments, unless the target has others. Safe to repeat."""

    def keys(place: Place) -> set[str]:
        kinds = (MODELS, MOMENTS)
        return {file_name(kind, each) for kind in kinds for each in stored_rounds(place, kind)}

    if not (ours := keys(source)):
        return
    theirs = keys(target)
    nested = ours <= theirs or theirs <= ours
    if not nested or any(source.read(key) != target.read(key) for key in ours & theirs):
        raise InputError(
            f"{source.where()} and {target.where()} have different checkpoints. Give this run a "
            f"storage.prefix of its own, or move {source.where(MODELS)} and {MOMENTS} away."
        )
    for key in sorted(ours - theirs):
        target.write(key, source.read(key))
    source.remove(sorted(ours))
