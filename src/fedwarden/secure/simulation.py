"""All the parties in one process, which hides nothing: for experiments, benchmarks and tests."""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from fedwarden.review.aggregation import after_step
from fedwarden.secure.holder import ShareHolder
from fedwarden.secure.masking import mask_update
from fedwarden.secure.packing import Packing
from fedwarden.secure.queries import Query, answer_size, joined
from fedwarden.secure.reviewer import SecureReviewer
from fedwarden.secure.sealing import context
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update
from fedwarden.verdicts import Review


def masked(
    detector: SecureReviewer, base: Arrays, update: Update, task_id: str, buffers: Collection[str]
) -> Update:
    """The update as its site would upload it."""
    bound = context(detector.recorder.federation, task_id, update.client_id)
    upload = mask_update(base, update.weights, buffers, detector.key.public, bound)
    return replace(update, weights=upload)


def review_uploads(
    detector: SecureReviewer,
    base: Arrays,
    uploads: Sequence[Update],
    task_id: str,
    buffers: Collection[str] = (),
) -> Review:
    holder = ShareHolder(Packing.of(base, buffers), uploads)

    def ask(query: Query) -> Callable[[], Array]:
        size = answer_size(query, sum(not one.fault for one in holder.sealed))
        return lambda: joined(holder.answer(query), size)

    ruling = detector.judge(base, holder.sealed, task_id, buffers, ask)
    return Review(**vars(ruling), weights=after_step(base, ruling))


def review_securely(
    detector: SecureReviewer, base: Arrays, updates: Sequence[Update], buffers: Collection[str] = ()
) -> Review:
    task_id = uuid.uuid4().hex
    uploads = [masked(detector, base, update, task_id, buffers) for update in updates]
    return review_uploads(detector, base, uploads, task_id, buffers)
