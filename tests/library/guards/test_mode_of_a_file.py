"""A guard on a file says which mode it runs in as soon as it chooses a round's clients."""

from fedwarden import LocalGuard
from fedwarden.stores.enforcement import enforced_after
from support.detector import small_round


def test_a_switch_to_enforcement_is_recorded_before_the_next_review_and_not_by_reading(tmp_path):
    with LocalGuard(store=tmp_path / "file", observe_only=True) as guard:
        guard.judge(*small_round("a", "b"))
    with LocalGuard(store=tmp_path / "file") as guard:
        assert list(map(enforced_after, guard.store.history("default"))) == [False]
        guard.eligible(["a"])
        assert list(map(enforced_after, guard.store.history("default"))) == [False, True]
