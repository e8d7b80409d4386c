"""Every policy's figures are described, also in older stored reviews."""

import re
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, Update, admin
from fedwarden.policies.hardened.legend import LEGEND
from fedwarden.policies.hardened.policy import SIGNALS
from fedwarden.stores import SqliteStore
from fedwarden.verdicts import Reason
from fedwarden_operator import Overview
from fedwarden_operator.evidence import Evidence, Measurement
from fedwarden_operator.view import view
from support.commands import fedwarden
from support.records import review_entry
from support.stored_federation import FEDERATION, FIXTURES


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.parametrize("policy", ["hardened", "triguard"])
def test_every_figure_has_a_meaning_and_a_limit_and_one_decides_a_rejection(policy, clean):
    rng, base = np.random.default_rng(0), {"weight": np.zeros((3, 30), np.float32)}
    y = np.arange(90) % 3
    x = np.float32(rng.normal(size=(90, 30)) + 2 * np.eye(30)[y])
    step = 0.1 * (np.eye(3)[y] - 1 / 3).T @ x / len(x)
    sent = {name: step + 0.005 * rng.normal(size=step.shape) for name in "abcdefgh"}
    sent["bad"] = -1.5 * step if policy == "triguard" else -40 * step
    model = (torch.nn.Linear(30, 3, bias=False), (x, y)) if clean else ()
    with LocalGuard(*model, policy=policy) as guard:
        ruling = guard.judge(
            base, [Update(k, {"weight": np.float32(v)}, 9) for k, v in sent.items()]
        )
        evidence = Evidence(ruling, guard.store.history("default")[0].evidence_version)
    measurements = evidence.measurements("bad")
    assert (evidence.unlisted, ruling.verdicts["bad"].accepted) == ({}, False)
    assert all(each.field.meaning and each.field.limit and each.others for each in measurements)
    decided = [each.decided for each in measurements]
    assert decided[0]
    assert decided == sorted(decided, reverse=True)
    assert len(evidence.class_tables("bad")) == clean


def test_every_signal_that_can_reject_has_a_figure_that_decides_it():
    decided = {code for field in LEGEND.values() if field for code in field.decides}
    assert set(SIGNALS) - decided == {"opposed"}  # It only lowers weight.
    assert "repaired" not in decided


def test_an_older_review_is_held_against_the_limits_of_its_own_version():
    sample = Path(__file__).parents[1] / "fixtures" / "export-1.json"
    with closing(SqliteStore()) as store:
        admin.import_federation(store, "default", sample.read_text("utf-8"))
        entry = store.history("default")[-1]
    evidence = Evidence(entry.event, entry.evidence_version)
    pull, size, _ = evidence.measurements("a")
    assert (pull.name, pull.decided, size.decided, evidence.unlisted) == ("pull", True, False, {})
    assert size.field.limit.startswith("Clipped above 1.5 ")


@pytest.mark.parametrize("seed", range(10))
def test_the_others_are_the_other_accepted_updates_with_a_finite_figure(seed):
    rng, names = np.random.default_rng(seed), "abcdefghij"[: seed + 1]
    ruling = review_entry(1, names).event
    verdicts = {
        name: replace(
            verdict,
            accepted=rng.random() < 0.8,
            evidence={"own_figure": (rng.choice([rng.normal(), 0, np.nan], p=[0.7, 0.2, 0.1]),)},
        )
        for name, verdict in ruling.verdicts.items()
    }
    evidence = Evidence(replace(ruling, policy="own", verdicts=verdicts), 0)
    for name in names:
        others = [
            v.evidence["own_figure"][0] for k, v in verdicts.items() if k != name and v.accepted
        ]
        finite = [value for value in others if np.isfinite(value)]
        if len(finite) > 1 and {*finite, *verdicts[name].evidence["own_figure"]} == {0}:
            assert evidence.measurements(name) == []
            continue
        (measurement,) = evidence.measurements(name)
        assert measurement.field.title == "Own figure"
        assert measurement.others == ((min(finite), max(finite)) if len(finite) > 1 else None)


@pytest.mark.parametrize(("own", "shown"), [(0, []), (0.6, [("concert", True, "Others: all 0.")])])
def test_a_figure_is_shown_only_if_it_explains_something(own, shown):
    ruling, reasons = review_entry(1, "abc").event, (Reason("downweighted", ""),)
    verdicts = {
        name: replace(
            one, accepted=True, reasons=reasons, evidence={"concert": (own * (name == "a"),)}
        )
        for name, one in ruling.verdicts.items()
    }
    evidence = Evidence(replace(ruling, policy="hardened", verdicts=verdicts), 1)
    assert [(m.name, m.decided, m.others_text) for m in evidence.measurements("a")] == shown


@pytest.mark.parametrize(
    ("commit", "decisive"),
    [("239a561", "Calibrated gain"), ("215f521", "Calibrated gain"), ("1373b56", "L2 norm")],
)
def test_a_stored_history_is_explained_and_reported(tmp_path, commit, decisive):
    file = shutil.copy(FIXTURES / f"stores-{commit}/store.sqlite", tmp_path)
    place = ("--store", file, "--federation", FEDERATION)
    text = " ".join(fedwarden("explain poisoner", *place).out.split())
    assert re.search(rf"{decisive} [-\d.]+ \(decisive\)\. Others: ", text)
    assert ("Calibrated gain" in text) == (commit != "1373b56")
    assert "Its first suspect update came in round 3." in text
    (absence,) = fedwarden("explain intruder --json", *place).json["absences"]
    assert (absence["treatment"], absence["first"], absence["last"]) == ("banned", 5, 8)
    assert fedwarden("explain b --json", *place).json["history"][0]["treatment"] == "accepted"
    assert fedwarden("report --out", tmp_path / "report.html", *place).code == 0
    with closing(SqliteStore(file)) as store:
        rounds = view(Overview.read(store, FEDERATION))["rounds"]
    assert [each["unlisted"] for each in rounds] == [{}] * 8


def test_a_zero_has_no_sign():
    measurement = Measurement("gain", 1.0, LEGEND["gain"], (-0.0, 0.0), decided=True)
    assert measurement.others_text == "Others: all 0."
