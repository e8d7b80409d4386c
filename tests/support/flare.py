"""Driving an aggregator as FLARE's FedAvg does."""

from copy import deepcopy
from types import SimpleNamespace

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.wf_comm_server import WFCommServer
from nvflare.apis.shareable import make_copy
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils


def send_out(aggregator, model):
    aggregator.reset_stats()
    context = FLContext()
    task = FLModelUtils.to_shareable(FLModel(params=model))
    context.set_prop(AppConstants.TRAIN_SHAREABLE, task, private=True, sticky=False)
    aggregator.handle_event(AppEventType.BEFORE_TRAIN_TASK, context)
    return deepcopy(task)


def context_of(site):
    context, peer = FLContext(), FLContext()
    peer.set_prop(ReservedKey.IDENTITY_NAME, site)
    context.set_peer_context(peer)
    return context


def deliver(aggregator, broadcast, site, task_filter=None):
    """The tensors that a site gets, by the steps of `ServerRunner.process_task_request`."""
    context, communicator, task = context_of("what it claims"), WFCommServer(), make_copy(broadcast)
    assigned = ClientTask(Client(site, "token"), Task("train", broadcast))
    communicator._client_task_map[assigned.id] = assigned
    workflow = SimpleNamespace(controller=SimpleNamespace(communicator=communicator))
    for key, value in [
        (FLContextKey.RUNNER, SimpleNamespace(current_wf=workflow)),
        (FLContextKey.TASK_ID, assigned.id),
        (FLContextKey.TASK_DATA, task),
    ]:
        context.set_prop(key, value, private=True, sticky=False)
    aggregator.handle_event(EventType.BEFORE_TASK_DATA_FILTER, context)
    if task_filter:
        task = task_filter.process(task, context)
    context.set_prop(FLContextKey.TASK_DATA, task, private=True, sticky=False)
    aggregator.handle_event(EventType.AFTER_TASK_DATA_FILTER, context)
    return deepcopy(FLModelUtils.from_shareable(task).params)


def play(aggregator, model, results):
    """The aggregate, and the next global model as FLARE makes it from that."""
    send_out(aggregator, model)
    return gather(aggregator, model, results)


def gather(aggregator, model, results):
    for each in results:
        aggregator.accept_model(each)
    merged = aggregator.aggregate_model()
    return merged, FLModelUtils.update_model(FLModel(params=dict(model)), merged).params
