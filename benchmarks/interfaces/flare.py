"""A server's work in one round of FLARE: with its own aggregator, and with ours."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.wf_comm_server import WFCommServer
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.updates import EXAMPLES, Round
from fedwarden import Guard, LocalGuard
from fedwarden.tensors import Arrays
from fedwarden_nvflare import GuardedAggregator


class _Local(GuardedAggregator):
    def make_guard(self) -> Guard:
        return LocalGuard()


def aggregators(round_: Round) -> Iterator[Case]:
    for kind, data_kind in ("FULL", "WEIGHTS"), ("DIFF", "WEIGHT_DIFF"):
        yield _case(round_, kind, data_kind)


def _case(round_: Round, kind: str, data_kind: str) -> Case:
    base, sites = round_.base, []
    task = FLModelUtils.to_shareable(FLModel(params=base))
    for update in round_.updates:
        params = {k: v - base[k] if kind == "DIFF" else v for k, v in update.weights.items()}
        sites.append((_context(update.client_id, task), _result(update.client_id, kind, params)))

    def play(aggregator: Any) -> Shareable:
        """The events and calls of FLARE's ScatterAndGather."""
        aggregator.handle_event(AppEventType.BEFORE_TRAIN_TASK, first := sites[0][0])
        for context, result in sites:
            aggregator.handle_event(EventType.BEFORE_TASK_DATA_FILTER, context)
            aggregator.handle_event(EventType.AFTER_TASK_DATA_FILTER, context)
            aggregator.accept(result, context)
        merged = aggregator.aggregate(first)
        aggregator.reset(first)
        return merged

    def right(merged: Shareable) -> bool:
        step = FLModelUtils.from_shareable(merged)
        model = FLModelUtils.update_model(FLModel(params=dict(base)), step)
        return round_.is_average(model.params[name] for name in base)

    theirs = InTimeAccumulateWeightedAggregator(expected_data_kind=data_kind)
    theirs.handle_event(EventType.START_RUN, FLContext())
    peer = Peer("FLARE's aggregator", partial(play, theirs))
    return Case(f"`GuardedAggregator`, {data_kind}", partial(play, _Local()), right, peer)


def _result(site: str, kind: str, params: Arrays) -> Shareable:
    meta = {"NUM_STEPS_CURRENT_ROUND": EXAMPLES}
    result = FLModelUtils.to_shareable(FLModel(kind, params, meta=meta))
    result.set_peer_props({ReservedKey.IDENTITY_NAME: site})
    result.add_cookie(AppConstants.CONTRIBUTION_ROUND, 0)
    return result


def _context(site: str, task: Shareable) -> FLContext:
    """As FLARE's server has it while it serves one site."""
    context, peer, communicator = FLContext(), FLContext(), WFCommServer()
    peer.set_prop(ReservedKey.IDENTITY_NAME, site)
    context.set_peer_context(peer)
    assigned = ClientTask(Client(site, "token"), Task("train", task))
    communicator._client_task_map[assigned.id] = assigned
    workflow = SimpleNamespace(controller=SimpleNamespace(communicator=communicator))
    for key, value in (
        (FLContextKey.RUNNER, SimpleNamespace(current_wf=workflow)),
        (FLContextKey.TASK_ID, assigned.id),
        (FLContextKey.TASK_DATA, task),
        (AppConstants.TRAIN_SHAREABLE, task),
        (AppConstants.CURRENT_ROUND, 0),
    ):
        context.set_prop(key, value, private=True, sticky=False)
    return context
