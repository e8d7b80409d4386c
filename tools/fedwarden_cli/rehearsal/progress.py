"""What a rehearsal prints while it runs."""

import sys
from collections.abc import Sequence

from fedwarden.wire.progress import Phase, Status, Summary
from fedwarden_cli.terminal import say
from fedwarden_operator.metrics import listed


class ProgressLines:
    """A line for each round, once the sites have scored it, and one for each new problem."""

    def __init__(self, shown: int, metric: str | None) -> None:
        self.shown = shown
        """The last round that has its line."""
        self._preferred = [each.casefold() for each in (metric, "accuracy", "loss") if each]
        self._problem, self._finished = "", False

    def show(self, status: Status) -> None:
        moved_on = status.selected or status.phase is Phase.FINISHED
        for summary in status.history:
            if summary.round > self.shown and (summary.round < status.finished_rounds or moved_on):
                say(_round_line(summary, status.total_rounds, self._preferred))
                self.shown = summary.round
        if status.phase is Phase.FINISHED and not self._finished:
            say("The rounds have finished. The sites fetch the model, and study it.")
            self._finished = True
        if status.problem not in ("", self._problem):
            say(f"Held up: {status.problem}")
        self._problem = status.problem
        sys.stdout.flush()


def _round_line(summary: Summary, rounds: int, preferred: Sequence[str]) -> str:
    parts = [f"{summary.accepted} of {summary.updates} updates accepted"]
    for source, title in (("detector", "test set"), ("sites", "sites' median")):
        figures = {name.casefold(): value for name, value in summary.figures(source).items()}
        if name := next((each for each in preferred if each in figures), None):
            parts.append(f"{title}: {listed({name: figures[name]})}")
    return f"Round {summary.round} of {rounds}: {'; '.join(parts)}"
