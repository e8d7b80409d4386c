"""The model's errors on the clean set, once its bias is taken away.

A site with a skewed mix of labels, or with targets above the mean, shifts all answers one way.
Against the calibrated model such a shift neither gains nor harms.
"""

from collections.abc import Callable

from fedwarden.errors import needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.outputs import main_tensor
from fedwarden.tasks.runner import Tensors

with needs_extra("detector"):
    import torch

_ITERATIONS = 12
"""The fit need not converge, since the errors are centred afterwards."""


def calibrated_errors(
    clean: CleanSet, tensors: Tensors, batch_statistics: bool
) -> torch.Tensor | None:
    """N x C: ∂loss/∂scores, once the scores are calibrated.

    None where a sample has more than one row of scores, as with pixels and tokens, and where a
    user's loss is undefined for shifted outputs or may read others than the main one.
    """
    runner, samples, objective = clean.runner, clean.samples, clean.objective
    with torch.no_grad():
        first = runner.forward(tensors, samples, slice(0, 2), batch_statistics)
        reads_more = isinstance(objective, CustomLoss) and not torch.is_tensor(first)
        if reads_more or objective.scores(first).ndim > 2:
            return None
        parts = (runner.forward(tensors, samples, r, batch_statistics) for r in samples.batches())
        outputs = torch.cat([main_tensor(part) for part in parts])
    scores, targets = objective.scores(outputs), runner.targets(samples, slice(None))
    return errors_at_best(scores, lambda z: objective.losses(outputs, targets, z).mean())


def errors_at_best(
    scores: torch.Tensor, loss: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor | None:
    """N times the gradient of the mean `loss` at scores + b, for the best b, if there is one.

    The errors are centred, so that no shift gains however far the fit is from converging.
    """
    centre = scores.mean(dim=0)
    bias = centre.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def fitted() -> torch.Tensor:
        return scores - centre + bias

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        (value := loss(fitted())).backward()  # type: ignore[no-untyped-call]
        return value

    try:
        optimizer.step(closure)  # type: ignore[no-untyped-call]
        best = fitted().detach().requires_grad_()
        (errors,) = torch.autograd.grad((least := loss(best)) * len(scores), best)
    except Exception:  # A user's loss checks its arguments, such as a rate that must be positive.
        return None
    return errors - errors.mean(dim=0) if least.isfinite() and errors.isfinite().all() else None
