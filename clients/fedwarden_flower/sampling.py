"""Letting a strategy of the Message API sample, without changing it, from the eligible nodes."""

import random
from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid


class EligibleGrid:
    """A grid that lists the eligible nodes, and as many others as it takes to list `minimum`.

    A strategy waits until it sees its minimum, which for excluded nodes would be for ever.
    `admit` says of each connected node whether it is eligible.
    """

    def __init__(self, grid: Grid, admit: Callable[[], dict[int, bool]], minimum: int) -> None:
        self._grid, self._admit, self._minimum = grid, admit, minimum

    def get_node_ids(self) -> list[int]:
        nodes = self._admit()
        ranked = sorted(nodes, key=lambda node: not nodes[node])
        return ranked[: max(self._minimum, sum(nodes.values()))]

    def get_nodes(self) -> list[Any]:
        visible = set(self.get_node_ids())
        return [node for node in self._grid.get_nodes() if node.node_id in visible]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)


def redirect_to_eligible(messages: Iterable[Message], eligible: set[int]) -> list[Message]:
    """Send the messages for ineligible nodes to unsampled eligible ones, or else drop them."""
    messages = list(messages)
    # What a strategy wrote for one node alone must reach no other.
    if all(message.content is messages[0].content for message in messages):
        spare = list(eligible - {message.metadata.dst_node_id for message in messages})
        random.shuffle(spare)
        for message in messages:
            if spare and message.metadata.dst_node_id not in eligible:
                message.metadata.dst_node_id = spare.pop()
    return [message for message in messages if message.metadata.dst_node_id in eligible]
