"""A privacy budget through the commands: check, rehearse, status, card and join."""

import re
from pathlib import Path

import pytest

from fedwarden_worker import Budget, Ledger
from support.commands import fedwarden
from support.joining import Coordinator, Hospital

PATIENTS = Path(__file__).parents[2] / "docs/patients.csv"
BATCH_NORM = """
_plain = build

def build():
    return nn.Sequential(_plain(), nn.BatchNorm1d(2))
"""


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


@pytest.fixture
def project():
    assert fedwarden("init . --label readmitted --by hospital --data", PATIENTS).code == 0
    append("fedwarden.toml", "\n[worker.privacy]\nepsilon = 3\n")


def findings(line="check --json"):
    found = fedwarden(line).json["findings"]
    return [(each["level"], each["message"]) for each in found]


def test_check_refuses_what_voids_the_guarantee(project):
    append("model.py", BATCH_NORM)
    (problem,) = [text for level, text in findings() if level == "problem"]
    assert "Differential privacy cannot be used with this model: BatchNorm1d '1'" in problem


def test_check_at_a_site_of_a_study_gives_the_noise_by_rounds_and_asks_for_consent():
    settings = f'[worker]\ndata = "{PATIENTS}"\n[worker.privacy]\nepsilon = 3\ndelta = 0.01\n'
    Path("fedwarden.toml").write_text(settings)
    text = "\n".join(f"{level}: {message}" for level, message in findings())
    assert re.search(r"ok: .* for 10 rounds .* for 30 rounds .* for 100 rounds", text)
    assert "warning: " + f"{PATIENTS}, roughly: A delta of 0.01 would allow" in text
    assert "problem: A study builds its schema" in text
    assert "A study builds its schema" in fedwarden("worker --client-id a").error


@pytest.mark.slow
def test_a_rehearsal_has_the_noise_that_check_names_and_shows_each_epsilon(project):
    append("fedwarden.toml", "rounds = 2\n")
    checked = [text for _, text in findings("check --json data/site-central.csv")]
    assert not Path("state/sites").exists()
    result = fedwarden("rehearse --rounds 3")
    assert result.code == 0, result
    assert "ended after round 2" in result.out
    assert "have spent their privacy budgets" in result.out
    noise = Ledger(Budget(3), "state/sites/central").read().plan.noise_multiplier
    assert any(f"a noise multiplier of {noise:.3g} for 2 rounds" in each for each in checked)

    row = rf"central +(2\.9\d|3\.00) +3 +1e-05 +{noise:.3g} +\d+ +budget spent"
    assert re.search(row, result.out)
    status = fedwarden("status --store state/reputation.sqlite").out
    assert re.search(row, status)
    assert "Finished, after 2 rounds of 20: These sites have spent" in status
    shown = fedwarden("status --json --store state/reputation.sqlite").json
    assert shown["aggregator"]["privacy"]["central"]["exhausted"]
    assert fedwarden("card card.html").code == 0
    card = " ".join(re.sub("<[^>]*>", " ", Path("card.html").read_text()).split())
    assert re.search(row, card)
    assert re.search(r"The updates of 4 of 4 sites, at ε ≤ (2\.9\d|3\.00) and δ ≤ 1e-05", card)
    assert "attests neither" not in card
    assert "Spent epsilon" in fedwarden("sent --client-id central").out
    assert Path("state/sites/central/comparison.json").exists()


def test_join_writes_a_budget_and_keeps_it(tmp_path):
    coordinator = Coordinator(tmp_path / "coordinator")
    site = Hospital(tmp_path / "site", coordinator.invite("a"))
    refusal = site.join("join site.invitation --data rows.csv --epsilon 3").refusal
    assert "--also-send statistics" in refusal
    with coordinator.serving():
        assert site.join(f"{site.JOIN} --epsilon 3 --also-send statistics").code == 0
        assert site.join().code == site.join(f"{site.JOIN} --delta 1e-6").code == 0
    budget = site.settings().privacy.as_budget()
    assert budget == Budget(3, 1e-6, also_send=("statistics",))
