"""The interface that `LocalGuard` and `RemoteGuard` share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from fedwarden.errors import InputError
from fedwarden.numerics.average import Average
from fedwarden.numerics.executors import Executor
from fedwarden.review.aggregation import merge
from fedwarden.review.state_dict_checks import refuse_shared_memory, state_dict_warnings
from fedwarden.rules import FedAvg, Rule
from fedwarden.tensors import Arrays, Weights, as_arrays
from fedwarden.updates import Update, check_id, conform, first_of_each
from fedwarden.verdicts import Evaluation, Review, Ruling, Screening, Standing

if TYPE_CHECKING:
    from fedwarden.recipe import Recipe


class Guard(ABC):
    """The defence of one federation."""

    _executor: Executor | None = None

    def review(
        self,
        global_weights: Weights,
        updates: Iterable[Update],
        *,
        request_id: str | None = None,
        buffers: Collection[str] = (),
        rule: Rule | str = "fedavg",
        previous_weights: Weights | None = None,
    ) -> Review:
        """Judge and record one round, and merge the accepted updates into the next model.

        A bad update yields a verdict, never an exception. `request_id` and `buffers` are as in
        `judge`; `rule` and `previous_weights` are as in `fedwarden.aggregate`.
        """
        rule = Rule.of(rule)
        average = Average() if isinstance(rule, FedAvg) else None
        judge = partial(self._judge, average=average)
        ruling, conformed = self._checked(global_weights, updates, request_id, buffers, judge)
        weights = merge(
            global_weights,
            {name: update.weights for name, update in first_of_each(conformed).items()},
            ruling,
            rule,
            previous_weights,
            self._executor,
            average,
        )
        return Review(**vars(ruling), weights=weights)

    def judge(
        self,
        global_weights: Weights,
        updates: Iterable[Update],
        *,
        request_id: str | None = None,
        buffers: Collection[str] = (),
    ) -> Ruling:
        """Judge and record one round, without merging it.

        Merge with `fedwarden.aggregate`. A merge of your own must add the ruling's `correction`.

        Repeating a `request_id` returns the recorded ruling and counts nothing twice. `buffers`
        names float tensors that are statistics rather than trained parameters, beyond those
        that the model declares and batch normalisation's usual names.
        """
        return self._checked(global_weights, updates, request_id, buffers, self._judge)[0]

    def eligible(self, client_ids: Iterable[str]) -> list[str]:
        """Those of the clients that may train in the coming round, in the order given."""
        return [name for name, standing in self.standings(client_ids).items() if standing.eligible]

    def standings(self, client_ids: Iterable[str]) -> dict[str, Standing]:
        """The standing that the coming round's review will enforce for each client."""
        if isinstance(client_ids, str):
            raise InputError(f"Give a list of client ids, not the single text {client_ids!r}.")
        names = list(dict.fromkeys(client_ids))
        for name in names:
            check_id(name)
        return self._standings(names)

    @abstractmethod
    def recipe(self) -> "Recipe | None":
        """How clients compute their Waffle embedding, or None if the federation has no screen."""

    @abstractmethod
    def screen(
        self, client_id: str, embedding: ArrayLike, *, recipe: "Recipe | None" = None
    ) -> Screening:
        """Judge and record a client's embedding. Its latest screening counts in `eligible`.

        With `recipe`, an embedding that was computed for another screen is an `InputError`.
        """

    @abstractmethod
    def evaluate(self, weights: Weights) -> Evaluation | None:
        """Score a model on the federation's test set, or return None if it has none."""

    @abstractmethod
    def close(self) -> None:
        """Release connections."""

    def _checked(
        self,
        global_weights: Weights,
        updates: Iterable[Update],
        request_id: str | None,
        buffers: Collection[str],
        judge: Callable[[Arrays, Sequence[Update], str | None, frozenset[str]], Ruling],
    ) -> tuple[Ruling, list[Update]]:
        """Check the arguments and judge. The updates come back as `conform` leaves them."""
        if request_id is not None:
            check_id(request_id, "request id")
        base = as_arrays(global_weights)
        if not base:
            raise InputError("The global model has no tensors.")
        if unknown := sorted(set(buffers) - set(base)):
            raise InputError(f"The buffer {unknown[0]!r} is not a tensor of the global model.")
        updates = list(updates)
        self._check_count(len(updates))
        conformed = [conform(update, base) for update in updates]
        sound = [sent for sent, read in zip(updates, conformed, strict=True) if not read.fault]
        refuse_shared_memory(global_weights, sound)
        noticed = state_dict_warnings(global_weights)
        for caution in noticed:
            warnings.warn(caution.message, stacklevel=3)
        ruling = judge(base, conformed, request_id, frozenset(buffers))
        return replace(ruling, warnings=(*ruling.warnings, *noticed)), conformed

    @abstractmethod
    def _judge(
        self,
        base: Arrays,
        updates: Sequence[Update],
        request_id: str | None,
        buffers: frozenset[str],
        average: Average | None = None,
    ) -> Ruling:
        """Judge updates that `conform` has seen: each matches `base` or has a fault.

        A guard that reads them itself fills `average` as it does, for the merge that follows.
        """

    @abstractmethod
    def _standings(self, client_ids: Sequence[str]) -> dict[str, Standing]:
        """Look up distinct, valid ids."""

    def _check_count(self, count: int) -> None:  # noqa: B027
        """Refuse a round of this many updates, before any is read. A detector does so itself."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
