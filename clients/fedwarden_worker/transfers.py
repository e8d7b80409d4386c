"""The forms in which models travel: whole, masked, or as compressed differences."""

from dataclasses import dataclass, field

from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, conform
from fedwarden.v1.aggregator_pb2 import INSTRUCTION_EVALUATE, AwaitTaskResponse
from fedwarden.verdicts import Verdict
from fedwarden.wire.differences import Codec
from fedwarden_worker.masking import masked
from fedwarden_worker.session import Session


@dataclass(frozen=True)
class Upload:
    """What is sent of one update."""

    tensors: Arrays
    masked: bool = False
    transfer: str = ""
    residuals: Arrays = field(default_factory=dict)


class Transfers:
    """It holds the last global model where a later step needs it, and the residuals of rounding.

    Both lie in memory only. A restart costs one whole download, and about 1% of one update.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._held_id = session, ""
        self._held: Arrays = {}
        self._residuals: Arrays = {}

    def download(self, task: AwaitTaskResponse) -> dict[str, Array]:
        """The task's model, or at the end the trained one, which is the caller's to change."""
        model = dict(self._held)
        if not task.model_id or task.model_id != self._held_id:
            model = self._session.model(task.task_id, self._held_id, self._held)
        # After an evaluation, the next round trains the same model.
        if task.transfer or task.HasField("masking") or task.instruction == INSTRUCTION_EVALUATE:
            self._held_id, self._held = task.model_id, model
            return {name: array.copy() for name, array in model.items()}
        self._held_id, self._held = "", {}
        return model

    def upload(self, task: AwaitTaskResponse, trained: Arrays) -> Upload:
        """Weights of another form than the model's go whole, so that the review names the fault."""
        if task.HasField("masking"):
            return Upload(masked(task, self._held, trained), masked=True)
        if not task.transfer or (update := conform(Update("site", trained), self._held)).fault:
            return Upload(trained)
        codec = Codec(task.transfer, self._held, set(task.buffers))
        payload, residuals = codec.encode(update.weights, self._residuals, wide=True)
        return Upload(payload, transfer=task.transfer, residuals=residuals)

    def stored(self, upload: Upload) -> None:
        """It has arrived, so what its rounding left out is due in the next one."""
        self._residuals = upload.residuals

    def judged(self, verdict: Verdict) -> None:
        """The residual of an update that was too large could make the next one so."""
        if not verdict.accepted or verdict.scale < 1:
            self._residuals = {}

    def close(self) -> None:
        self._held_id, self._held, self._residuals = "", {}, {}
