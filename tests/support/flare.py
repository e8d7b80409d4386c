"""Driving an aggregator as FLARE's FedAvg does."""

from nvflare.apis.fl_context import FLContext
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


def play(aggregator, model, results):
    """The aggregate, and the next global model as FLARE makes it from that."""
    send_out(aggregator, model)
    for each in results:
        aggregator.accept_model(each)
    merged = aggregator.aggregate_model()
    return merged, FLModelUtils.update_model(FLModel(params=dict(model)), merged).params
