"""`fedwarden history`: the CSV for an audit."""

import csv
import json
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedwarden.stores import SqliteStore
from fedwarden_operator.audit import as_text
from support.commands import fedwarden
from support.records import AWKWARD_IDS
from support.rounds import POISONER, SITES, Rounds

FORMULA = '=HYPERLINK("x"),\n+1;@SUM(A1)'


def restored(cell):
    """As docs/reference/report.md says."""
    return re.sub(r"(^|[;\t\r\n])'", r"\1", cell)


def exported(tmp_path, *options):
    out = tmp_path / "audit" / "history.csv"
    result = fedwarden("history --store", tmp_path / "s.sqlite", "--out", out, *options)
    with Path(out).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)), result.out


def test_it_has_every_verdict_round_spent_out_and_action_with_users_text_as_text(tmp_path):
    with closing(SqliteStore(tmp_path / "s.sqlite")) as store:
        rounds = Rounds(store, (*AWKWARD_IDS, POISONER))
        first = rounds.play(observe=True)
        rounds.act("ban", "=1+1", FORMULA)
        rounds.play()
    rows, printed = exported(tmp_path)
    assert printed.endswith(": 13 rows.\n")
    assert [restored(row["client"]) for row in rows[:6]] == sorted(rounds.sites)
    assert {"Hôpital Nord", "'=1+1", "'18446744073709551615"} < {row["client"] for row in rows}
    merged, verdict = rows[5], first.verdicts[POISONER]
    assert (merged["event"], merged["enforced"]) == ("would_reject", "false")
    assert (float(merged["share"]), float(merged["ruled_weight"])) == (1 / 6, 0)
    assert json.loads(merged["evidence"])["size"] == list(verdict.evidence["size"])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", merged["time"])
    assert not [cell for row in rows for cell in row.values() if re.search("(^|[;\n])[=+@]", cell)]

    (_, ban, out), _ = exported(tmp_path, "--client", "=1+1")
    assert (ban["event"], ban["operator"], restored(ban["reason"])) == ("ban", "Zoë", FORMULA)
    assert (out["round"], out["event"], out["share"]) == ("2", "banned", "0.0")
    assert out["standing"] == "banned"


def test_it_says_when_the_earliest_reviews_are_gone(tmp_path):
    with closing(SqliteStore(tmp_path / "s.sqlite", retention=2)) as store:
        Rounds(store, SITES).play(5)
    rows, printed = exported(tmp_path)
    assert {row["round"] for row in rows} == {"4", "5"}
    assert "no longer has the reviews before round 4" in printed


@pytest.mark.parametrize(
    "text", ["=1", "+1", "-1", "@a", "\t=1", " =1", "＝1", "007", "1e5", "TRUE", "MARCH1", "'a"]
)
def test_what_a_spreadsheet_would_convert_is_marked(text):
    assert as_text(text).startswith("'")


@pytest.mark.parametrize("text", ["", "site-1", "Hôpital Nord", "marseille", "true north", "東京"])
def test_words_stay_as_they_are(text):
    assert as_text(text) == text


def test_no_cell_begins_a_formula_wherever_it_is_split_and_the_text_can_be_restored():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        text = "".join(rng.choice(list("a1=+-@;\t\r\n '\","), rng.integers(8)))
        assert restored(as_text(text)) == text
        pieces = re.split("[;\t\r\n]", as_text(text))
        assert not any(piece.lstrip(' "').startswith(tuple("=+-@")) for piece in pieces)
