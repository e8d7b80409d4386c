"""Which nodes may be sampled, by their client id, their screening and their standing."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from flwr.serverapp import Grid

from fedwarden import InputError, Screening, UnavailableError
from fedwarden.guards.adapter import GuardAdapter
from fedwarden_flower import screening

Answers: TypeAlias = Mapping[str, Mapping[str, Any] | str]
"""By client id, a node's answer to the screen, or why there is none."""
Ask: TypeAlias = Callable[[dict[str, Any], list[str]], Answers]
"""Sends a config to the clients with these ids."""


def node_names(grid: Grid) -> dict[int, str]:
    """Each connected node's client id: its key's fingerprint, where Flower reveals the key."""
    if not hasattr(grid, "get_nodes"):
        return {node_id: f"node-{node_id}" for node_id in grid.get_node_ids()}
    return {
        node.node_id: f"key-{hashlib.sha256(node.public_key).hexdigest()[:24]}"
        if node.public_key
        else f"node-{node.node_id}"
        for node in grid.get_nodes()
    }


class ClientFilter:
    """Says which clients are eligible. Strategies poll, so each is looked up only once a round."""

    def __init__(self, adapter: GuardAdapter, screen: bool) -> None:
        self._adapter, self._screen = adapter, screen
        self._screened: set[str] = set()
        self._seen: set[str] = set()

    def begin_round(self) -> None:
        self._seen = set()

    def admit(self, client_ids: Iterable[str], ask: Ask) -> None:
        """Screen the clients that this run has not screened, and look up their standings."""
        if not (fresh := sorted(set(client_ids) - self._seen)):
            return
        self._seen.update(fresh)
        refusals: dict[str, Screening] = {}
        if self._screen and (unscreened := [one for one in fresh if one not in self._screened]):
            try:
                refusals.update(self._screen_all(unscreened, ask))
            except UnavailableError as error:
                if not self._screened:  # No node could train, in this round or a later one.
                    raise
                self._adapter.tolerate(error, "unscreened nodes sit this round out")
        self._adapter.refresh(fresh)
        # A site that is vouched for takes part whatever the screen says, as all do when observing.
        for client_id, refusal in refusals.items():
            if not self.allows(client_id):
                reasons = " ".join(map(str, refusal.reasons))
                self._adapter.log.warning(
                    "fedwarden: the screen refused %r. %s", client_id, reasons
                )

    def allows(self, client_id: str) -> bool:
        screened = not self._screen or client_id in self._screened
        return screened and self._adapter.standing(client_id).eligible

    @property
    def num_ineligible(self) -> int:
        """How many of this round's connected clients may not be sampled."""
        return sum(not self.allows(client_id) for client_id in self._seen)

    def _screen_all(self, client_ids: list[str], ask: Ask) -> Iterator[tuple[str, Screening]]:
        """Screen these clients, and yield those that the screen refuses."""
        guard, log = self._adapter.guard, self._adapter.log
        if (recipe := guard.recipe()) is None:
            raise InputError("screen=True needs a guard with a screen; this federation has none.")
        answers = ask(screening.recipe_config(recipe), client_ids)
        for client_id in client_ids:
            try:
                if isinstance(answer := answers.get(client_id, "it did not answer"), str):
                    raise InputError(answer)
                embedding = screening.read_embedding(answer)
            except InputError as error:
                problem = str(error)[:500]
                log.warning("fedwarden: %r sits this round out unscreened: %r", client_id, problem)
                continue
            result = guard.screen(client_id, embedding, recipe=recipe)
            self._screened.add(client_id)
            if not result.accepted:
                yield client_id, result
            elif result.reasons:
                remark = " ".join(map(str, result.reasons))
                log.warning("fedwarden: %r passed the screen, with a remark. %s", client_id, remark)
