"""status, clients, explain, ban and pardon, where another stack runs the rounds."""

import getpass
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from benchmarks.ports import free_address

from fedwarden import LocalGuard, admin
from fedwarden.stores import SqliteStore
from fedwarden.stores.beta import Beta
from fedwarden.stores.records import ClientRecord
from fedwarden.stores.remote import RemoteStore
from fedwarden_operator import Overview
from fedwarden_operator.evidence import split_evidence
from support.certs import Certs, tls_table, tls_variables
from support.commands import fedwarden
from support.detector import detector, small_round
from support.fashion import binary, fashion, pooled_screen
from support.histories import BLURRED, HONEST, POISONER, ROUNDS, play
from support.records import review_change, review_entry


@pytest.fixture
def served(store_file, monkeypatch):
    """A detector with that history, and no aggregator."""
    with detector() as server, closing(RemoteStore(server.address)) as remote:
        with closing(SqliteStore(store_file)) as local:
            admin.import_federation(remote, "default", admin.export_federation(local, "default"))
        monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", server.address)
        yield remote


def verdicts_on(store, name):
    rulings = (entry.event for entry in store.history("default"))
    return {each.round: each.verdicts[name] for each in rulings if name in each.verdicts}


def test_status_needs_only_a_detector(served):
    text, result = fedwarden("status"), fedwarden("status --json")
    assert (text.code, result.code) == (0, 0)
    assert f"Round {ROUNDS}: 6 of 6 updates accepted" in text.out
    assert "triguard, with a clean set; enforced" in text.out
    assert result.json["clients"] == {"active": 6, "probation": 0, "excluded": 2, "banned": 0}
    assert (result.json["aggregator"], result.json["last_review"]["round"]) == (None, ROUNDS)


def test_a_site_from_another_source_is_shown_as_passed_with_its_remark(served):
    embedding = pooled_screen().embed(binary(fashion("test").x[:100]))
    LocalGuard(store=served, screen=pooled_screen()).screen("other", embedding)
    assert re.search(r"^other +active .* passed, unfamiliar", fedwarden("clients").out, re.M)
    explained = " ".join(fedwarden("explain other").out.split())
    assert "Its data passed the screen. Its images are unlike the clean ones" in explained
    assert "refused" not in explained


def test_clients_lists_the_least_trusted_first_and_keeps_ids_as_text(served):
    verdicts = verdicts_on(served, POISONER)
    rejected = [number for number, verdict in verdicts.items() if not verdict.accepted]
    rows = fedwarden("clients --json").json["clients"]
    assert [row["client_id"] for row in rows] == [POISONER, BLURRED, *sorted(HONEST)]
    assert (rows[0]["rejected"], rows[0]["last_rejected_round"]) == (len(rejected), rejected[-1])
    assert rows[1]["screening"]["reasons"][0]["code"] == "too_blurred"
    table = fedwarden("clients").out
    assert len(table.splitlines()) == 9
    assert re.search(rf"^<b>x</b> +excluded +0\.\d\d +\d +0 +{len(rejected)} +passed", table, re.M)
    assert "[red]b\\x1b[2J" in table
    assert "\x1b" not in table


def test_exit_codes_tell_whether_a_client_is_kept_out(served):
    assert fedwarden("clients").code == fedwarden("explain", POISONER).code == 0
    assert fedwarden("clients --exit-code").code == 3
    assert fedwarden("clients --exit-code --standing active --standing probation").code == 0
    assert fedwarden("explain --exit-code", POISONER).code == 3
    assert fedwarden("explain --exit-code", HONEST[0]).code == 0
    assert fedwarden("clients --standing friendly").code == 2


def test_explain_gives_the_recorded_reasons_and_evidence(served, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__CLASSES", str(list("abcdefghij")).replace("'", '"'))
    number, last = max(verdicts_on(served, POISONER).items())
    text = fedwarden("explain", POISONER).out
    assert "It is excluded until an operator pardons it." in text
    assert "Rounds 1 to 2: accepted 2 times" in text
    assert f"After round {number} it was excluded." in text
    assert all(f"{reason.message} [{reason.code}]" in text for reason in last.reasons)
    losses = (last.evidence[name][9] for name in ("class_losses", "reference_losses"))
    assert ["9", "j", *(f"{loss:.3g}" for loss in losses)] in map(str.split, text.splitlines())
    assert f"Cosine {last.evidence['cosine'][0]:.3g} (decisive). Others: " in text
    assert text.count("How closely it points along the round's mean update") == 1
    assert (
        f"Rounds {number + 1} to {ROUNDS}: Kept out by the policy since round {number + 1}." in text
    )
    assert not any(other in text for other in HONEST)
    (only,) = fedwarden(f"explain --json --round {number}", POISONER).json["history"]
    assert only["evidence"]["class_losses"] == list(last.evidence["class_losses"])
    assert "too blurred" in fedwarden("explain", BLURRED).out
    assert "with a share of 14.3%" in fedwarden("explain --round 1", POISONER).out


def test_classes_are_named_as_the_detectors_settings_name_them(served):
    settings = f"[detector.federations.default]\nmodel = 'm.py:f'\nclasses = {list('abcdefghij')}"
    Path("fedwarden.toml").write_text(settings)
    assert re.search("^ +9 j ", fedwarden("explain", POISONER).out, re.M)


@pytest.mark.parametrize("name", HONEST)
def test_a_ban_and_a_pardon_are_recorded_with_who_and_why(served, name):
    assert fedwarden("ban --json --reason 'left\x1b[2J'", name).json["standing"] == "banned"
    assert fedwarden("explain --exit-code", name).code == 3
    assert fedwarden("pardon --json --reason back", name).json["standing"] == "active"
    actions = fedwarden("explain --json", name).json["history"][-2:]
    assert [(each["kind"], each["operator"], each["reason"]) for each in actions] == [
        ("ban", getpass.getuser(), "left\x1b[2J"),
        ("pardon", getpass.getuser(), "back"),
    ]
    assert f"banned by {getpass.getuser()}. Reason: left\\x1b[2J" in fedwarden("explain", name).out
    assert fedwarden("status --json").json["last_review"]["round"] == ROUNDS


def test_a_pardon_never_leaves_a_client_worse_off(served):
    name = HONEST[0]
    before = served.read("default", [name])
    assert "Nothing to pardon" in fedwarden("pardon --reason slip", name).out
    assert served.read("default", [name]) == before
    fedwarden("ban --reason left", name)
    assert fedwarden("pardon --json --reason back", name).json["pardoned"]
    assert served.read("default", [name]).clients == before.clients


@pytest.mark.parametrize(
    ("record", "counters"),
    [
        (ClientRecord(Beta(0.8, 2.7), 2, memory={"gain": b"low"}), Beta(1, 1)),
        (ClientRecord(Beta(6, 3.4), 2, 1, 5, memory={"gain": b"low"}), Beta(6, 1)),
    ],
    ids=["damaged", "excluded after a good record"],
)
def test_a_pardon_forgives_bad_rounds_and_is_safe_to_repeat(record, counters):
    with closing(SqliteStore()) as store:
        store.commit("default", replace(review_change(1), clients={"a": record}))
        for _ in range(2):
            admin.pardon(store, "default", "a", operator="me", reason="mended")
        after = store.read("default", ["a"])
    assert (after.client("a"), after.federation.revision) == (ClientRecord(counters, 2), 2)


def test_a_pardon_says_when_the_screen_still_refuses(served):
    result = fedwarden("pardon --reason asked", BLURRED)
    assert result.code == 3
    assert "stays out until it passes the screen" in result.out


def test_under_tls_the_certificate_says_who_acted(tmp_path, monkeypatch):
    certs = Certs(tmp_path / "certs")
    with detector(tls=tls_table(certs.issue("detector", "service"))) as server:
        monkeypatch.setenv("FEDWARDEN_OPERATOR__ADDRESS", server.address)
        for name, value in tls_variables("operator", certs.issue("on-call", "admin")).items():
            monkeypatch.setenv(name, value)
        assert "check its spelling" in fedwarden("ban newcomer --reason known").out
        assert "banned by on-call" in fedwarden("explain newcomer").out


def test_a_ban_in_a_federation_without_rounds_comes_with_a_warning(served):
    assert "No round is recorded" in fedwarden("ban a --reason why --federation typo").out


def test_a_file_gives_the_same_answers_as_a_service(served, store_file):
    for command in ("status", "clients --json", f"explain '{POISONER}'"):
        assert fedwarden(command, "--store", store_file) == fedwarden(command)
    assert fedwarden("pardon --reason mended --store", store_file, POISONER).code == 0
    assert "It is active." in fedwarden("explain --store", store_file, POISONER).out


def test_observe_only_says_what_would_have_happened():
    with closing(SqliteStore("observed.sqlite")) as store:
        play(store, observe_only=True)
    text = fedwarden("explain --store observed.sqlite", POISONER).out
    assert "would have been rejected" in text
    assert "It would be excluded" in text
    assert "observe-only" in fedwarden("status --store observed.sqlite").out
    assert "only observes" in fedwarden("clients --store observed.sqlite").out


def test_a_site_that_the_screen_refused_is_given_no_reputation(store_file):
    with closing(SqliteStore(store_file)) as store:
        LocalGuard(store=store, observe_only=True).review(*small_round(BLURRED))
    text = fedwarden("explain --store", store_file, BLURRED).out
    assert "no reputation yet" in text
    assert "would have been kept out, with no effect on its reputation." in text


def test_a_round_that_accepts_nobody_needs_attention_and_its_infinities_are_null():
    entry = review_entry(1)
    verdict = replace(entry.event.verdicts["a"], evidence={"losses": (1.0, float("inf"))})
    entry = replace(entry, event=replace(entry.event, verdicts={"a": verdict}))
    with closing(SqliteStore("s.sqlite")) as store:
        store.commit("default", replace(review_change(1), entries=(entry,)))
    assert fedwarden("status --store s.sqlite").code == 3
    result = fedwarden("explain a --json --store s.sqlite").json
    assert result["history"][0]["evidence"] == {"losses": [1, None]}
    assert "no longer in the store's history" in fedwarden("explain a --store s.sqlite").out
    assert fedwarden("report --store s.sqlite").code == 0


def test_only_figures_that_are_named_for_classes_are_shown_by_class():
    by_class = {"class_gains": (1.0, 2.0), "reference_gains": (3.0, 4.0)}
    assert split_evidence(by_class | {"gain": (5.0, 6.0), "size": (7.0,)}) == (
        {"gain #1": 5, "gain #2": 6, "size": 7},
        by_class,
    )


@pytest.mark.parametrize(
    ("rounds", "after", "expected"),
    [
        (1, 0, [30]),
        (3, 0, [28, 29, 30]),
        (99, 0, [*range(11, 31)]),
        (99, 28, [29, 30]),
        (9, 35, [30]),
    ],
)
def test_the_latest_rounds_are_found_behind_actions_in_a_pruned_history(rounds, after, expected):
    with closing(SqliteStore(retention=25)) as store:
        for revision in range(1, 31):
            store.commit("default", review_change(revision))
        for _ in range(5):
            admin.ban(store, "default", "b", operator="me", reason="why")
        overview = Overview.read(store, rounds=rounds, after=after)
    assert [ruling.round for _, ruling in overview.reviews()] == expected
    assert len(overview.entries) == len(expected) + 5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain 'Hopital Nord'", "Did you mean 'Hôpital Nord'?"),
        ("explain =1+1 --round 99", f"The nearest is in round {ROUNDS}."),
        ("explain a --federation other", "name another with --federation"),
        ("status --federation other", "Nothing is recorded for a federation 'other'"),
        ("clients --federation other", "Nothing is recorded for a federation 'other'"),
        ("report --federation other", "name another with --federation"),
        ("report --out .", "names a folder"),
        ("report --store reputation.sqlite --out reputation.sqlite", "names the store itself"),
        ("explain =1+1 --store reputation.sqlite --out reputation.sqlite", "the store itself"),
        ("explain =1+1 --out .", "names a folder"),
        ("history --store reputation.sqlite --out reputation.sqlite", "names the store itself"),
        ("history --out .", "names a folder"),
        ("history --out reputation.sqlite/a.csv", "Cannot write the history"),
        ("report --out reputation.sqlite/a.html", "Cannot write the report"),
        ("history --client 'Hopital Nord'", "Did you mean 'Hôpital Nord'?"),
        ("history --federation other", "name another with --federation"),
        ("pardon stranger --reason why", "knows no client 'stranger'"),
        ("ban a --reason ' '", "say why"),
        ("status --store missing.sqlite", "There is no file missing.sqlite"),
        ("clients --store notes.txt", "is damaged"),
        ("clients --address nowhere", "host:port"),
        ("dashboard --listen 0.0.0.0:0", "has no login"),
    ],
)
def test_a_mistake_is_one_line(served, line, message):
    Path("notes.txt").write_text("These are not reputations. " * 10)
    assert message in fedwarden(line).refusal


def test_a_detector_that_is_down_is_one_line_with_the_remedy(monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__TIMEOUT_SECONDS", "4")  # Long enough for a warning.
    command = [sys.executable, "-m", "fedwarden_cli", "status", "--address", free_address()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "--address" in result.stderr


def test_an_operators_command_loads_no_torch_and_no_server(store_file):
    script = f"""
import sys
from contextlib import suppress
from fedwarden_cli.__main__ import main
import fedwarden_cli.dashboard, fedwarden_cli.init, fedwarden_cli.check
for command in (["status"], ["clients"], ["explain", "=1+1"], ["history"], ["report"]):
    with suppress(SystemExit):
        main([*command, "--store", {str(store_file)!r}])
print(sorted({{"torch", "torchvision", "matplotlib", "cryptography", "scipy"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines()[-2:] == [
        f"Wrote report.html: 8 clients over {ROUNDS} rounds.",
        "[]",
    ]
