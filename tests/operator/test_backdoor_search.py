"""What an operator is told of the search for backdoors, and where there is none."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, Update
from fedwarden.policies import Hardened
from fedwarden.stores import SqliteStore
from fedwarden_operator import Overview
from fedwarden_operator.backdoors import not_searched
from fedwarden_operator.trigger_evidence import TriggerEvidence
from support.commands import fedwarden
from support.records import review_entry
from support.stored_federation import CLASSES, FEATURES, FEDERATION, FIXTURES, samples, step

CLEAN = samples(0)


@pytest.mark.parametrize(
    ("options", "sites", "cause"),
    [
        ({"clean": CLEAN}, 4, None),
        ({}, 4, "the federation has no clean set."),
        ({"clean": CLEAN}, 2, "needs 3 updates from active clients."),
        ({"clean": CLEAN, "policy": "triguard"}, 4, "not of 'triguard'."),
        ({"clean": CLEAN, "policy": Hardened(without=["backdoor"])}, 4, "`without` switches it"),
        ({"clean": (CLEAN[0], CLEAN[0][:, :CLASSES]), "loss": "mse"}, 4, "task has no classes"),
    ],
)
def test_status_says_why_nothing_looks(tmp_path, options, sites, cause):
    model, file = torch.nn.Linear(FEATURES, CLASSES, bias=False), tmp_path / "store.sqlite"
    zeros = np.zeros((CLASSES, FEATURES), np.float32)
    updates = [Update(f"c{k}", {"weight": step(zeros, *samples(k + 1))}, 9) for k in range(sites)]
    with LocalGuard(model, store=file, **options) as guard:
        guard.review({"weight": zeros}, updates)
    told = fedwarden("status --store", file).out
    backdoors = fedwarden("status --json --store", file).json["backdoors"]
    assert backdoors["found"] == []
    if cause is None:
        assert (backdoors["not_searched"], "backdoor" in told.lower()) == (None, False)
    else:
        assert cause in backdoors["not_searched"]
        assert backdoors["not_searched"] in told


@pytest.mark.parametrize(("commit", "looked"), [("239a561", False), ("1373b56", True)])
def test_a_stored_review_is_described_by_its_own_version(tmp_path, commit, looked):
    file = shutil.copy(FIXTURES / f"stores-{commit}" / "store.sqlite", tmp_path)
    with closing(SqliteStore(file)) as store:
        sentence = not_searched(Overview.read(store, FEDERATION))
    assert sentence == "" if looked else sentence.endswith("the signal `backdoor` did not run.")


def test_only_a_searched_picture_is_said_to_come_from_no_update():
    def caption(**evidence):
        return TriggerEvidence.of(replace(verdict, evidence=evidence)).caption

    verdict, drawn = review_entry(1).event.verdicts["a"], (4.0, 4.0, 1.0)
    assert TriggerEvidence.of(verdict) is None
    assert "drawn from this site's update" in caption(trigger=drawn)
    assert "never from one site's update" in caption(trigger=drawn, trigger_success=(0.9,))
    assert caption(trigger_success=(0.9,)).endswith("on 90% of other classes' clean samples.")
