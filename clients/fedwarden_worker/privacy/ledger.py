"""What a site has spent of its budget. Nothing in it names a server, a federation or a round."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedwarden.config.locks import locked
from fedwarden.errors import FedwardenError, FormatError, InputError, check_format
from fedwarden.files import expanded, sync
from fedwarden.wire.privacy import rounded_up
from fedwarden_worker.privacy.budget import Budget, Plan
from fedwarden_worker.site_folder import write_file

FORMAT_VERSION = 1
LEDGER = "privacy.json"


class BudgetSpentError(FedwardenError):
    """A site's privacy budget does not cover another round."""


@dataclass(frozen=True)
class Spending:
    plan: Plan
    steps: int = 0
    """All that were ever charged, whether or not their update arrived or counted."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Spending":
        """From the form that `asdict` gives. Values that no ledger writes raise a ValueError."""
        plan, steps = Plan(**stored["plan"]), stored["steps"]
        whole = type(steps) is type(plan.round_steps) is int and steps >= 0 < plan.round_steps
        if not (whole and 0 < plan.sample_rate <= 1 and 0 < plan.noise_multiplier < math.inf):
            raise ValueError("a figure is out of range")
        return cls(plan, steps)


class Ledger:
    """A budget, and the steps charged to it. Any number of processes may share the folder.

    Args:
        budget: What the site's owner allows. It may differ from one start to the next.
        folder: Where `privacy.json` lies. It must outlast the process, and every federation that
            trains on the same rows must use the same.
    """

    def __init__(self, budget: Budget, folder: str | os.PathLike[str]) -> None:
        self.budget = budget
        self.path = expanded(folder).absolute() / LEDGER
        self._known: Spending | None = None
        """The most that this object has seen, so that a lost or older file resets nothing."""

    def read(self) -> Spending | None:
        """None until the site first trains. A damaged file raises a `FormatError`."""
        if (stored := _read(self.path)) is not None:
            self.catch_up(stored)
        return self._known

    def catch_up(self, other: Spending) -> None:
        """Count what another record of this ledger shows to have been spent."""
        known = self._known
        if known and known.plan != other.plan:
            raise FormatError(
                f"{self.path} has another plan of noise than this site has trained by, so it is "
                "not this site's ledger. Restore the right one."
            )
        self._known = other if known is None or other.steps > known.steps else known

    def epsilon(self) -> float:
        """An upper bound on what has been spent, at the budget's δ."""
        spent = self.read()
        return spent.plan.epsilon(spent.steps, self.budget.delta) if spent else 0.0

    def plan(self, sample_rate: float, round_steps: int, rounds_left: int) -> Plan:
        """How to train the next round. The arguments count only the first time, and fix the plan.

        It raises a `BudgetSpentError` if the budget does not cover that round.
        """
        with self._locked():
            if (spent := self.read()) is None:
                spent = Spending(self.budget.plan(sample_rate, round_steps, rounds_left))
                self._write(spent)
            self._require_room(spent)
        return spent.plan

    def charge(self) -> None:
        """Count one round of the plan, on the disk. If this raises, the update must not leave."""
        with self._locked():
            if (spent := self.read()) is None:
                raise InputError("A round was charged to the privacy budget before it had a plan.")
            self._require_room(spent)
            self._write(Spending(spent.plan, spent.steps + spent.plan.round_steps))

    def affords(self, spent: Spending) -> bool:
        return self.budget.allows(spent.plan, spent.steps + spent.plan.round_steps)

    def _require_room(self, spent: Spending) -> None:
        if not self.affords(spent):
            raise BudgetSpentError(
                f"This site has spent epsilon = {rounded_up(self.epsilon())} of its budget of "
                f"{self.budget.epsilon:g}, and another round would pass it."
            )

    def _write(self, spent: Spending) -> None:
        content = {"version": FORMAT_VERSION, **asdict(spent)}
        write_file(self.path, json.dumps(content | {"sha256": _checksum(content)}).encode())
        self._known = spent

    @contextmanager
    def _locked(self) -> Iterator[None]:
        folder = self.path.parent
        try:
            with locked(folder):
                if not self.path.exists():  # The folders may be new too.
                    for parent in folder.parents[:3]:
                        sync(parent)
                yield
        except OSError as error:
            raise InputError(
                f"Cannot write the privacy ledger in {folder}: {error.strerror}. A site sends no "
                "update that it cannot charge."
            ) from error


def _checksum(content: dict[str, Any]) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _read(path: Path) -> Spending | None:
    try:
        content = json.loads(path.read_bytes())
        check_format(content["version"], FORMAT_VERSION, str(path))
        if content.pop("sha256") != _checksum(content):
            raise ValueError("its checksum does not match")
        return Spending.of(content)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FormatError(
            f"The privacy ledger {path} is damaged: {error}. The site cannot tell what it has "
            "spent, so it does not train. Restore the file from any backup, or remove it if the "
            "site's sent.jsonl is whole: the worker counts every update that is listed there."
        ) from error
