"""Letting FLARE's best-model selectors hear only the sites whose updates were merged.

A selector adds up each site's metric as it arrives, and chooses before the review. Those two events
are held back from it, and played to it after the review, while the model that the sites scored is
still the global one.
"""

from collections.abc import Iterable

from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.widgets.intime_model_selector import IntimeModelSelector

_ARRIVAL, _CHOICE = AppEventType.BEFORE_CONTRIBUTION_ACCEPT, AppEventType.BEFORE_AGGREGATION


def hold_back_selectors(fl_ctx: FLContext) -> list[IntimeModelSelector]:
    """A handler that is registered for an event takes the place of the component's own."""
    components = fl_ctx.get_engine().run_manager.handlers
    selectors = [each for each in components if isinstance(each, IntimeModelSelector)]
    for each in selectors:
        each.register_event_handler([_ARRIVAL, _CHOICE], lambda *_: None)
    return selectors


def select(selector: IntimeModelSelector, merged: Iterable[FLModel], fl_ctx: FLContext) -> None:
    number = fl_ctx.get_prop(AppConstants.CURRENT_ROUND)
    for result in merged:
        report = DXO(DataKind.WEIGHTS, {}, result.meta).to_shareable()
        report.add_cookie(AppConstants.CONTRIBUTION_ROUND, number)
        site = FLContext()
        site.set_prop(ReservedKey.IDENTITY_NAME, result.meta["client_name"], sticky=False)
        site.set_prop(FLContextKey.SHAREABLE, report, sticky=False)
        with fl_ctx.get_engine().new_context() as arrival:
            arrival.set_peer_context(site)
            arrival.put(AppConstants.CURRENT_ROUND, number, private=True, sticky=False)
            selector.handle_event(_ARRIVAL, arrival)
    selector.handle_event(_CHOICE, fl_ctx)
