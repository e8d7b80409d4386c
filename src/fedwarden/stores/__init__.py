"""Where reputations live."""

from fedwarden.stores.base import Store
from fedwarden.stores.sqlite import SqliteStore

__all__ = ["SqliteStore", "Store"]
