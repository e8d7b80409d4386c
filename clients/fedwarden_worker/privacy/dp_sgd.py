"""The gradients of DP-SGD: Abadi et al. (2016), "Deep Learning with Differential Privacy".

Opacus gives each row's gradient. Its optimizer and sampler are not used, since they draw from a
Mersenne Twister unless `torchcsprng` is installed, which no present torch can load.
"""

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from fedwarden.tensors import Array
from fedwarden_worker.privacy.budget import Plan
from fedwarden_worker.privacy.entropy import Entropy
from fedwarden_worker.privacy.gradients import (
    Gradients,
    Losses,
    Parameters,
    by_opacus,
    clipped_sum,
    opacus_hooks,
    row_by_row,
)
from fedwarden_worker.privacy.validation import training_mode

_MOST_VALUES = 2**26
"""Of the rows' gradients in memory at once. A larger batch is taken in parts."""


@dataclass(frozen=True)
class DpSgd:
    """For a model that `validate` has passed."""

    model: torch.nn.Module
    losses: Losses
    rows: int
    declared_rows: int
    """The number of rows that may be known. Steps are scaled by it, and never by `rows`."""
    clip_norm: float
    use_opacus: bool
    entropy: Entropy = field(default_factory=Entropy)

    def gradients(self, parameters: Parameters, plan: Plan) -> Generator[Gradients, None, None]:
        """For each step of a round: (Σᵢ clip(gᵢ) + N(0, σ²C²)) / the expected size of a batch.

        The caller steps the parameters in between. An empty batch gives noise alone.
        """
        training_mode(self.model)
        deviation = plan.noise_multiplier * self.clip_norm
        expected = plan.sample_rate * self.declared_rows
        with ExitStack() as hooks:
            if hooked := self.use_opacus:
                hooks.enter_context(opacus_hooks(self.model, parameters))
            for _ in range(plan.round_steps):
                # With masks of dropout that the server knew, one row would shift those of others.
                torch.manual_seed(self.entropy.seed())
                totals = [
                    deviation * self.entropy.normal(each.numel()).view(each.shape)
                    for each in parameters
                ]
                for rows in self._batch(parameters, plan.sample_rate):
                    found = by_opacus(self.losses, parameters, rows) if hooked else None
                    if found is None:
                        hooks.close()
                        hooked, found = False, row_by_row(self.losses, parameters, rows)
                    for total, part in zip(totals, clipped_sum(found, self.clip_norm), strict=True):
                        total += part.cpu()
                # Rounding the float64 sum drops the low bits, whose gaps could betray the noise.
                yield [(total / expected).float() for total in totals]

    def _batch(self, parameters: Parameters, rate: float) -> list[Array]:
        rows = self.entropy.poisson_sample(self.rows, rate)
        most = max(1, _MOST_VALUES // sum(each.numel() for each in parameters))
        return [rows[start : start + most] for start in range(0, len(rows), most)]
