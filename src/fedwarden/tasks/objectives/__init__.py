"""What a model is trained for. A new kind of task is one file here and one line in `NAMED`."""

from collections.abc import Mapping

from fedwarden.errors import InputError
from fedwarden.tasks.objectives.base import Loss, Objective
from fedwarden.tasks.objectives.binary import BinaryCrossEntropy
from fedwarden.tasks.objectives.classes import CrossEntropy
from fedwarden.tasks.objectives.cox import Cox
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.objectives.dice import Dice
from fedwarden.tasks.objectives.squares import SquaredError

__all__ = ["NAMED", "Loss", "Objective", "objective_of"]

NAMED: Mapping[str, type[Objective]] = {
    each.name: each for each in (CrossEntropy, BinaryCrossEntropy, SquaredError, Dice, Cox)
}


def objective_of(loss: Objective | Loss | str) -> Objective:
    """The objective of that name, or around that function."""
    if isinstance(loss, Objective):
        return loss
    if callable(loss):
        return CustomLoss(function=loss)
    if not isinstance(loss, str) or loss not in NAMED:
        raise InputError(f"The loss must be a function or one of {list(NAMED)}; got {loss!r}.")
    return NAMED[loss]()
