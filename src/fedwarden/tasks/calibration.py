"""The model's errors on the clean set, once its bias is taken away.

A site with a skewed mix of labels, or with targets above the mean, shifts all answers one way.
Against the calibrated model such a shift neither gains nor harms.
"""

from collections.abc import Callable

from fedwarden.errors import needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.outputs import joined
from fedwarden.tasks.runner import Tensors

with needs_extra("detector"):
    import torch

_ITERATIONS = 12


def calibrated_errors(
    clean: CleanSet, tensors: Tensors, batch_statistics: bool
) -> torch.Tensor | None:
    """∂loss/∂scores, N x C, at the calibrated scores.

    None where a sample has more than one row of scores, as with pixels and tokens, or where a
    user's loss may read other outputs than the main one.
    """
    runner, samples, objective = clean.runner, clean.samples, clean.objective
    with torch.no_grad():
        first = runner.forward(tensors, samples, slice(0, 2), batch_statistics)
        if objective.scores(first).ndim > 2 or (objective.coupled and not torch.is_tensor(first)):
            return None
        parts = [runner.forward(tensors, samples, r, batch_statistics) for r in samples.batches()]
        outputs = joined(parts)
    targets = runner.targets(samples, slice(None))
    return errors_at_best(
        objective.scores(outputs), lambda scores: objective.losses(outputs, targets, scores).mean()
    )


def errors_at_best(
    scores: torch.Tensor, loss: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """N times the gradient of the mean `loss` at scores + b, for the best b.

    The errors are centred, so that no shift gains however far the fit is from converging.
    """
    if not (torch.isfinite(scores).all() and loss(scores.clone().requires_grad_()).requires_grad):
        return torch.zeros_like(scores)
    centre = scores.mean(dim=0)
    bias = centre.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def fitted() -> torch.Tensor:
        return scores - centre + bias

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        (value := loss(fitted())).backward()  # type: ignore[no-untyped-call]
        return value

    optimizer.step(closure)  # type: ignore[no-untyped-call]
    best = fitted().detach().requires_grad_()
    (errors,) = torch.autograd.grad(loss(best) * len(scores), best)
    return (errors - errors.mean(dim=0)).nan_to_num(0, 0, 0)
