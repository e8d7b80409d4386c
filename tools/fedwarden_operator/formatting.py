"""Times, counts and ids in words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import takewhile

_LABEL = 28


def utc_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def rounds_text(first: int, last: int, note: str = "") -> str:
    return (f"Round {first}" if first == last else f"Rounds {first} to {last}") + note


def class_label(number: int, names: Sequence[str]) -> str:
    """A class's number, followed by its name if it has one."""
    name = names[number] if number < len(names) else ""
    return str(number) if name in ("", str(number)) else f"{number} {name}"


def labels(client_ids: Iterable[str]) -> dict[str, str]:
    """A short label for each id. No two are the same, and a long one shows where it differs."""
    names = sorted(client_ids)
    short = {name: name if len(name) <= _LABEL else f"{name[:14]}…{name[-13:]}" for name in names}
    uses = Counter(short.values())
    for row, name in enumerate(names):
        if uses[short[name]] > 1 and len(name) > _LABEL:
            near = {*names[max(0, row - 1) : row + 2]} - {name}
            fork = max(8, *(_shared_start(name, other) - 4 for other in near))
            short[name] = f"{name[:8]}…{name[fork : fork + 12]}…{name[-6:]}"
    taken: set[str] = set()
    for row, name in enumerate(names, 1):
        while short[name] in taken:
            short[name] += f" #{row}"
        taken.add(short[name])
    return short


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
