"""The errors that fedwarden raises on purpose. Each message names the cause."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class FedwardenError(Exception):
    """The base of every expected error."""


class InputError(FedwardenError, ValueError):
    """An argument, a setting or a file is not what it must be."""


class LimitError(InputError):
    """Input is past a stated limit."""


class FormatError(FedwardenError):
    """Stored data is damaged, or was written in a newer format."""


class RequestReusedError(FedwardenError):
    """A request id already names a review of other content."""


class ConflictError(FedwardenError):
    """A federation's state changed between reading and writing it."""


class UnavailableError(FedwardenError):
    """A service or a store cannot be reached or written now.

    The call may have taken effect, so a review is safe to repeat only under its request id.
    """


class DeniedError(FedwardenError):
    """The caller's identity does not permit the call."""


class MissingExtraError(FedwardenError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class UnsupportedSystemError(FedwardenError, ImportError):
    """A feature needs a part of Python's own library that this system lacks."""


class DataWarning(UserWarning):
    """A reader left something out of a data set, or changed it."""


def check_format(found: int, supported: int, what: str) -> None:
    """Refuse stored data from a newer release, by name."""
    if found > supported:
        raise FormatError(
            f"{what} has format version {found}, and this fedwarden reads up to version "
            f"{supported}: upgrade fedwarden."
        )


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap imports so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in sys.stdlib_module_names:
            raise UnsupportedSystemError(
                f"This needs Python's own module {error.name!r}, which this system lacks. "
                "fedwarden supports Linux, and is untested on macOS. On Windows, use WSL or a "
                "container."
            ) from error
        raise MissingExtraError(
            f"The package {error.name!r} is missing: install fedwarden with its [{extra}] extra."
        ) from error
