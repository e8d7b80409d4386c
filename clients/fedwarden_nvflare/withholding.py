"""Keeping the model from sites that are not eligible.

FLARE chooses the sites, and waits for an answer from each. So such a site still gets its task, with
zeros in place of the model.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from fedwarden import InputError
from fedwarden.guards.adapter import GuardAdapter
from fedwarden.tensors import as_array, like


class Withholding:
    """Standings are looked up as a round starts, since a site's request for a task cannot wait."""

    def __init__(self, adapter: Callable[[], GuardAdapter]) -> None:
        self._adapter = adapter
        self._looked_up: set[str] = set()
        self.sites: set[str] = set()
        """Those whose latest task held zeros."""

    def look_up(self, sites: Iterable[str]) -> None:
        self._looked_up -= (names := set(sites))
        self._adapter().refresh(sorted(names))
        self._looked_up |= names

    def filter_task(self, fl_ctx: FLContext) -> None:
        """Blank the task that is about to be sent, unless its site is known to be eligible."""
        site = addressee(fl_ctx)
        self.sites.add(site)
        try:
            if not site:
                return
            if site not in self._looked_up:
                self.look_up([site])
            if (standing := self._adapter().standing(site)).eligible:
                self.sites.discard(site)
            else:
                self._adapter().log.warning("fedwarden: %r is %s: it gets zeros.", site, standing)
        finally:
            if site in self.sites:
                _blank(fl_ctx)


def addressee(fl_ctx: FLContext) -> str:
    """The task's site, or "" if it was just cancelled. The peer's context has only a claim."""
    tasks = fl_ctx.get_prop(FLContextKey.RUNNER).current_wf.controller.communicator
    task = tasks.process_task_check(fl_ctx.get_prop(FLContextKey.TASK_ID), fl_ctx)
    return str(task.client.name) if task else ""


def _blank(fl_ctx: FLContext) -> None:
    """The task is this site's own copy, but all sites share what lies in it."""
    task = fl_ctx.get_prop(FLContextKey.TASK_DATA)
    with suppress(ValueError):  # Another workflow's task may hold no model.
        shared = from_shareable(task)
        if shared.data_kind not in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF):
            return
        data = dict(shared.data)
        for name, value in shared.data.items():
            with suppress(InputError):  # It is no tensor.
                data[name] = like(np.zeros_like(as_array(value)), value)
        DXO(shared.data_kind, data, deepcopy(shared.meta)).update_shareable(task)
