"""`fedwarden explain`: the answer to a site that asks why it was rejected."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwarden_cli.federation_reader import open_reader
from fedwarden_cli.operator_common import NEEDS_ATTENTION, Client, StoreOptions, client_json
from fedwarden_cli.operator_errors import refuse_overwriting, unknown_client
from fedwarden_cli.options import App
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_operator.client_history import ActionEvent, Paragraph, VerdictEvent, verdict_heading
from fedwarden_operator.client_page import render_client_page
from fedwarden_operator.explanation import Explanation
from fedwarden_operator.outcomes import share_of
from fedwarden_operator.overview import history
from fedwarden_operator.page import save
from fedwarden_operator.trigger_evidence import picture_lines

app = App()

_MAX_CLASSES = 20


@app.command()
def explain(
    client: Client,
    number: Annotated[
        int | None,
        typer.Option("--round", min=1, metavar="N", help="Show only this round, in full."),
    ] = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 if the client is excluded or banned.")
    ] = False,
    as_json: AsJson = False,
    *,
    source: StoreOptions,
    out: Annotated[
        Path | None, typer.Option(help="Save it as an HTML page, to send to the site.")
    ] = None,
) -> None:
    """Explain a client's verdicts, with the evidence. The output names no other client."""
    with open_reader(source) as reader:
        refuse_overwriting(reader.file, out)
        store, name, classes = reader.store, reader.federation, reader.classes
        overview = reader.read(rounds=1, brief=True)
        snapshot = overview.snapshot
        entries = history(store, name, 0, snapshot.federation.revision)
        explanation = Explanation.of(overview, client, entries, classes)
    if not explanation.events and client not in overview.client_ids:
        raise unknown_client(overview, client)
    review = None if number is None else explanation.review_of(number)
    paragraphs = explanation.paragraphs() if review is None else [explanation.paragraph_on(review)]
    if out:
        save(out, render_client_page(explanation, paragraphs, classes))
    if as_json:
        head = {
            "federation": name,
            "enforced": not overview.observe_only,
            "summary": explanation.standing,
            "advice": explanation.advice,
        }
        print_json(head | client_json(snapshot, client) | _history_json(explanation, review))
    elif out:
        say(f"Wrote {out}, which names no other client.")
    else:
        say(f"Client {client!r} of federation {name!r}")
        for line in filter(None, (overview.source, explanation.standing, *explanation.notes)):
            say(line)
        if explanation.advice:
            say(explanation.advice)
        if trigger := explanation.trigger(review):
            if trigger.picture:
                print("\n".join(picture_lines(trigger.picture)))
            say(trigger.caption)
        _print_paragraphs(paragraphs, classes, None if number else _MAX_CLASSES)
    if exit_code and not snapshot.standing(client).eligible:
        raise typer.Exit(NEEDS_ATTENTION)


def _print_paragraphs(
    paragraphs: Sequence[Paragraph], classes: Sequence[str], most: int | None
) -> None:
    # The figures are defined once: at the last rejection of an active client, if there is one.
    # A mere repair needs none of them, unless its round was asked for.
    events = (each.example for each in paragraphs if each.example)
    examples = [each for each in events if each.measurements and (each.notable or most is None)]
    fullest = max(
        examples, key=lambda each: (each.outcome.rejects_update, each.round), default=None
    )
    for paragraph in paragraphs:
        say()
        say(paragraph.text)
        if event := paragraph.example:
            say(verdict_heading(event), 2)
        for reason in event.verdict.reasons if event else paragraph.reasons:
            say(f"- {reason.message} [{reason.code}]", 2)
        if event is None:
            continue
        for reason in event.warnings:
            say(f"- Of the whole round: {reason.message} [{reason.code}]", 2)
        _print_measurements(event, in_full=event is fullest)
        if event is fullest or most is None:
            _print_classes(event, classes, most)


def _print_measurements(event: VerdictEvent, in_full: bool) -> None:
    for each in event.measurements:
        if in_full or each.decided:
            head = f"{each.field.title} {each.value:z.3g}{' (decisive)' * each.decided}."
            say(f"{head} {each.others_text}".rstrip(), 2)
        if in_full and each.field.meaning:
            say(f"{each.field.meaning} {each.field.limit}", 4)


def _print_classes(event: VerdictEvent, classes: Sequence[str], most: int | None) -> None:
    for table in event.class_tables:
        header, *rows = table.rows(classes)
        say(f"By class. {table.meaning}".rstrip(), 2)
        print_table(rows[:most], header, right=range(1, len(header)), indent=4)
        if len(rows[:most]) < len(rows):
            say(f"--round {event.number} shows all {len(rows)} classes.", 4)


def _history_json(explanation: Explanation, number: int | None) -> dict[str, Any]:
    events, absences = list(explanation.events), list(explanation.absences())
    if number is not None:
        events = [
            each for each in events if isinstance(each, VerdictEvent) and each.round == number
        ]
        absences = [each for each in absences if each.first <= number <= each.last]
    periods = [asdict(each) for each in absences]
    numbering = explanation.numbering
    for each in periods:
        each["superseded"] = numbering.fate(each["first"]) or None
        each["first"], each["last"] = map(numbering.number, (each["first"], each["last"]))
        each["treatment"] = each.pop("outcome")
    return {"history": list(map(_json, events)), "absences": periods}


def _json(event: VerdictEvent | ActionEvent) -> dict[str, Any]:
    fields: dict[str, Any]
    if isinstance(event, ActionEvent):
        fields = {"time": event.time, **asdict(event.action)}
    else:
        fields = {
            "kind": "verdict",
            "round": event.number,
            "review": event.round,
            "superseded": event.fate or None,
            "time": event.time,
            "request_id": event.request_id,
            "policy": event.policy,
            "enforced": event.enforced,
            "warnings": list(map(asdict, event.warnings)),
            **asdict(event.verdict),
            "treatment": event.outcome,
            "share": share_of(event.verdict, event.enforced),
            "deciding": [each.name for each in event.measurements if each.decided],
        }
    del fields["client_id"]
    return fields
