"""fedwarden for Flower: wrap a strategy, and it only ever sees reviewed updates."""

from fedwarden.errors import needs_extra

with needs_extra("flower"):
    from fedwarden_flower.legacy import GuardedLegacyStrategy
    from fedwarden_flower.screening import SCREEN_ACTION, screen_properties, screen_reply
    from fedwarden_flower.strategy import GuardedStrategy

__all__ = [
    "SCREEN_ACTION",
    "GuardedLegacyStrategy",
    "GuardedStrategy",
    "screen_properties",
    "screen_reply",
]
