"""The `hardened` policy under secure aggregation, with all the parties in this process."""

from collections.abc import Sequence

from fedwarden import Update
from fedwarden.policies import Hardened
from fedwarden.secure.sealing import SealingKey
from fedwarden.secure.simulation import review_securely
from fedwarden.tensors import Weights
from fedwarden.verdicts import Review
from fedwarden_lab.defences.guard import GuardDefence


class SecureDefence(GuardDefence):
    """The checks are drawn anew in every run, so two runs of one seed differ a little."""

    def __init__(self, policy: Hardened) -> None:
        super().__init__(policy)
        self._key = SealingKey()

    def _reviewed(self, current: Weights, updates: Sequence[Update]) -> Review:
        detector = self.guard.secure(self._key)
        return review_securely(detector, current, updates, self.server.network.layout.buffers)
