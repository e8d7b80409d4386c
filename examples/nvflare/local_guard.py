"""The review inside FLARE's server, with no detector."""

from fedwarden import LocalGuard
from fedwarden_nvflare import GuardedAggregator


class LocalAggregator(GuardedAggregator):
    def make_guard(self):
        return LocalGuard(store="~/.fedwarden/nvflare.sqlite")  # Outside the job's workspace.
