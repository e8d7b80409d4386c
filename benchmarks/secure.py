"""A reviewed round of secure aggregation, beside Flower's SecAgg+, which reviews nothing.

Both run all their parties in this process, and neither is charged for a network.
"""

import logging
import uuid
from collections.abc import Iterable, Iterator
from copy import copy
from statistics import median
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext, SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

from benchmarks import models
from benchmarks.measuring import Line, Scale, Timings, require
from fedwarden import LocalGuard, Update
from fedwarden.secure.sealing import SealingKey
from fedwarden.secure.simulation import masked, review_uploads
from fedwarden.tensors import Array, Arrays
from fedwarden.wire.tensors import manifest_of

UPDATES, EXAMPLES = 16, 1000
_SHARES, _THRESHOLD = 3, 2
"""The fewest that Flower allows, with which it is fastest."""


class _Sites:
    """Flower's grid, whose nodes have trained already."""

    def __init__(self, updates: list[Update]) -> None:
        trained = (ndarrays_to_parameters(list(one.weights.values())) for one in updates)
        self._results = [FitRes(Status(Code.OK, ""), one, EXAMPLES, {}) for one in trained]
        self._contexts = [_context(node) for node in range(len(updates))]
        self.uploaded = 0

    def send_and_receive(self, messages: Iterable[Message], **_: Any) -> list[Message]:
        return [self._answer(message) for message in messages]

    def _answer(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        message.content = RecordDict({name: copy(one) for name, one in message.content.items()})
        for name, config in list(message.content.config_records.items()):
            message.content[name] = ConfigRecord(dict(config))

        def train(message: Message, _: Context) -> Message:
            return Message(compat.fitres_to_recorddict(self._results[node], True), reply_to=message)

        reply = secaggplus_mod(message, self._contexts[node], train)
        sent = (value for one in reply.content.config_records.values() for value in one.values())
        parts = (part for value in sent for part in (value if isinstance(value, list) else [value]))
        self.uploaded += sum(len(part) for part in parts if isinstance(part, bytes))
        return reply


def _context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


def _flower(base: Arrays, sites: Any, timings: Timings) -> list[Array]:
    manager = SimpleClientManager()
    for node in range(UPDATES):
        manager.register(GridClientProxy(node, sites, 1))
    context = LegacyContext(_context(0), strategy=FedAvg(), client_manager=manager)
    context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    start = ndarrays_to_parameters(list(base.values()))
    context.state[MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(start, True)
    timings.time(lambda: SecAggPlusWorkflow(_SHARES, _THRESHOLD)(sites, context))
    return context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()


def secure(scale: Scale) -> Iterator[Line]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    base = models.weights(scale.model)
    if sum(array.size for array in base.values()) < 2**19:  # Or it would be refused.
        base["head.weight"] = np.zeros((512, 1024), np.float32)
    updates = [Update(f"{k:02}", models.nearby(base, 0.01, k), EXAMPLES) for k in range(UPDATES)]
    detector, ours, theirs = LocalGuard().secure(SealingKey()), Timings(), Timings()

    def round_() -> tuple[Arrays, int]:
        task = uuid.uuid4().hex
        uploads = [masked(detector, base, update, task, ()) for update in updates]
        size = manifest_of(sent := uploads[0].weights).ByteSize()
        size += sum(array.nbytes for array in sent.values())
        return review_uploads(detector, base, uploads, task).weights, size

    for _ in range(min(3, scale.repeats)):
        average = _flower(base, sites := _Sites(updates), theirs)
        weights, size = ours.time(round_)
        gap = max(np.abs(a - b).max() for a, b in zip(weights.values(), average, strict=True))
        require(gap < 1e-4, f"Our result differs from that of Flower's SecAgg+ by {gap:.3g}.")
    seconds, beside, their_size = median(ours.cpu), median(theirs.cpu), sites.uploaded // UPDATES
    work = "Mask, review and merge: CPU time of all parties"
    cells = f"{seconds:.3g} s", f"Flower's SecAgg+, {beside:.3g} s"
    yield Line(work, *cells, seconds / beside, "×", at_most=0.25)
    cells = f"{size:,}", f"Flower's SecAgg+, {their_size:,}"
    yield Line("Bytes that a site uploads", *cells, size / their_size, "×", at_most=1)
