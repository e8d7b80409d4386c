"""The runs in `fixtures/run-COMMIT`, each written by that commit's own services.

In every round "a" trains with `train(1)` and "b" with `train(3)`. In rounds 1 and 2, which are
finished, both also evaluated the model. In round 3, "c" sent an update without the model's tensors.

    collecting/         the state folder and the reputations before "b" had sent in round 3
    reviewing/          the same once round 3 was reviewed, and before it was merged
    model.safetensors   the model with which that commit ended round 3
    best.safetensors    what its `export --best` wrote

Commit 239a561 had no metrics, no evaluation at the sites and no server optimiser.
"""

import shutil
from pathlib import Path

import numpy as np

from fedwarden.wire.progress import Phase
from fedwarden_aggregator.checkpoints import load_model
from support.tensors import assert_same

STAGES = "collecting", "reviewing"


def fixture(commit):
    return Path(__file__).parents[1] / f"fixtures/run-{commit}"


def train(step):
    def trained(task):
        weights = dict(task.weights)
        weights["half"] = weights["half"] + np.float16(step)
        weights["weight"] = weights["weight"] + np.float32(step * task.round)
        return weights, 10, {"loss": step / task.round}

    return trained


def restore(commit, stage, folder):
    """Copy the run into a federation's folder, and return its aggregator's settings."""
    shutil.copytree(fixture(commit) / stage, folder, dirs_exist_ok=True)
    later = {"server_optimizer": "momentum", "best_metric": "error"}
    return {"rounds": 3, "quorum": 2, **({} if commit == "239a561" else later)}


def check_run_goes_on(federation, commit, stage):
    """Only "b" may have to send, and the run must end as it did under the commit that began it."""
    if stage == "collecting":
        status = federation.status()
        assert (status.members, status.selected, status.received) == (3, 3, 2)
        site = federation.site("b")
        last = site.session.verdict()
        assert (last.round, last.verdict.accepted) == (2, True)
        assert site.play(train(3))
    status = federation.wait_for(lambda status: status.phase is Phase.FINISHED)
    model = load_model(federation.state_dir / "model.safetensors")
    assert_same(model.arrays, load_model(fixture(commit) / "model.safetensors").arrays)
    assert [(each.updates, each.accepted) for each in status.history] == [(2, 2), (2, 2), (3, 2)]
    rulings = federation.rulings()
    assert [each.request_id for each in rulings] == [each.request_id for each in status.history]
    assert rulings[-1].verdicts["c"].reasons[0].code == "missing_tensor"
    if commit != "239a561":
        assert [each.training.overall["loss"] for each in status.history] == [2, 1, 2 / 3]
        assert [each.held_out.overall["error"] for each in status.history[:2]] == [0, 3.80078125]
        assert status.best.summary.round == 1
        assert list(status.best.summary.held_out.sites) == ["a", "b"]
