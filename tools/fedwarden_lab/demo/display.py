"""What the demo prints."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress
from rich.table import Table

from fedwarden.wire.progress import Status, Summary
from fedwarden_lab.demo.outcome import SiteOutcome
from fedwarden_lab.demo.sites import SiteKind

_ROUNDS_PER_LINE = 5
_RESULT = """\
Poisoners kept out:           {poisoners_kept_out} of {poisoners}
Faulty data kept out:         {faulty_kept_out} of {faulty}
Honest sites kept out:        {honest_kept_out} of {honest}
Honest sites wrongly flagged: {honest_flagged} of {honest} \
({honest_updates_rejected} of their {honest_updates} updates rejected)

Accuracy with the defence:    {defended_accuracy:.1%}
Accuracy without it:          {undefended_accuracy:.1%}
"""


@contextmanager
def progress(console: Console, title: str, rounds: int) -> Iterator[Callable[[Status], None]]:
    """A bar on a terminal. Anywhere else, a line every few rounds."""
    columns = (f"{title:<16}", BarColumn(20), "{task.description}")
    shown = 0

    def watch(status: Status) -> None:
        nonlocal shown
        if status.history:
            latest = _describe(status.history[-1], rounds)
            bar.update(task, completed=status.finished_rounds, description=latest)
        for each in status.history:
            due = each.round % _ROUNDS_PER_LINE == 0 or each.round == rounds
            if due and each.round > shown and not console.is_terminal:
                console.print(f"{title:<17}{_describe(each, rounds)}")
                shown = each.round

    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("the sites are joining", total=rounds)
        yield watch


def result(console: Console, sites: Sequence[SiteOutcome], summary: Mapping[str, Any]) -> None:
    """Every site but the honest ones that were never flagged, and then the totals."""
    table = Table("Site", "In truth", "Standing", "Rejected", "Why", box=box.SIMPLE_HEAD)
    for site in sites:
        if site.flagged or site.truth is not SiteKind.HONEST:
            rejected = f"{site.rejected} of {site.updates}" if site.updates else "its data"
            why = " ".join(reason.message for reason in site.reasons) or "It was not noticed."
            table.add_row(site.site, site.truth, site.standing, rejected, why)
    console.print(table)
    console.print(_RESULT.format_map(summary))


def _describe(summary: Summary, rounds: int) -> str:
    accuracy = f", accuracy {summary.evaluation.accuracy:.1%}" if summary.evaluation else ""
    return f"round {summary.round}/{rounds}, {summary.accepted}/{summary.updates} used{accuracy}"
