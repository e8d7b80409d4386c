"""Survival: Cox's partial likelihood, with Breslow's treatment of ties."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from fedwarden.errors import InputError
from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective
from fedwarden.tasks.outputs import Head
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class Cox(Objective):
    """eᵢ (log Σ exp zⱼ − zᵢ), over the j of the batch with tⱼ ≥ tᵢ. The output is a log risk."""

    name: ClassVar[str] = "cox"
    of_all_rows: ClassVar[frozenset[str]] = frozenset()

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        targets = dry_run.samples.targets
        if dry_run.shape not in ((), (1,)) or targets.shape[1:] != (2,):
            raise dry_run.mismatch("'cox' needs one risk, and a time and an event as the target")
        binary = [np.isin(column, (0, 1)).all() for column in targets.T]
        if not any(binary):
            # A status of 1 or 2 is not guessed at: sources differ in which is the event.
            first, second = map(np.unique, targets.T)
            which, status = ("first", first) if len(first) < len(second) else ("second", second)
            held = ", ".join(f"{value:g}" for value in status[:5]) + ", ..." * (len(status) > 5)
            raise InputError(
                f"Neither target of the {dry_run.what} is an event: the {which}, which looks like "
                f"the status, holds {held}. The loss 'cox' needs a time, and a status of 1 where "
                "the event was seen or 0 where the time is censored."
            )
        ordered = targets if binary[1] else targets[:, ::-1]
        # Only the order of the times matters, and ranks keep it in any precision.
        ranks = np.unique(ordered[:, 0], return_inverse=True)[1] + 2
        head = Head(dry_run.channel_axis)
        return replace(self, head=head), np.stack([ranks, ordered[:, 1]], axis=1).astype("f4")

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        # With everyone at risk, the loss does not depend on how the set was cut into batches.
        loss = self._losses(torch.from_numpy(summaries), torch.from_numpy(targets)).mean()
        return {"loss": float(loss), **metrics.of_risks(summaries[:, 0], *targets.T)}

    def rarest_group(self, targets: Array) -> int:
        return int(targets[:, 1].sum())  # Without an event, a row adds no term and no pair.

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        risks, earliness = scores[:, 0], -targets[:, 0]
        ordered, order = earliness.sort()
        last_at_risk = torch.searchsorted(ordered, earliness, right=True) - 1
        return targets[:, 1] * (risks[order].logcumsumexp(0)[last_at_risk] - risks)
