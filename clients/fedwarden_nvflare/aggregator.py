"""The FLARE aggregator. Exported jobs refer to this module by name, so do not move it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, cast

import numpy as np
from nvflare.apis.dxo import DataKind, from_shareable
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey, ServerCommandKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from fedwarden import TLS, Guard, InputError, RemoteGuard, Update, Verdict
from fedwarden.config.addresses import require_tls, split_address
from fedwarden.guards.adapter import GuardAdapter, with_fraction_allowed
from fedwarden.rules import Rule
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Arrays, like
from fedwarden.updates import conform, first_of_each
from fedwarden_nvflare.model_selection import hold_back_selectors, select
from fedwarden_nvflare.partial_updates import merge_by_senders
from fedwarden_nvflare.results import mean_metrics, steps
from fedwarden_nvflare.sent_model import SentModel
from fedwarden_nvflare.weight_diff import Origin, weights_to_diff
from fedwarden_nvflare.withholding import Withholding, addressee

# FLARE's console shows only its own loggers and those under "custom".
_log = logging.getLogger("custom.fedwarden")
_KINDS = {DataKind.WEIGHTS: ParamsType.FULL, DataKind.WEIGHT_DIFF: ParamsType.DIFF}


class GuardedAggregator(ModelAggregator):  # type: ignore[misc]
    """Has each round reviewed, and merges the accepted, clipped and repaired updates.

    A job's export keeps only plain values under the constructor's names, so the guard is made on
    the server, by `make_guard`. Override that for a `LocalGuard`.

    Args:
        address: The detector's `host:port`.
        federation: The federation's name at the detector.
        tls_ca, tls_cert, tls_key: The PEM files for mutual TLS, as paths on FLARE's server.
        insecure: Allow a detector beyond loopback without TLS, which is otherwise refused.
        timeout: Seconds for which a review is tried.
        average_unreviewed: With the detector unreachable, average the well-formed updates
            instead of ending the job.
        rule, rule_options: The aggregation rule's name in `fedwarden.rules.RULES`, and its options.
        trained: Patterns such as "head.*" for the tensors that sites train. The others keep the
            global model's values, whatever a site sends. By default, all.
        buffers: As in `Guard.judge`.
        expected_data_kind: "WEIGHTS" or "WEIGHT_DIFF", the kind of aggregate that the job needs.
            By default it follows the sites.
        bookmark: As for `RemoteGuard`: a file on FLARE's server, outside the job's workspace.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        federation: str = "default",
        *,
        tls_ca: str | None = None,
        tls_cert: str | None = None,
        tls_key: str | None = None,
        insecure: bool = False,
        timeout: float = 300.0,
        average_unreviewed: bool = False,
        rule: str = "fedavg",
        rule_options: dict[str, Any] | None = None,
        trained: list[str] | None = None,
        buffers: list[str] | None = None,
        expected_data_kind: str | None = None,
        bookmark: str | None = None,
    ) -> None:
        super().__init__()
        split_address(address)
        if len({bool(path) for path in (tls_ca, tls_cert, tls_key)}) > 1:
            raise InputError("Give tls_ca, tls_cert and tls_key together, or none of them.")
        require_tls(
            address, bool(tls_ca), insecure=insecure, remedy="give tls_ca, tls_cert and tls_key"
        )
        if not isinstance(rule, str):
            raise InputError("Give the rule by its name, and its options as rule_options.")
        if isinstance(trained, str) or isinstance(buffers, str):
            raise InputError("trained and buffers are lists of text, such as ['head.*'].")
        if expected_data_kind not in (None, *_KINDS):
            raise InputError(
                f"expected_data_kind is 'WEIGHTS' or 'WEIGHT_DIFF'; got {expected_data_kind!r}."
            )
        self.expected_data_kind = expected_data_kind
        self.address, self.federation, self.timeout = address, federation, timeout
        self.tls_ca, self.tls_cert, self.tls_key = (
            str(path) if path else None for path in (tls_ca, tls_cert, tls_key)
        )
        self.average_unreviewed, self.insecure = average_unreviewed, insecure
        self.bookmark = str(bookmark) if bookmark else None
        self.rule, self.rule_options = rule, rule_options
        self.trained = list(trained) if trained else None
        self.buffers = list(buffers) if buffers else None
        self._merge_rule = Rule.of(rule, **rule_options or {})
        self._sent_model: SentModel | None = None
        self._previous: Arrays | None = None
        self._results: list[FLModel] = []
        self._merged: list[FLModel] = []
        self._selectors: list[Any] = []

    def make_guard(self) -> Guard:
        """Called once on the server, before the first round."""
        tls = None
        if self.tls_ca and self.tls_cert and self.tls_key:
            tls = TLS(self.tls_ca, self.tls_cert, self.tls_key)
        return RemoteGuard(
            self.address,
            self.federation,
            tls=tls,
            insecure=self.insecure,
            timeout=self.timeout,
            bookmark=self.bookmark,
        )

    @cached_property
    def _adapter(self) -> GuardAdapter:
        return GuardAdapter(
            self.make_guard(),
            _log,
            buffers=list(self._select(dict.fromkeys(self.buffers or ()))),
            average_unreviewed=self.average_unreviewed,
        )

    @cached_property
    def _withholding(self) -> Withholding:
        return Withholding(lambda: self._adapter)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        try:
            self._handle(event_type, fl_ctx)
        except Exception as error:  # FLARE would only log it, and go on.
            self.system_panic(f"fedwarden: {error}", fl_ctx)
            raise

    def _handle(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            self._selectors = hold_back_selectors(fl_ctx)
        elif event_type == AppEventType.ROUND_STARTED:
            self._withholding.look_up(site.name for site in fl_ctx.get_engine().get_clients())
        elif event_type == EventType.BEFORE_TASK_DATA_FILTER:
            self._withholding.filter_task(fl_ctx)
        elif event_type == AppEventType.AFTER_AGGREGATION:
            merged, self._merged = self._merged, []
            for selector in self._selectors:
                select(selector, merged, fl_ctx)
        # The task is the one place with the global model: without a persistor, the first round
        # has no GLOBAL_MODEL.
        elif event_type == AppEventType.BEFORE_TRAIN_TASK and self._sent_model is None:
            task = from_shareable(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE))
            self._sent_model = SentModel(dict(task.data))
        elif event_type == EventType.AFTER_TASK_DATA_FILTER and (sent_model := self._sent_model):
            with suppress(ValueError):  # Another workflow's task may hold no model.
                task = from_shareable(fl_ctx.get_prop(FLContextKey.TASK_DATA))
                if (site := addressee(fl_ctx)) not in self._withholding.sites:
                    sent_model.record(site, task, fl_ctx)
        elif event_type == EventType.END_RUN and "_adapter" in vars(self):
            self._adapter.guard.close()

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """ScatterAndGather calls this. FLARE's own version would let a site choose its name."""
        sent_in = shareable.get_cookie(AppConstants.CONTRIBUTION_ROUND)
        if sent_in is not None and sent_in != fl_ctx.get_prop(AppConstants.CURRENT_ROUND):
            return False  # It is late, and was trained from an earlier model.
        try:
            model = FLModelUtils.from_shareable(shareable, fl_ctx)
        except (ValueError, TypeError):
            model = FLModel(params={})
        # The server sets this header from the site's token. The site itself fills its context.
        client = shareable.get_header(ServerCommandKey.FL_CLIENT)
        model.meta["client_name"] = client.name if client else _peer(fl_ctx)
        self.accept_model(model)
        return True

    def accept_model(self, model: FLModel) -> None:
        if model.meta["client_name"] in self._withholding.sites:
            return  # It was trained from zeros.
        sent = model.params if isinstance(model.params, Mapping) else {}
        sent = {str(name): value for name, value in sent.items()}
        names = match_names(sent, self._sent_model.model if self._sent_model else ())
        # With disk offload, a tensor is a reference to a file.
        params = {
            name: value.materialize() if hasattr(value, "materialize") else value
            for name, value in self._select({names[name]: sent[name] for name in sent}).items()
        }
        metrics = model.metrics if isinstance(model.metrics, dict) else None
        self._results.append(
            FLModel(model.params_type, params, metrics=metrics, meta=dict(model.meta))
        )

    def aggregate_model(self) -> FLModel:
        sent_model, self._sent_model = self._sent_model, None
        if sent_model is None:
            raise InputError("No global model was sent out: use FedAvg or ScatterAndGather.")
        if not sent_model.model:
            raise InputError("The global model is empty: give the job an initial model.")
        if not (trained := self._select(sent_model.model)):
            raise InputError(f"No tensor of the global model matches trained={self.trained}.")
        origin = Origin(base := sent_model.received(trained))
        updates = [_update(result, sent_model, origin) for result in self._results]
        decision = self._adapter.decide({**trained, **base}, updates)
        results = {result.meta["client_name"]: result for result in reversed(self._results)}
        self._merged = [results[site] for site in decision.merged]
        kind = self._choose_kind(results, decision.merged)
        # A difference is the sites' step from what they received, and FLARE adds it to its own.
        start = {**sent_model.model, **base} if kind == ParamsType.DIFF else sent_model.model
        weights = dict(start)
        if decision.merged:
            sent = {site: result.params for site, result in results.items()}
            firsts = [with_fraction_allowed(update) for update in first_of_each(updates).values()]
            rule, previous = self._merge_rule, self._previous
            weights |= merge_by_senders(base, firsts, sent, decision.ruling, rule, previous)
        if self._merge_rule.uses_previous_step:  # FedOpt goes on to change these very arrays.
            self._previous = deepcopy(base)
        params = weights_to_diff(weights, start) if kind == ParamsType.DIFF else weights
        return FLModel(
            params_type=kind,
            params={
                name: like(value, sent_model.model[name])
                if isinstance(value, np.ndarray)
                else value
                for name, value in params.items()
            },
            metrics=mean_metrics(results, decision.merged) | decision.counts,
        )

    def reset_stats(self) -> None:
        self._sent_model, self._results = None, []

    def _choose_kind(
        self, results: Mapping[str, FLModel], merged: Mapping[str, Verdict]
    ) -> ParamsType:
        """Every workflow takes a difference, so it is FULL only if most merged sites sent that."""
        if self.expected_data_kind:
            return _KINDS[self.expected_data_kind]
        whole = sum(results[site].params_type != ParamsType.DIFF for site in merged)
        return ParamsType.FULL if whole > len(merged) / 2 else ParamsType.DIFF

    def _select(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in params.items()
            if not self.trained or any(fnmatchcase(str(name), pattern) for pattern in self.trained)
        }


def _peer(fl_ctx: FLContext) -> str:
    return str((fl_ctx.get_peer_context() or fl_ctx).get_identity_name())


def _update(result: FLModel, sent_model: SentModel, origin: Origin) -> Update:
    """A site's step as whole weights from the origin. What it left out has not moved."""
    site, params, base = result.meta["client_name"], result.params, origin.base
    names = [name for name in base if name in params] or list(base)
    update = conform(Update(site, params), {name: base[name] for name in names})
    if result.params_type == ParamsType.DIFF:
        weights = origin.plus(update.weights)
    else:
        weights = origin.rebased(update.weights, sent_model.deviations(site))
    count = cast(int, steps(result))  # `GuardAdapter` accepts a fraction.
    # A guard refuses the whole round if an update is nothing but the global model's own memory.
    rest = base if any(base[name].size for name in names) else deepcopy(base)
    return replace(update, weights={**rest, **weights}, num_examples=count)
