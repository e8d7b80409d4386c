"""The wrapper for strategies of `flwr.server.strategy`, which exchange unnamed arrays."""

import logging
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetPropertiesIns,
    Parameters,
    Scalar,
)
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.criterion import Criterion
from flwr.server.strategy import FedAvgM, Strategy

from fedwarden import Guard, InputError
from fedwarden.guards.adapter import GuardAdapter
from fedwarden.tensors import Arrays
from fedwarden_flower.client_filter import Answers, ClientFilter, node_names
from fedwarden_flower.npy import STYPE, encode, read_arrays
from fedwarden_flower.reviewed_round import ReviewedRound, read_update
from fedwarden_flower.wrappers import CentralDP, nested_strategies, refuse_dp_around

_log = logging.getLogger("flwr")


class GuardedLegacyStrategy(Strategy):
    """`GuardedStrategy` for the legacy API. It takes the same arguments, and these:

    Args:
        names: The name of each array, such as `model.state_dict().keys()`. A guard with a model
            needs them, and they reveal batch normalisation's statistics. By default "0", "1", ...
        client_id: The guard's name for a client. By default its key's fingerprint, or its `cid`.
    """

    def __init__(
        self,
        strategy: Strategy,
        guard: Guard,
        *,
        names: Iterable[str] | None = None,
        screen: bool = False,
        screen_timeout: float = 600.0,
        average_unreviewed: bool = False,
        allow_unaccounted_dp: bool = False,
        buffers: Collection[str] = (),
        client_id: Callable[[ClientProxy], str] | None = None,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError(
                f"GuardedLegacyStrategy wraps a flwr.server.strategy.Strategy; got {strategy!r}. "
                "For flwr.serverapp.strategy, use GuardedStrategy."
            )
        self.strategy = strategy
        self._dp = CentralDP.of(strategy, allow_unaccounted=allow_unaccounted_dp)
        self._tensor_names = [] if names is None else list(names)
        if len(set(self._tensor_names)) < len(self._tensor_names):
            raise InputError("names must be a list with a different name for each array.")
        self._adapter = GuardAdapter(
            guard, _log, buffers=buffers, average_unreviewed=average_unreviewed
        )
        self._filter = ClientFilter(self._adapter, screen)
        self._screen_timeout, self._client_id = screen_timeout, client_id
        self._names: dict[str, str] = {}
        self._base: Arrays = {}

    def __repr__(self) -> str:
        return f"GuardedLegacyStrategy({self.strategy!r})"

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        parameters = self.strategy.initialize_parameters(client_manager)
        if parameters is None:
            _log.warning(
                "fedwarden: Flower will take the first model from a client, unreviewed. "
                "Give the strategy initial_parameters."
            )
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        refuse_dp_around(self)
        if self._tensor_names and len(self._tensor_names) != len(parameters.tensors):
            raise InputError(
                f"names has {len(self._tensor_names)} entries, and the global model has "
                f"{len(parameters.tensors)} arrays."
            )
        self._base = read_arrays(self._blobs(parameters))
        if self._dp:
            self._dp.check(self._base)
        self._filter.begin_round()
        view = _EligibleManager(client_manager, self._admit)
        tasks = self.strategy.configure_fit(server_round, parameters, view)
        if not tasks and self._filter.num_ineligible:
            # Flower cancels such a round. It must count, or no excluded client reaches probation.
            self._adapter.decide(self._base, [])
        return tasks

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if not results:
            return self.strategy.aggregate_fit(server_round, results, failures)
        names = [self._name(client) for client, _ in results]
        updates = [
            read_update(name, self._blobs(result.parameters), result.num_examples)
            for name, (_, result) in zip(names, results, strict=True)
        ]
        decision = self._adapter.decide(self._base, updates)
        counts = {**decision.counts, "fedwarden-excluded": self._filter.num_ineligible}
        if not decision.merged:
            return None, {**counts}
        reviewed = ReviewedRound(self._base, updates, decision, self._dp)
        merged = []
        for name in decision.merged:
            client, result = results[names.index(name)]
            prepared = _as_parameters(reviewed.prepared(name))
            # Flower only multiplies by the count, and rounding would lose the small weights.
            weight = cast(int, reviewed.weight(name))
            merged.append((client, replace(result, parameters=prepared, num_examples=weight)))
        inner = [one for one in nested_strategies(self.strategy) if isinstance(one, FedAvgM)]
        if any(one.server_momentum > 0 and one.momentum_vector is None for one in inner):
            server_round = 1  # It starts its momentum in no other, and round 1 may have been lost.
        parameters, metrics = self.strategy.aggregate_fit(server_round, merged, failures)
        model = reviewed.finish(read_arrays(self._blobs(parameters)) if parameters else None)
        if model is None:
            return None, {**metrics, **counts, "fedwarden-merged": 0}
        return _as_parameters(model), {**metrics, **counts}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        view = _EligibleManager(client_manager, self._admit)
        return self.strategy.configure_evaluate(server_round, parameters, view)

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        with_examples = [(client, result) for client, result in results if result.num_examples > 0]
        return self.strategy.aggregate_evaluate(server_round, with_examples, failures)

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self.strategy.evaluate(server_round, parameters)

    def _blobs(self, parameters: Parameters) -> list[tuple[str, bytes]]:
        names = self._tensor_names
        return [
            (names[index] if index < len(names) else str(index), blob)
            for index, blob in enumerate(parameters.tensors)
        ]

    def _name(self, client: ClientProxy) -> str:
        if self._client_id:
            return self._client_id(client)
        if client.cid not in self._names and hasattr(client, "grid"):
            self._names |= {str(node): name for node, name in node_names(client.grid).items()}
        return self._names.setdefault(client.cid, client.cid)

    def _admit(self, clients: list[ClientProxy]) -> dict[str, ClientProxy]:
        """Those of the clients that may be sampled, by `cid`."""
        by_name = {self._name(client): client for client in clients}

        def ask(config: dict[str, Any], client_ids: list[str]) -> Answers:
            def answer(name: str) -> dict[str, Scalar] | str:
                try:
                    asking = GetPropertiesIns(config)
                    return by_name[name].get_properties(asking, self._screen_timeout, 0).properties
                except Exception as error:  # Each transport raises its own.
                    return repr(error)

            with ThreadPoolExecutor(32) as pool:
                return dict(zip(client_ids, pool.map(answer, client_ids), strict=True))

        self._filter.admit(by_name, ask)
        return {one.cid: one for one in clients if self._filter.allows(self._name(one))}


def _as_parameters(arrays: Arrays) -> Parameters:
    return Parameters(list(map(encode, arrays.values())), STYPE)


class _EligibleManager(ClientManager):
    """A client manager that offers only eligible clients, and waits for connected ones."""

    def __init__(
        self, manager: ClientManager, admit: Callable[[list[ClientProxy]], dict[str, ClientProxy]]
    ) -> None:
        self._manager, self._admit = manager, admit

    def all(self) -> dict[str, ClientProxy]:
        return self._admit(list(self._manager.all().values()))

    def num_available(self) -> int:
        return len(self.all())

    def register(self, client: ClientProxy) -> bool:
        return self._manager.register(client)

    def unregister(self, client: ClientProxy) -> None:
        self._manager.unregister(client)

    def wait_for(self, num_clients: int, timeout: int = 86400) -> bool:
        return self._manager.wait_for(num_clients, timeout)

    def sample(
        self,
        num_clients: int,
        min_num_clients: int | None = None,
        criterion: Criterion | None = None,
    ) -> list[ClientProxy]:
        self.wait_for(num_clients if min_num_clients is None else min_num_clients)
        chosen = {cid for cid, one in self.all().items() if not criterion or criterion.select(one)}
        size = min(num_clients, len(chosen))
        return self._manager.sample(size, size, _CidCriterion(chosen))


class _CidCriterion(Criterion):
    def __init__(self, cids: set[str]) -> None:
        self._cids = cids

    def select(self, client: ClientProxy) -> bool:
        return client.cid in self._cids
