"""Collecting what is right and wrong, so that one problem hides no other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from warnings import catch_warnings

from fedwarden.errors import DataWarning, FedwardenError


@dataclass(frozen=True)
class Diagnosis:
    level: Literal["ok", "warning", "problem"]
    part: str
    message: str


class Findings(list[Diagnosis]):
    def add(self, level: Literal["ok", "warning", "problem"], part: str, message: str) -> None:
        finding = Diagnosis(level, part, " ".join(message.split()))
        if finding not in self:
            self.append(finding)

    @contextmanager
    def trying(self, part: str) -> Iterator[None]:
        """Record an expected error, and go on after the block."""
        try:
            yield
        except (FedwardenError, OSError) as error:
            self.add("problem", part, str(error))
        except MemoryError as error:
            self.add("problem", part, f"Memory ran out. {error}")

    @contextmanager
    def noting(self, part: str) -> Iterator[None]:
        """Record what a data reader tells, also where it goes on to fail."""
        with catch_warnings(record=True, action="always", category=DataWarning) as notices:
            try:
                yield
            finally:
                for notice in notices:
                    self.add("warning", part, str(notice.message))

    @property
    def problems(self) -> int:
        return sum(finding.level == "problem" for finding in self)
