"""What a model is trained for. A new kind of task is one file here and one line in `OBJECTIVES`."""

from collections.abc import Mapping

from fedwarden.errors import InputError
from fedwarden.tasks.objectives.base import Loss, Objective
from fedwarden.tasks.objectives.binary import BinaryCrossEntropy
from fedwarden.tasks.objectives.cox import Cox
from fedwarden.tasks.objectives.cross_entropy import CrossEntropy
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.objectives.dice import Dice
from fedwarden.tasks.objectives.mse import SquaredError

__all__ = ["OBJECTIVES", "Loss", "Objective", "objective_of"]

OBJECTIVES: Mapping[str, type[Objective]] = {
    each.name: each for each in (CrossEntropy, BinaryCrossEntropy, SquaredError, Dice, Cox)
}


def objective_of(loss: Objective | Loss | str) -> Objective:
    """The objective of that name, or around that function."""
    if isinstance(loss, Objective):
        return loss
    if callable(loss):
        return CustomLoss(function=loss)
    if not isinstance(loss, str) or loss not in OBJECTIVES:
        raise InputError(f"The loss must be a function or one of {list(OBJECTIVES)}; got {loss!r}.")
    return OBJECTIVES[loss]()
