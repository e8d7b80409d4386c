"""What an aggregation rule is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from fedwarden.config.options import build, check_range
from fedwarden.tensors import Array

Reducer: TypeAlias = Callable[[Array], Array]
"""Turns an n x b block of differences, which it may overwrite, into b values of the step.

Blocks are reduced side by side, so it must not change anything else.
"""


@dataclass(frozen=True)
class AcceptedUpdates:
    """The n accepted, clipped updates of a round, as far as a rule needs to know them."""

    weights: Array
    """The verdicts' shares, which add up to 1."""
    gram: Callable[[], Array]
    """Computes the inner products of the updates' parameters."""

    def __len__(self) -> int:
        return len(self.weights)


class Rule(ABC):
    """A way to merge updates. Subclasses are frozen dataclasses whose fields are their options."""

    uses_previous_step: ClassVar[bool] = False
    """If so, the Gram matrix and the blocks get one more row: the previous model minus this one."""

    @abstractmethod
    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        """Decide from the whole round how each block of columns is merged."""

    @staticmethod
    def of(rule: "Rule | str", **options: Any) -> "Rule":
        """The rule of that name, with options: `Rule.of("multi-krum", attackers=2)`."""
        from fedwarden.rules import RULES

        return rule if isinstance(rule, Rule) else build("rule", RULES, rule, options)


@dataclass(frozen=True)
class BoundedRule(Rule):
    """A rule that is told how many of a round's updates may come from attackers."""

    attackers: int | None = None
    """f. By default a quarter of the round; never more than a minority of it."""

    def __post_init__(self) -> None:
        if self.attackers is not None:
            check_range("attackers", self.attackers, 0, whole=True)

    def assumed_attackers(self, n: int) -> int:
        return min(n // 4 if self.attackers is None else self.attackers, (n - 1) // 2)
