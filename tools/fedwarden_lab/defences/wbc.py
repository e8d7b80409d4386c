"""FL-WBC (Sun et al., NeurIPS 2021). Its client side is `training.wbc_perturbation`."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from fedwarden_lab.defences.base import Defence, Merge, Round, average


@dataclass
class WhiteBloodCell(Defence):
    """Honest clients add Laplace noise where the gradient barely changes; the server averages."""

    client_noise: PositiveFloat = 0.1

    def decide(self, round_: Round) -> Merge:
        return Merge(average(round_, round_.counts))
