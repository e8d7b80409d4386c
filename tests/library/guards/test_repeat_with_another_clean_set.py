"""A repeated review computes its correction again, so it needs the clean set of the first."""

import numpy as np
import pytest
from torch import nn

from fedwarden import LocalGuard, Update
from fedwarden.errors import RequestReusedError
from fedwarden.policies import Hardened
from fedwarden.tensors import as_arrays
from support.tasks import case

REJECTING = ["backwards", "lopsided", "copied", "outsized", "opposed", "harmful", "backdoor"]


def review(store, without, shift=0, then=nn.Identity, **options):
    model, x, y, _ = case("classes")
    model = nn.Sequential(model, then())
    base, rng = as_arrays(model.state_dict()), np.random.default_rng(0)
    updates = [
        Update(site, {k: v + rng.normal(0, 0.05, v.shape) for k, v in base.items()}, 10)
        for site in "abcde"
    ]
    policy = Hardened(key="test", without=without)
    with LocalGuard(model, (x + shift, y), policy=policy, store=store, **options) as guard:
        return guard.review(base, updates, request_id="once")


def test_other_samples_in_the_same_groups_are_refused(tmp_path):
    assert review(tmp_path / "s.sqlite", REJECTING).correction
    with pytest.raises(RequestReusedError, match="made with another clean set"):
        review(tmp_path / "s.sqlite", REJECTING, shift=1)


@pytest.mark.parametrize(
    "change",
    [{"then": nn.Tanh}, {"loss": nn.CrossEntropyLoss(reduction="none", label_smoothing=0.3)}],
)
def test_another_model_or_loss_is_refused(tmp_path, change):
    assert review(tmp_path / "s.sqlite", REJECTING).correction
    with pytest.raises(RequestReusedError, match="made with another model or loss"):
        review(tmp_path / "s.sqlite", REJECTING, **change)


def test_a_review_without_repairs_is_repeated_under_any_clean_set(tmp_path):
    first, again = (review(tmp_path / "s.sqlite", [*REJECTING, "repair"], s) for s in (0, 1))
    assert (again.round, again.verdicts) == (1, first.verdicts)
