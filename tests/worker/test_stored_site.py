"""A site's folder of format 1, and its aggregator's journal of format 5, still open.

The site "a" trained a linear model for two rounds on 40 rows, kept its bias, and held out 60.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fedwarden_aggregator.state import read_journal
from fedwarden_worker.keep_local import LocalTensors
from fedwarden_worker.sent_log import SentLog
from fedwarden_worker.training_history import TrainingHistory

SITE = Path(__file__).parents[1] / "fixtures/site-1"


def test_a_sites_folder_opens_whole():
    entries, unreadable = SentLog(SITE / "sent.jsonl").read()
    kinds = ["join", *["update", "evaluation"] * 2, "final_evaluation"]
    assert ([each.kind for each in entries], unreadable) == (kinds, [])
    history = TrainingHistory(SITE)
    assert [each.round for each in history.rounds] == [1, 2]
    own = LocalTensors(["bias"], SITE / "keep_local.npz").put_into(history.initial())
    assert own["bias"].any()
    assert np.array_equal(own["bias"], load_file(SITE / "shared.safetensors")["bias"])


def test_the_journal_has_the_figures_that_the_site_kept(tmp_path):
    state = shutil.copytree(SITE.with_name("aggregator-5"), tmp_path / "state")
    with closing(read_journal(state, "default")) as journal:
        found = journal.final_evaluations()["a"]
    kept = json.loads((SITE / "comparison.json").read_text())
    assert (found.round, found.num_examples, found.keeps_local) == (2, 60, True)
    assert vars(found.local["auc"]) == kept["local"]["auc"]
    assert list(map(vars, found.calibration)) == kept["calibration"] != []
