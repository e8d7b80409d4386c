"""`fedwarden explain`: the answer to a site that asks why it was rejected."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwarden_cli.operating import (
    NEEDS_ATTENTION,
    Client,
    Federation,
    StoreFile,
    Target,
    client_json,
)
from fedwarden_cli.options import Config
from fedwarden_cli.telling import refuse_overwriting, unknown_client
from fedwarden_cli.terminal import AsJson, print_json, print_table, say
from fedwarden_cli.watching import watch
from fedwarden_operator.explanation import Explanation
from fedwarden_operator.letter import letter
from fedwarden_operator.overview import Overview, history
from fedwarden_operator.page import save
from fedwarden_operator.pictures import picture_lines
from fedwarden_operator.story import Acted, Judged, Passage, verdict_heading
from fedwarden_operator.treatments import share_of

app = typer.Typer()

_MOST_CLASSES = 20


@app.command()
def explain(
    client: Client,
    number: Annotated[
        int | None, typer.Option("--round", min=1, metavar="N", help="Show this round in full.")
    ] = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 if the client is excluded or banned.")
    ] = False,
    as_json: AsJson = False,
    config: Config = None,
    address: Target = None,
    federation: Federation = None,
    file: StoreFile = None,
    out: Annotated[
        Path | None, typer.Option(help="Save it as an HTML page, to send to the site.")
    ] = None,
) -> None:
    """Tell a client's history in plain sentences, with the evidence. It names no other client."""
    refuse_overwriting(file, out)
    with watch(config, address, federation, file) as watched:
        store, name, classes = watched.store, watched.federation, watched.classes or ()
        overview = Overview.read(store, name, rounds=1, brief=True)
        snapshot = overview.snapshot
        entries = history(store, name, 0, snapshot.federation.revision)
        told = Explanation.of(overview, client, entries)
    if not told.events and client not in overview.client_ids:
        raise unknown_client(overview, client)
    passages = told.passages() if number is None else [told.passage_on(number)]
    if out:
        save(out, letter(told, passages, classes))
    if as_json:
        head = {"federation": name, "enforced": not overview.observe_only, "summary": told.standing}
        head["advice"] = told.advice
        print_json(head | client_json(snapshot, client) | _history_json(told, number))
    elif out:
        say(f"Wrote {out}, which names no other client.")
    else:
        for line in (f"Client {client!r} of federation {name!r}", told.standing, *told.notes):
            say(line)
        if told.advice:
            say(told.advice)
        if picture := told.picture(number):
            print("\n".join(picture_lines(picture)))
        _print_passages(passages, classes, None if number else _MOST_CLASSES)
    if exit_code and not snapshot.standing(client).eligible:
        raise typer.Exit(NEEDS_ATTENTION)


def _print_passages(passages: Sequence[Passage], classes: Sequence[str], most: int | None) -> None:
    # The figures are defined once: at the last rejection of an active client, if there is one.
    examples = [each.example for each in passages if each.example and each.example.readings]
    fullest = max(examples, key=lambda each: (each.treatment.faulted, each.round), default=None)
    for passage in passages:
        say()
        say(passage.text)
        if judged := passage.example:
            say(verdict_heading(judged), 2)
        for reason in judged.verdict.reasons if judged else passage.reasons:
            say(f"- {reason.message} [{reason.code}]", 2)
        if judged is None:
            continue
        for reason in judged.warnings:
            say(f"- Of the whole round: {reason.message} [{reason.code}]", 2)
        _print_readings(judged, in_full=judged is fullest)
        if judged is fullest or most is None:
            _print_classes(judged, classes, most)


def _print_readings(judged: Judged, in_full: bool) -> None:
    for each in judged.readings:
        if in_full or each.decided:
            head = f"{each.gauge.title} {each.value:.3g}{', which decided' * each.decided}."
            say(f"{head} {each.others_text}".rstrip(), 2)
        if in_full and each.gauge.meaning:
            say(f"{each.gauge.meaning} {each.gauge.limit}", 4)


def _print_classes(judged: Judged, classes: Sequence[str], most: int | None) -> None:
    for table in judged.class_tables:
        header, *rows = table.rows(classes)
        say(f"By class. {table.meaning}".rstrip(), 2)
        print_table(rows[:most], header, right=range(1, len(header)), indent=4)
        if len(rows[:most]) < len(rows):
            say(f"--round {judged.round} shows all {len(rows)} classes.", 4)


def _history_json(told: Explanation, number: int | None) -> dict[str, Any]:
    events, absences = list(told.events), list(told.absences())
    if number is not None:
        events = [each for each in events if isinstance(each, Judged) and each.round == number]
        absences = [each for each in absences if each.first <= number <= each.last]
    return {"history": list(map(_json, events)), "absences": list(map(asdict, absences))}


def _json(event: Judged | Acted) -> dict[str, Any]:
    fields: dict[str, Any]
    if isinstance(event, Acted):
        fields = {"time": event.time, **asdict(event.action)}
    else:
        fields = {
            "kind": "verdict",
            "round": event.round,
            "time": event.time,
            "request_id": event.request_id,
            "policy": event.policy,
            "enforced": event.enforced,
            "warnings": list(map(asdict, event.warnings)),
            **asdict(event.verdict),
            "treatment": event.treatment,
            "share": share_of(event.verdict, event.enforced),
            "deciding": [each.name for each in event.readings if each.decided],
        }
    del fields["client_id"]
    return fields
