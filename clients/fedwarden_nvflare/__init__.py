"""fedwarden for NVIDIA FLARE: an aggregator that merges only reviewed updates."""

from fedwarden.errors import needs_extra

with needs_extra("nvflare"):
    from fedwarden_nvflare.aggregator import GuardedAggregator

__all__ = ["GuardedAggregator"]
