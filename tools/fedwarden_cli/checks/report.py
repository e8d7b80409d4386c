"""The results of `fedwarden check`. Errors are collected, so that one problem hides no other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from warnings import catch_warnings

from fedwarden.errors import DataWarning, FedwardenError


@dataclass(frozen=True)
class CheckResult:
    level: Literal["ok", "warning", "problem"]
    part: str
    message: str


class CheckReport(list[CheckResult]):
    def add(self, level: Literal["ok", "warning", "problem"], part: str, message: str) -> None:
        result = CheckResult(level, part, " ".join(message.split()))
        if result not in self:
            self.append(result)

    @contextmanager
    def catching_errors(self, part: str) -> Iterator[None]:
        """Record an expected error, and go on after the block."""
        try:
            yield
        except (FedwardenError, OSError) as error:
            self.add("problem", part, str(error))
        except MemoryError as error:
            self.add("problem", part, f"Memory ran out. {error}")

    @contextmanager
    def catching_warnings(self, part: str) -> Iterator[None]:
        """Record a data reader's warnings, even if it then fails."""
        with catch_warnings(record=True, action="always", category=DataWarning) as warnings:
            try:
                yield
            finally:
                for warning in warnings:
                    self.add("warning", part, str(warning.message))

    @property
    def problems(self) -> int:
        return sum(result.level == "problem" for result in self)
