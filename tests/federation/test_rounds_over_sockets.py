"""The aggregator and its workers in fair weather."""

from dataclasses import replace

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.errors import ConflictError
from fedwarden.rules import RULES, Rule
from fedwarden.tensors import BFLOAT16
from fedwarden.wire.progress import Phase
from fedwarden_aggregator.checkpoints import load_model
from support.federation import INITIAL, InProcess, backwards, honest
from support.tensors import assert_same

AWKWARD_IDS = ["Hôpital Nord", "a:b/../c", "<b>x</b>", "=1+1", "18446744073709551615"]


@pytest.mark.parametrize(
    ("rule", "options"),
    [*((rule, {}) for rule in RULES), ("multi-krum", {"attackers": 1})],
)
def test_the_federation_computes_what_the_library_does(tmp_path, rule, options):
    sent = {number: [] for number in (1, 2, 3)}

    def recorded(name, train):
        def record(task):
            weights, count = train(task)
            sent[task.round].append(Update(name, weights, count))
            return weights, count

        return record

    settings = {"rounds": 3, "min_clients": 5, "rule": rule, "rule_options": options}
    with InProcess(tmp_path, detector={"policy": "triguard"}, **settings) as federation:
        trainers = zip(AWKWARD_IDS, [backwards, *[honest] * 4], strict=True)
        runs = [federation.run_worker(name, recorded(name, train)) for name, train in trainers]
        models = [future.result() for _, future in runs]
        verdicts = [worker.verdict() for worker, _ in runs]
        status = federation.status()

    guard, previous, expected = LocalGuard(policy="triguard"), None, INITIAL
    for updates in sent.values():
        updates.sort(key=lambda update: update.client_id)
        review = guard.review(
            expected, updates, rule=Rule.of(rule, **options), previous_weights=previous
        )
        previous, expected = expected, review.weights
    for model in [*models, load_model(tmp_path / "state/model.safetensors").arrays]:
        assert_same(model, expected)
    assert all(verdict.evidence for verdict in review.verdicts.values())
    assert verdicts == [replace(review.verdicts[name], evidence={}) for name in AWKWARD_IDS]
    assert status.phase is Phase.FINISHED
    assert [(each.round, each.updates, each.accepted) for each in status.history] == [
        (number, 5, 4) for number in (1, 2, 3)
    ]


def test_the_model_does_not_depend_on_the_order_of_arrival(tmp_path):
    def run(names):
        with InProcess(tmp_path / names, clients_per_round=5) as federation:
            for site in federation.sites(names):
                site.play()
            federation.wait_for_round(1)
            return federation.checkpoint(1)

    assert_same(run("abcde"), run("dbeac"))


def test_a_malformed_update_costs_only_its_sender(tmp_path):
    with InProcess(tmp_path, clients_per_round=5) as federation:
        good, shaped, short, negative, ruined = sites = federation.sites("abcde")
        weights, count = good.train()
        for site in sites:
            site.await_order()
        assert shaped.submit(({**weights, "bias": np.zeros(9, np.float32)}, count))
        assert short.submit(({"bias": weights["bias"]}, count))
        assert negative.submit((weights, -1))
        assert ruined.submit(({**weights, "bias": np.full(8, np.nan, np.float32)}, count))
        assert good.submit((weights, count))
        federation.wait_for_round(1)

        assert_same(federation.checkpoint(1), weights)
        verdicts = [site.session.verdict().verdict for site in sites]
    assert [verdict.accepted for verdict in verdicts] == [True, False, False, False, False]
    codes = [verdict.reasons[0].code for verdict in verdicts[1:4]]
    assert codes == ["wrong_shape", "missing_tensor", "bad_count"]
    assert "'bias'" in verdicts[4].reasons[0].message


def test_the_first_of_two_updates_counts_and_both_are_acknowledged(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        first, second = federation.sites("ab")
        result, other = first.train(), first.train(backwards)
        assert first.submit(result)
        assert first.submit(other)
        second.await_order()
        second.submit(result)
        federation.wait_for_round(1)

        assert_same(federation.checkpoint(1), result[0])
        assert first.submit(result), "A repeat after a lost answer is not late."


def test_every_dtype_and_a_tensor_above_the_message_limit_survive_a_round(tmp_path):
    initial = {
        "big": np.zeros(5 * 2**18, np.float32),
        "count": np.array(10),
        "double": np.zeros(3),
        "empty": np.zeros((0, 2), np.float16),
        "half": np.zeros(3, BFLOAT16),
        "mask": np.zeros(3, bool),
    }
    ones = {name: np.ones_like(array) for name, array in initial.items()}
    with InProcess(tmp_path, initial=initial, quorum=1) as federation:
        _, future = federation.run_worker("a", lambda task: (dict(reversed(ones.items())), 10))
        assert_same(future.result(), ones)


def test_only_the_selected_get_the_model_and_nobody_gets_it_as_trained_too_early(tmp_path):
    with InProcess(tmp_path, clients_per_round=1, quorum=1) as federation:
        selected = federation.site("a")
        order = selected.await_order()
        bystander = federation.site("b")
        with pytest.raises(ConflictError, match="never that of 'b'"):
            bystander.session.model(order.task_id)
        with pytest.raises(ConflictError, match="no trained model yet"):
            selected.session.model("")
        assert not bystander.session.submit(order.task_id, INITIAL, 1)


def test_with_too_few_workers_it_waits_and_says_why(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        federation.ban("b")
        first = federation.site("a")
        federation.wait_for(lambda status: "1 of the 2 workers" in status.waiting_for)
        second = federation.site("b")
        status = federation.wait_for(lambda status: "1 banned" in status.waiting_for)
        assert (status.phase, status.members) == (Phase.WAITING, 2)
        assert "cannot reach its quorum of 2" in status.problem

        federation.pardon("b")
        assert first.play()
        assert second.play()
        federation.wait_for_round(1)


def test_rounds_go_on_when_exclusions_leave_fewer_than_a_full_round(tmp_path):
    detector = {"policy": "triguard", "policy_options": {"warmup_rounds": 0}}
    with InProcess(tmp_path, detector=detector, rounds=3, clients_per_round=5) as federation:
        runs = [federation.run_worker(name) for name in "abcd"]
        runs.append(federation.run_worker("poisoner", backwards))
        for _, future in runs:
            future.result()
        assert [each.updates for each in federation.status().history] == [5, 4, 4]


def test_raising_the_rounds_trains_on_and_old_checkpoints_are_pruned(tmp_path):
    with InProcess(tmp_path, quorum=1, rounds=2, keep_checkpoints=2, keep_rounds=3) as federation:
        federation.run_worker("a")[1].result()
        federation.stop_aggregator()
        federation.start_aggregator(rounds=5)
        trained = federation.run_worker("a")[1].result()

        assert [each.round for each in federation.status().history] == [3, 4, 5]
        assert [each.round for each in federation.status(after_round=4).history] == [5]
    kept = sorted(path.stem for path in (tmp_path / "state/checkpoints").iterdir())
    assert kept == ["000000", "000004", "000005"]
    assert_same(load_model(tmp_path / "state/model.safetensors").arrays, trained)
