"""From a reviewed round to its checkpoint, and to what the journal keeps of it."""

from collections.abc import Sequence
from dataclasses import replace

import structlog

from fedwarden.numerics.executors import Threads
from fedwarden.review.aggregation import after_step, aggregate
from fedwarden.tensors import Arrays
from fedwarden.updates import Update
from fedwarden.verdicts import OBSERVE_ONLY, Ruling
from fedwarden.wire.verdicts import VERDICT
from fedwarden_aggregator.checkpoint_store import MODELS
from fedwarden_aggregator.checkpoints import Model
from fedwarden_aggregator.rounding import compressed, rounded, widened
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import StateFolder

_log = structlog.get_logger()


class Merger:
    """It keeps nothing in memory, so a merge that is repeated after a crash gives the same."""

    def __init__(self, settings: AggregatorSettings, state: StateFolder) -> None:
        self._state, self._transfer = state, settings.transfer
        self._rule, self._optimizer = settings.merge_rule(), settings.optimizer()
        # For a merge alone, the compiled kernel saves too little to be worth Numba's memory.
        self._executor = settings.executor() or Threads()
        self._secure = settings.secure_aggregation
        finished = state.journal.progress().finished
        self._previous_model(finished)  # A damaged file is refused now, not a round later.
        if self._optimizer and finished:
            kept = state.checkpoints.optimizer_state(finished)
            if not any(name.startswith(f"{self._optimizer.name}/") for name in kept):
                _log.warning("optimizer_starts_afresh", optimizer=self._optimizer.name)

    def merge(
        self, base: Model, updates: Sequence[Update], ruling: Ruling, number: int
    ) -> tuple[Model, Arrays | None]:
        """Save the model after round `number`, and beside it the moments and residuals.

        Under `transfer`, it also gives the payload that leads from `base` to that model.
        """
        previous, wide = self._previous_model(number - 1), widened(base)
        needed = self._optimizer or wide or self._transfer
        state = self._state.checkpoints.optimizer_state(number - 1) if needed else {}
        model, step = base, None
        # With nobody accepted the model stands still, rather than coast on its momentum.
        if ruling.merged:
            start = {**base.arrays, **wide}
            arrays = self._merged(start, updates, ruling, previous)
            moments: Arrays = {}
            if self._optimizer:
                arrays, moments = self._optimizer.step(start, arrays, state, base.buffers)
            if self._transfer:
                arrays, residuals, step = compressed(arrays, base, state, self._transfer)
            else:
                arrays, residuals = rounded(arrays, base.arrays, state)
            model, state = Model(arrays, base.buffers), {**moments, **residuals}
        self._state.save_optimizer_state(number, state)
        self._state.checkpoints.save(MODELS, number, model)
        return model, step

    def _merged(
        self, start: Arrays, updates: Sequence[Update], ruling: Ruling, previous: Arrays | None
    ) -> Arrays:
        if self._secure:
            return after_step(start, ruling)
        rule, executor = self._rule, self._executor
        return aggregate(
            start, updates, ruling, rule=rule, previous_weights=previous, executor=executor
        )

    def _previous_model(self, number: int) -> Arrays | None:
        """The model from which a round started, for a rule that needs it."""
        checkpoints = self._state.checkpoints
        needed = self._rule.uses_previous_step and checkpoints.expects(MODELS, number - 1)
        return checkpoints.model(number - 1).arrays if needed else None


def verdicts_for_workers(ruling: Ruling) -> dict[str, bytes]:
    """Each verdict as its own worker may read it, serialized."""
    verdicts = {}
    for name, verdict in ruling.verdicts.items():
        reasons = verdict.reasons
        if reasons and verdict.plain_weight and not ruling.enforced:
            reasons = (OBSERVE_ONLY, *reasons)
        # A worker could map the clean set with exact figures.
        shown = replace(verdict, reasons=reasons, evidence={}, repaired=round(verdict.repaired, 2))
        verdicts[name] = VERDICT.encode(shown).SerializeToString()
    return verdicts
