"""The aggregator's folder: its lock, its journal and its checkpoints.

lock                       held by the one process that may use the folder
journal.sqlite             the run's id, members, the open round, results, checksums
store.json                 how far the reputation store had come
cohorts.json               in a study, each site's statistics
schema.json                in a study, the schema that was built from them
webhook.json               the events that wait for the webhook, if there is one
checkpoints/N.safetensors  the model after round N; 0 is the initial one
optimizer/N.safetensors    the server optimiser's state after round N
updates/                   the open round's updates
model.safetensors          the trained model, once the last round has finished
rolled-back/K/             the files that the Kth rollback set aside

With a bucket, `checkpoints`, `optimizer`, `updates` and `rolled-back` lie there instead, and
`bucket.txt` tells people where.
"""

import fcntl
import secrets
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from fedwarden.cluster.bucket import Bucket
from fedwarden.cluster.folder import Folder, Storage, writing
from fedwarden.errors import ConflictError, FormatError, InputError
from fedwarden.files import PARTIAL, sync
from fedwarden.tensors import Arrays
from fedwarden_aggregator.checkpoint_store import (
    MODELS,
    OPTIMIZER_STATE,
    CheckpointStore,
    file_name,
    move_files,
    stored_rounds,
)
from fedwarden_aggregator.checkpoints import Model, load_model
from fedwarden_aggregator.journal import Journal, LostJournalError
from fedwarden_serving.update_store import UPDATES

TRAINED_MODEL = "model.safetensors"
ROLLED_BACK = "rolled-back"
_JOURNAL = "journal.sqlite"
_BUCKET_NOTE = "bucket.txt"


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / file_name(MODELS, number)


def storage_of(folder: Path, bucket: Bucket | None) -> Storage:
    """Where the checkpoints lie. A bucket that was left out must not look like their loss."""
    if bucket is None and (note := folder / _BUCKET_NOTE).exists():
        raise InputError(
            f"{folder} keeps its checkpoints in {note.read_text(errors='replace').strip():.500}: "
            f"set aggregator.storage. Or copy {MODELS} and {OPTIMIZER_STATE} back, "
            f"and delete {note}."
        )
    return bucket or Folder(folder)


def checkpoint_rounds(folder: Path, bucket: Bucket | None = None) -> list[int]:
    """The rounds that have a checkpoint, in rising order."""
    return stored_rounds(storage_of(folder, bucket))


def require_checkpoint(folder: Path | str, number: int, kept: list[int]) -> None:
    if number not in kept:
        raise InputError(
            f"{folder} has no checkpoint of round {number}. "
            f"It has these rounds: {', '.join(map(str, kept)) or 'none'}."
        )


def read_journal(folder: Path, federation: str | None, bucket: Bucket | None = None) -> Journal:
    """A copy of the folder's journal, which needs no lock. It must agree with the checkpoints."""
    storage = storage_of(folder, bucket)
    rounds = stored_rounds(storage)  # First, since training may go on.
    with ExitStack() as stack:
        journal = _open_journal(folder, storage, federation, copy=True)
        stack.callback(journal.close)
        _require_current(folder, CheckpointStore(storage, journal), journal, rounds)
        stack.pop_all()
    return journal


def _open_journal(
    folder: Path, storage: Storage, federation: str | None, *, copy: bool = False
) -> Journal:
    """A journal that has no run id takes that of the checkpoints, or a new one."""
    unverified = CheckpointStore(storage, None)
    runs = [found.run for _, found in unverified.metadata() if found.run]
    try:
        with ExitStack() as stack:
            journal = Journal(folder / _JOURNAL, federation, copy=copy)
            stack.callback(journal.close)
            if not (run := journal.progress().run):
                journal.set_run_id(runs[-1] if runs else secrets.token_hex(6))
            elif runs and run not in runs:
                raise LostJournalError(
                    f"The journal {folder / _JOURNAL} and the checkpoints are of different runs."
                )
            CheckpointStore(storage, journal).record_untracked()
            stack.pop_all()
    except LostJournalError as error:
        raise LostJournalError(f"{error} {unverified.recovery_advice()}") from error
    return journal


def _require_current(
    folder: Path, checkpoints: CheckpointStore, journal: Journal, rounds: list[int]
) -> None:
    if checkpoints.is_ahead_of_journal(rounds):
        raise FormatError(
            f"The journal {folder / _JOURNAL} knows of {journal.progress().finished} rounds, and "
            f"there is a checkpoint of round {rounds[-1]}: the journal or its -wal file was lost, "
            f"or is an older copy. {checkpoints.recovery_advice()}"
        )


class StateFolder:
    """Sole use of a state folder, until it is closed or the process dies.

    With `repair`, a lost journal is set aside for an empty one, from which a rollback can go on.
    With a `bucket`, checkpoints that are still in the folder move there.
    """

    def __init__(
        self, folder: Path, federation: str, *, repair: bool = False, bucket: Bucket | None = None
    ) -> None:
        self.folder, self.bucket = folder, bucket
        self.storage = storage = storage_of(folder, bucket)
        self.bookmark = folder / "store.json"
        self.trained_model = folder / TRAINED_MODEL
        with ExitStack() as stack, writing(folder):
            (folder / MODELS).mkdir(parents=True, exist_ok=True)
            (folder / UPDATES).mkdir(exist_ok=True)
            try:
                fcntl.flock(
                    stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
            except BlockingIOError:
                raise ConflictError(
                    f"An aggregator is already running on {folder}: stop it first."
                ) from None
            if bucket:
                move_files(Folder(folder), bucket)
                Folder(folder).write(_BUCKET_NOTE, f"{bucket.where()}\n".encode())
            try:
                self.journal = _open_journal(folder, storage, federation)
            except LostJournalError:
                if not repair:
                    raise
                for path in folder.glob(f"{_JOURNAL}*"):
                    path.replace(folder / f"lost-{path.name}")
                self.journal = _open_journal(folder, storage, federation)
            stack.callback(self.journal.close)
            self.checkpoints = CheckpointStore(storage, self.journal)
            for partial in folder.rglob(f"*{PARTIAL}"):
                partial.unlink()
            sync(folder)
            sync(folder.resolve().parent)
            self._held = stack.pop_all()

    def current_model(self, initial_model: Path | None) -> Model:
        """The model after the last finished round. A new folder starts from `initial_model`."""
        _require_current(self.folder, self.checkpoints, self.journal, stored_rounds(self.storage))
        finished = self.journal.progress().finished
        if not finished and not self.checkpoints.expects(MODELS, 0):
            if initial_model is None:
                raise InputError(
                    "The aggregator has no model to start from: write one with "
                    "`fedwarden export --initial` and name it as aggregator.initial_model."
                )
            model = load_model(initial_model)
            if not model.arrays:
                raise InputError(f"The model {initial_model} has no tensors.")
            self.checkpoints.save(MODELS, 0, model)
        return self.checkpoints.model(finished)

    def save_optimizer_state(self, number: int, arrays: Arrays) -> None:
        if arrays:
            self.checkpoints.save(OPTIMIZER_STATE, number, Model(arrays))
        else:
            self._remove([(OPTIMIZER_STATE, number)])  # An earlier attempt may have left one.

    def prune(self, keep: Collection[int]) -> None:
        """Remove the checkpoints of all other rounds."""
        # The checkpoints go first, so that none is ever left without its optimiser state.
        self._remove([key for key in self._files() if key[1] not in keep])

    def roll_back(self, number: int) -> int:
        """Make the model after round `number` current again, and return the round that was.

        Earlier rounds that are damaged are set aside with the later ones.
        """
        before = self.journal.progress().finished
        require_checkpoint(self.storage.where(), number, self.checkpoints.rollback_targets())
        self.checkpoints.verify(number)
        kept = {
            number,
            *filter(
                self.checkpoints.is_intact, [n for n in self.checkpoints.rounds() if n < number]
            ),
        }
        undone = [key for key in self._files() if key[1] not in kept]
        present = [name for key in undone if self.storage.exists(name := file_name(*key))]
        Folder(self.folder).remove([TRAINED_MODEL])
        earlier = (name.partition("/")[0] for name in self.storage.names(ROLLED_BACK))
        count = 1 + max((int(name) for name in earlier if name.isdecimal()), default=0)
        # The files move first: a journal that names a missing one is refused, whatever it knew.
        for name in present:
            aside = name.removeprefix(f"{MODELS}/").replace("/", "-")
            self.storage.move(name, f"{ROLLED_BACK}/{count}/{aside}")
        self.journal.forget_files(undone)
        self.journal.roll_back(number)
        return before

    def _files(self) -> list[tuple[str, int]]:
        return [
            (kind, number)
            for kind in (MODELS, OPTIMIZER_STATE)
            for number in self.checkpoints.rounds(kind)
        ]

    def _remove(self, keys: list[tuple[str, int]]) -> None:
        self.journal.forget_files(keys)
        self.storage.remove([file_name(*key) for key in keys])

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
