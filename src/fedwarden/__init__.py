"""Keeps poisoned clients out of a federated model, keeps honest ones in, and says why."""

from fedwarden.config.tls import TLS
from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden.guards.base import Guard
from fedwarden.guards.local import LocalGuard
from fedwarden.guards.remote import RemoteGuard
from fedwarden.review.aggregation import aggregate
from fedwarden.updates import Update
from fedwarden.verdicts import (
    Evaluation,
    Mode,
    Reason,
    Review,
    Ruling,
    Screening,
    Standing,
    Verdict,
)

__all__ = [
    "TLS",
    "Evaluation",
    "FedwardenError",
    "Guard",
    "InputError",
    "LocalGuard",
    "Mode",
    "Reason",
    "RemoteGuard",
    "Review",
    "Ruling",
    "Screening",
    "Standing",
    "UnavailableError",
    "Update",
    "Verdict",
    "aggregate",
]
