"""One round's global model, and what the server's filters made of it on its way to each site."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedwarden import InputError
from fedwarden.tensors import FLOAT_DTYPES, Array, Arrays, as_array, as_arrays, cast_to

_log = logging.getLogger("custom.fedwarden")


class SentModel:
    """The global model as each site received it, after filters such as quantisation.

    An update is measured from that. Otherwise the filter's rounding error, which is the same in
    every result, would outweigh the sites' training.
    """

    def __init__(self, model: dict[str, Any]) -> None:
        self.model = model
        self._changes: dict[str, dict[str, Array]] = {}
        """By site, the tensors that it received otherwise than `model` has them."""

    def record(self, site: str, task: DXO, fl_ctx: FLContext) -> None:
        """Note a task that has passed the filters."""
        if task.data_kind != DataKind.WEIGHTS:
            return
        changes, first = {}, self._first
        for name, value in _decoded(task, fl_ctx).items():
            # What no filter has touched is still the model's own tensor.
            if self.model.get(name, value) is value:
                continue
            if (array := self._comparable(name, value)) is None:
                continue
            # Most filters give every site the same, which is then held once.
            if name in first and np.array_equal(array, first[name]):
                changes[name] = first[name]
            elif not np.array_equal(array, own := as_array(self.model[name])):
                changes[name] = cast_to(array, own.dtype)
        self._changes[site] = changes

    def received(self, names: Iterable[str]) -> Arrays:
        """These tensors as the first site received them."""
        return self._with(self._first, names)

    def deviations(self, site: str) -> Arrays:
        """The tensors that a site received otherwise than the first did, as it received them."""
        first = self._first
        own = self._changes.get(site, first)
        return self._with(own, [n for n in own | first if own.get(n) is not first.get(n)])

    def _with(self, changes: Arrays, names: Iterable[str]) -> Arrays:
        return as_arrays({name: changes.get(name, self.model[name]) for name in names})

    @property
    def _first(self) -> dict[str, Array]:
        return next(iter(list(self._changes.values())), {})

    def _comparable(self, name: str, value: Any) -> Array | None:
        try:
            own = as_array(self.model[name])
        except InputError:
            return None
        with suppress(InputError):
            array = as_array(value)
            if array.shape == own.shape and array.dtype in (*FLOAT_DTYPES, own.dtype):
                return array
        _log.warning(
            "fedwarden: a filter encoded %r, so it is judged from its unfiltered values.", name
        )
        return None


def _decoded(task: DXO, fl_ctx: FLContext) -> dict[str, Any]:
    """The task's tensors as a site reads them."""
    if any(task.get_meta_prop("quant_state", {}).values()):
        # It needs bitsandbytes, as the filter did that wrote this state.
        from nvflare.app_opt.pt.quantization.dequantizer import ModelDequantizer

        task = ModelDequantizer().process_dxo(deepcopy(task), Shareable(), fl_ctx)
    return dict(task.data)
