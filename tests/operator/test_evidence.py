"""Every policy's figures are described, also as the first release stored them."""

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
from fedwarden_operator import Overview
from fedwarden_operator.evidence import Evidence
from support.records import review_entry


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
    evidence = Evidence(ruling)
    readings = evidence.readings("bad")
    assert (evidence.unlisted, ruling.verdicts["bad"].accepted) == ({}, False)
    assert all(each.gauge.meaning and each.gauge.limit and each.others for each in readings)
    decided = [each.decided for each in readings]
    assert decided[0]
    assert decided == sorted(decided, reverse=True)
    assert len(evidence.class_tables("bad")) == clean


def test_every_signal_that_can_reject_has_a_figure_that_decides_it():
    decided = {code for gauge in LEGEND.values() if gauge for code in gauge.decides}
    assert set(SIGNALS) - decided == {"doubt", "reach"}


def test_the_first_releases_reviews_are_held_against_its_own_limits():
    sample = Path(__file__).parents[1] / "fixtures" / "export-1.json"
    with closing(SqliteStore()) as store:
        admin.import_federation(store, "default", sample.read_text("utf-8"))
        _, ruling = Overview.read(store).latest
    evidence = Evidence(ruling)
    pull, size, _ = evidence.readings("a")
    assert (pull.name, pull.decided, size.decided, evidence.unlisted) == ("pull", True, False, {})
    assert size.gauge.limit.startswith("Shortened above 1.5 ")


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
    evidence = Evidence(replace(ruling, policy="own", verdicts=verdicts))
    for name in names:
        others = [
            v.evidence["own_figure"][0] for k, v in verdicts.items() if k != name and v.accepted
        ]
        finite = [value for value in others if np.isfinite(value)]
        (reading,) = evidence.readings(name)
        assert reading.gauge.title == "Own figure"
        assert reading.others == ((min(finite), max(finite)) if len(finite) > 1 else None)
