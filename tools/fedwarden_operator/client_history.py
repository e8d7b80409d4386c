"""One client's standing and history, in plain sentences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from fedwarden.policies import Hardened
from fedwarden.stores.numbering import Fate, Numbering, Start
from fedwarden.stores.records import Action, Entry, Snapshot
from fedwarden.verdicts import Reason, Ruling, Screening, Standing, Verdict
from fedwarden_operator import repairs
from fedwarden_operator.backdoors import anonymous
from fedwarden_operator.evidence import ClassTable, Evidence, Measurement
from fedwarden_operator.formatting import count, percent, rounds_text, utc_time
from fedwarden_operator.outcomes import Outcome, codes_of, has_reputation, outcome_of, share_of
from fedwarden_operator.overview import Overview

_BECAME = {
    Standing.ACTIVE: "active again",
    Standing.PROBATION: "on probation",
    Standing.EXCLUDED: "excluded",
    Standing.BANNED: "banned",
}
_DONE = {
    "ban": "banned",
    "pardon": "pardoned",
    "vouch": "vouched for",
    "revoke": "revoked",
    "reinstate": "reinstated",
    "unvouch": "vouching withdrawn",
}


@dataclass(frozen=True)
class VerdictEvent:
    """A verdict, with the details of its round."""

    round: int
    """The store's count of reviews."""
    time: float
    request_id: str
    policy: str
    enforced: bool
    warnings: tuple[Reason, ...]
    verdict: Verdict
    measurements: Sequence[Measurement]
    class_tables: Sequence[ClassTable]
    number: int
    """The round as the workers count it."""
    fate: Fate = Fate.STANDS

    @classmethod
    def of(cls, client_id: str, entry: Entry, ruling: Ruling) -> Self:
        warnings = tuple(anonymous(ruling.warnings))
        about = ruling.request_id, ruling.policy, ruling.enforced, warnings
        evidence = Evidence(ruling, entry.evidence_version)
        figures = evidence.measurements(client_id), evidence.class_tables(client_id)
        verdict, number = ruling.verdicts[client_id], Start.of(ruling).number
        return cls(ruling.round, entry.time, *about, verdict, *figures, number)

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.verdict, self.enforced)

    @property
    def notable(self) -> bool:
        """Whether it has a reason other than a repair, which is routine."""
        return any(code != repairs.CODE for code in codes_of(self.verdict))


@dataclass(frozen=True)
class ActionEvent:
    """An operator's action, and the first round that it affects."""

    round: int
    time: float
    action: Action


@dataclass(frozen=True)
class Paragraph:
    """What happened over some rounds, and the verdict that best shows why."""

    text: str
    example: VerdictEvent | None = None
    reasons: tuple[Reason, ...] = ()
    """Reasons that belong to no verdict, such as the screen's."""


def standing_text(overview: Overview, client_id: str, numbering: Numbering) -> str:
    """Where the client stands in the coming round, and what would change that."""
    snapshot, observe_only, name = overview.snapshot, overview.observe_only, numbering.name
    record, standing = snapshot.client(client_id), snapshot.standing(client_id)
    screening = snapshot.screenings.get(client_id)
    verb = "would be" if observe_only else "is"
    if record.revoked:
        text = "Its certificate is revoked, so it is out until it calls with a valid one."
        text += " It is also banned by an operator." * record.banned
    elif standing is Standing.BANNED:
        text = "It is banned by an operator, until it is pardoned."
    elif record.screened_out(screening):
        text = f"It {verb} excluded until its data passes the screen."
    elif standing is Standing.EXCLUDED and record.probation_from is not None:
        text = f"It {verb} excluded, and gets a trial from round {name(record.probation_from)}."
    elif standing is Standing.EXCLUDED:
        text = f"It {verb} excluded until an operator pardons it."
    elif standing is Standing.PROBATION:
        text = f"It {verb} on probation, where its updates are judged but not used."
    elif record.excluded_from is not None:
        text = (
            f"It is active, but {'would' if observe_only else 'will'} be excluded from round "
            f"{name(record.excluded_from)} unless its reputation recovers."
        )
    elif not snapshot.knows(client_id):
        return "No client of this id has joined."
    else:
        text = "It is active."
    if observe_only and standing in (Standing.EXCLUDED, Standing.PROBATION):
        text += " The federation only observes, so it still takes part."
    if record.vouched:
        refused = screening is not None and not screening.accepted
        text += f" An operator vouches for its data{', which overrules the screen' * refused}."
    if not record.reviews:
        return f"{text} It has no reputation yet."
    reviews = count(record.reviews, "review")
    text += f" Its reputation is {record.counters.reputation:.2f} after {reviews}."
    return f"{text} {reputation_note(snapshot)}".rstrip()


def reputation_note(snapshot: Snapshot) -> str:
    """What a reader of a reputation must know of it, if anything."""
    summary_only = snapshot.federation.policy == Hardened.name
    return "A reputation only sums up past verdicts, and decides nothing." * summary_only


def screening_text(screening: Screening) -> str:
    if screening.accepted and not screening.reasons:
        return (
            f"Its data passed the screen, with a score of {screening.score:.2f} against a "
            f"threshold of {screening.threshold:g}."
        )
    outcome = (
        "Its data passed the screen." if screening.accepted else "The screen refused its data."
    )
    return " ".join([outcome, *(r.message for r in screening.reasons)])


def action_text(event: ActionEvent) -> str:
    action = event.action
    done = _DONE.get(action.kind, action.kind)
    return f"{utc_time(event.time)}: {done} by {action.operator}. Reason: {action.reason}"


def verdict_heading(event: VerdictEvent) -> str:
    """The line that introduces a verdict's reasons."""
    name = f"{event.number}{event.fate.note}"
    where = f"In round {name}, at {utc_time(event.time)}, under {event.policy}"
    share = share_of(event.verdict, event.enforced)
    if event.enforced or not share or not event.verdict.reasons:
        return f"{where}:"
    return f"{where}, it was merged with a share of {percent(share)}. Not enforced:"


def paragraphs(events: Iterable[VerdictEvent | ActionEvent | Paragraph]) -> Iterator[Paragraph]:
    """The history, with one paragraph for consecutive verdicts of the same kind."""
    standing = Standing.ACTIVE
    for _, group in groupby(events, _kind):
        verdicts = []
        for event in group:
            if isinstance(event, VerdictEvent):
                verdicts.append(event)
            elif isinstance(event, ActionEvent):
                standing = Standing.ACTIVE
                yield Paragraph(action_text(event))
            else:
                yield event
        if not verdicts:
            continue
        text = run_text(verdicts)
        for each in (one for one in verdicts if has_reputation(one.verdict)):
            if each.verdict.standing is not standing:
                verb = "was" if each.enforced else "would have been"
                text += f" After round {each.number} it {verb} {_BECAME[each.verdict.standing]}."
            standing = each.verdict.standing
        explained = (one for one in verdicts if one.verdict.reasons)
        yield Paragraph(
            text, max(explained, key=lambda one: (one.notable, one.round), default=None)
        )


def run_text(run: Sequence[VerdictEvent]) -> str:
    last = run[-1]
    outcome = Outcome.ACCEPTED if last.verdict.accepted else last.outcome
    done, comma, rest = outcome.label.lower().partition(",")
    text = f"{rounds_text(run[0].number, last.number, last.fate.note)}: {done}"
    text += f" {len(run)} times" * (len(run) > 1 and not outcome.by_operator)
    text += comma + rest.replace("would be", "would have been")
    notes = Counter(code for each in run for code in dict.fromkeys(codes_of(each.verdict)))
    if last.verdict.accepted and notes:
        listed = (code if len(run) == 1 else f"{code} in {n}" for code, n in notes.items())
        text += f" ({'not enforced: ' * (not last.enforced)}{', '.join(listed)})"
    if has_reputation(last.verdict):
        return f"{text}, leaving a reputation of {last.verdict.reputation:.2f}."
    return f"{text}, with no effect on its reputation."


def _kind(event: VerdictEvent | ActionEvent | Paragraph) -> object:
    if not isinstance(event, VerdictEvent):
        return None
    what = event.verdict.accepted or (event.outcome, codes_of(event.verdict))
    return event.enforced, event.fate, event.round - event.number, what
