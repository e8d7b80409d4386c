"""A run's checkpoints and optimiser states, each verified against the journal's checksum."""

from collections.abc import Iterator
from contextlib import suppress

from fedwarden.cluster.folder import Storage
from fedwarden.errors import FormatError, InputError
from fedwarden.tensors import Arrays
from fedwarden_aggregator.checkpoints import (
    CheckpointMetadata,
    DamagedModelError,
    Model,
    encode_model,
    read_metadata,
    read_model,
)
from fedwarden_aggregator.journal import Journal

MODELS, OPTIMIZER_STATE = "checkpoints", "optimizer"


class RecoveryError(FormatError):
    """The run cannot go on from its state folder. The message names the rollback that can."""


def file_name(kind: str, number: int) -> str:
    return f"{kind}/{number:06}.safetensors"


def stored_rounds(storage: Storage, kind: str = MODELS) -> list[int]:
    parts = (name.partition(".") for name in storage.names(kind))
    return sorted(int(stem) for stem, _, end in parts if stem.isdecimal() and end == "safetensors")


class CheckpointStore:
    """Without a journal, a file is checked by its own metadata alone.

    A bucket that cannot be reached is an `UnavailableError`, never a damaged file.
    """

    def __init__(self, storage: Storage, journal: Journal | None) -> None:
        self._storage, self._journal = storage, journal

    def model(self, number: int) -> Model:
        """The model after a round, or a `RecoveryError`."""
        return self._load_or_advise(MODELS, number)

    def optimizer_state(self, number: int) -> Arrays:
        """The server optimiser's state after a round. Empty if it had none."""
        if not self.expects(OPTIMIZER_STATE, number):
            return {}
        return self._load_or_advise(OPTIMIZER_STATE, number).arrays

    def expects(self, kind: str, number: int) -> bool:
        """Whether there is such a file, or ought to be."""
        return (kind, number) in self._recorded() or self._storage.exists(file_name(kind, number))

    def recorded_rounds(self, kind: str = MODELS) -> list[int]:
        """The rounds that ought to have a file, so that losing one changes no decision."""
        return sorted(number for found, number in self._recorded() if found == kind)

    def rounds(self, kind: str = MODELS) -> list[int]:
        """The rounds that have a file or ought to."""
        return sorted({*self.recorded_rounds(kind), *stored_rounds(self._storage, kind)})

    def save(self, kind: str, number: int, model: Model) -> None:
        assert self._journal is not None
        name = file_name(kind, number)
        content, checksum = encode_model(model, self._journal.progress().run, name)
        self._storage.write(name, content)
        self._journal.record_files({(kind, number): checksum})

    def metadata(self) -> Iterator[tuple[tuple[str, int], CheckpointMetadata]]:
        """Each readable file's kind, round and metadata, with the newest checkpoint last."""
        for kind in (OPTIMIZER_STATE, MODELS):
            for number in stored_rounds(self._storage, kind):
                with suppress(FormatError, InputError):
                    yield (kind, number), read_metadata(self._storage, file_name(kind, number))

    def record_untracked(self) -> None:
        """Record the finished rounds' files that the journal lacks, as a new one does."""
        assert self._journal is not None
        finished, recorded = self._journal.progress().finished, self._recorded()
        self._journal.record_files(
            {
                key: found.checksum
                for key, found in self.metadata()
                if key not in recorded and key[1] <= finished
                if found.checksum and found.name in ("", file_name(*key))
            }
        )

    def verify(self, number: int) -> None:
        """Raise unless training can go on from this round."""
        self._load(MODELS, number)
        if self.expects(OPTIMIZER_STATE, number):
            self._load(OPTIMIZER_STATE, number)

    def is_intact(self, number: int) -> bool:
        try:
            self.verify(number)
        except (FormatError, InputError):
            return False
        return True

    def is_ahead_of_journal(self, rounds: list[int]) -> bool:
        """Whether these checkpoints come from rounds that the journal knows nothing of."""
        if self._journal is None:
            return True
        progress = self._journal.progress()
        return max(rounds, default=0) > progress.finished + progress.sealed

    def rollback_targets(self) -> list[int]:
        """The rounds that a rollback may name: finished ones, or any if the journal is behind."""
        rounds = stored_rounds(self._storage)
        if self._journal is None or self.is_ahead_of_journal(rounds):
            return rounds
        finished = self._journal.progress().finished
        return [number for number in rounds if number <= finished]

    def recovery_advice(self) -> str:
        newest = next(filter(self.is_intact, reversed(self.rollback_targets())), None)
        if newest is None:
            where = self._storage.where()
            return f"No checkpoint is intact: restore {where}, or move it away to start afresh."
        return (
            "Restore it, or go on from the newest intact checkpoint: with the aggregator stopped, "
            f"run `fedwarden rollback {newest}`."
        )

    def _recorded(self) -> dict[tuple[str, int], str]:
        return self._journal.files() if self._journal else {}

    def _load_or_advise(self, kind: str, number: int) -> Model:
        try:
            return self._load(kind, number)
        except (DamagedModelError, InputError) as error:
            raise RecoveryError(f"{error} {self.recovery_advice()}") from error

    def _load(self, kind: str, number: int) -> Model:
        name = file_name(kind, number)
        path, (model, found) = self._storage.where(name), read_model(self._storage, name)
        if found.name not in ("", name):
            raise DamagedModelError(f"The model {path} was written as {found.name!r:.100}.")
        if self._recorded().get((kind, number), found.checksum) != found.checksum:
            raise DamagedModelError(
                f"The model {path} is not the one that this run wrote after round {number}."
            )
        return model


def move_files(source: Storage, target: Storage) -> None:
    """Move every checkpoint and optimiser state, unless the target has others. Safe to repeat."""

    def keys(storage: Storage) -> set[str]:
        kinds = (MODELS, OPTIMIZER_STATE)
        return {file_name(kind, each) for kind in kinds for each in stored_rounds(storage, kind)}

    if not (ours := keys(source)):
        return
    theirs = keys(target)
    nested = ours <= theirs or theirs <= ours
    if not nested or any(source.read(key) != target.read(key) for key in ours & theirs):
        raise InputError(
            f"{source.where()} and {target.where()} have different checkpoints. Give this run a "
            f"storage.prefix of its own, or move {source.where(MODELS)} and {OPTIMIZER_STATE} away."
        )
    for key in sorted(ours - theirs):
        target.write(key, source.read(key))
    source.remove(sorted(ours))
