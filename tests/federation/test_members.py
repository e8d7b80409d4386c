"""Who may join and get a model, and what `status` says of the members that are silent."""

import threading

import numpy as np
import pytest

from federation.poisoners import boosted
from fedwarden import InputError
from fedwarden.data import CategoryColumn, NumberColumn, TableSchema, write_schema
from fedwarden.errors import ConflictError, DeniedError
from fedwarden.stores.records import Action
from fedwarden.verdicts import Standing
from fedwarden.waffle.corruptions import blur
from fedwarden.wire.progress import Activity, Phase
from support.certs import Certs, tls_variables
from support.commands import fedwarden
from support.deployment import write_config
from support.fashion import fashion, pooled_screen
from support.federation import InProcess, honest
from support.waiting import wait_until

AGE, OLDPEAK = NumberColumn("age", 50, 10), NumberColumn("oldpeak")
LABEL = (CategoryColumn("sick", ("no", "yes")),)
SCHEMA = TableSchema((AGE, OLDPEAK), LABEL)
OTHER_SCHEMAS = {
    "order": TableSchema((OLDPEAK, AGE), LABEL),
    "scale": TableSchema((NumberColumn("age", 50, 1), OLDPEAK), LABEL),
    "classes": TableSchema((AGE, OLDPEAK), (CategoryColumn("sick", ("yes", "no")),)),
}


def judging(folder, schema):
    write_schema(schema, folder / "schema.json")
    return {"policy": "none", "schema": folder / "schema.json"}


@pytest.fixture
def operate(monkeypatch):
    def point_at(federation):
        variables = {
            "FEDWARDEN_OPERATOR__ADDRESS": federation.detector_address,
            "FEDWARDEN_OPERATOR__AGGREGATOR": federation.address,
        }
        if tls := federation.tls("operator", "admin"):
            variables |= tls_variables("operator", tls)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return point_at


@pytest.mark.parametrize("other", OTHER_SCHEMAS.values(), ids=OTHER_SCHEMAS)
def test_a_site_with_another_schema_is_refused_even_if_it_comes_first(tmp_path, other):
    with InProcess(tmp_path, detector=judging(tmp_path, SCHEMA), quorum=1) as federation:
        with pytest.raises(InputError, match=r"'odd' cannot join: .* by another schema"):
            federation.run_worker("odd", schema=other)[1].result(120)
        assert federation.status().members == 0
        assert federation.run_worker("a", schema=SCHEMA)[1].result(120)


def test_the_built_in_worker_tells_its_schema(tmp_path):
    write_schema(OTHER_SCHEMAS["order"], tmp_path / "other.json")
    (tmp_path / "site.csv").write_text("age,oldpeak,sick\n" + "40,1,no\n60,2,yes\n" * 20)
    (tmp_path / "model.py").write_text("import torch\ndef build(): return torch.nn.Linear(2, 2)\n")
    files = {"model": "model.py:build", "schema": "other.json", "data": "site.csv"}
    with InProcess(tmp_path, detector=judging(tmp_path, SCHEMA)) as federation:
        worker = {"aggregator": federation.address, "client_id": "odd", "test_share": 0.2, **files}
        config = write_config(tmp_path / "site.toml", {"worker": worker})
        result = fedwarden("worker --config", config)
    assert result.code == 1
    assert "'odd' cannot join: it encodes its rows by another schema" in result.error


def test_where_the_detector_has_no_schema_the_members_decide_also_after_a_restart(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        _, first = federation.run_worker("a", schema=SCHEMA)
        federation.wait_for(lambda status: status.members == 1)
        federation.stop_aggregator()
        federation.start_aggregator()
        with pytest.raises(InputError, match=r"another schema .* than another member"):
            federation.run_worker("odd", schema=OTHER_SCHEMAS["order"])[1].result(120)
        assert federation.run_worker("b", schema=SCHEMA)[1].result(120)
        assert first.result(120)


def test_a_site_whose_labels_name_other_classes_is_refused_and_one_may_lack_the_last(tmp_path):
    detector = {"policy": "none", "classes": ["cat", "dog", "fox"]}
    with InProcess(tmp_path, detector=detector, quorum=1) as federation:
        with pytest.raises(InputError, match=r"class 0 is 'dog', .* is 'cat'.*worker\.classes"):
            federation.run_worker("odd", classes=["dog", "fox"])[1].result(120)
        assert federation.run_worker("a", classes=["cat", "dog"])[1].result(120)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("bit_depth", 12, 16),
        ("image_size", (8, 8), (9, 9)),
        ("channels", 1, 3),
        ("loss", "mse", "bce"),
    ],
)
def test_a_site_with_another_setting_than_the_detector_is_refused(tmp_path, name, right, wrong):
    with InProcess(tmp_path, detector={"policy": "none", name: right}, quorum=1) as federation:
        with pytest.raises(InputError, match=rf"'odd' cannot join: its '{name}' .* the federation"):
            federation.run_worker("odd", shared={name: wrong})[1].result(120)
        assert federation.run_worker("a", shared={name: right})[1].result(120)


def test_the_built_in_worker_is_compared_with_members_where_the_detector_is_silent(tmp_path):
    np.savez(tmp_path / "site.npz", x=np.full((8, 4, 4), 4000, np.uint16), y=np.arange(8) % 2)
    source = "from torch.nn import *\ndef build(): return Sequential(Flatten(), Linear(16, 2))\n"
    (tmp_path / "deep.py").write_text(source)
    files = {"model": "deep.py:build", "data": "site.npz", "bit_depth": 16}
    with InProcess(tmp_path, detector={"policy": "none", "channels": 1}, quorum=2) as federation:
        federation.run_worker("a", shared={"bit_depth": 12})
        federation.wait_for(lambda status: status.members == 1)
        worker = {"aggregator": federation.address, "client_id": "odd", **files}
        result = fedwarden("worker --config", write_config(tmp_path / "s.toml", {"worker": worker}))
    assert "its 'bit_depth' is '16', and that of another member is '12'" in result.error


def test_a_member_is_refused_once_the_detector_has_another_schema(tmp_path):
    with InProcess(tmp_path, detector=judging(tmp_path, SCHEMA), quorum=2) as federation:
        _, run = federation.run_worker("a", schema=SCHEMA)
        federation.wait_for(lambda status: status.members == 1)
        federation.stop_detector()
        judging(tmp_path, OTHER_SCHEMAS["order"])
        federation.start_detector()
        with pytest.raises(InputError, match="another schema"):
            run.result(120)
        assert federation.status().members == 0


def test_status_names_a_worker_that_hangs_during_its_round_and_after_it(tmp_path, operate):
    released = threading.Event()

    def hangs(task):
        released.wait()
        return honest(task)

    settings = {"quorum": 2, "min_clients": 3, "deadline_seconds": 1}
    with InProcess(tmp_path, **settings) as federation:
        federation.callback(released.set)
        operate(federation)
        federation.run_worker("stuck", hangs)
        a, b = federation.sites("ab")
        assert a.play()
        federation.wait_for(lambda status: any(each.overdue for each in status.silent))
        assert "Waiting for 'b', 'stuck'." in federation.status().waiting_for
        assert b.play()
        federation.wait_for(lambda status: status.phase is Phase.FINISHED)
        assert "'stuck' began training for round 1" in fedwarden("status").out
        (named,) = fedwarden("status --json").json["aggregator"]["silent"]
        assert (named["client_id"], named["activity"]) == ("stuck", "training")
        released.set()
        federation.wait_for(lambda status: not status.silent)


def test_after_a_restart_an_absent_member_is_not_connected_and_holds_up_no_round(tmp_path, operate):
    def score(task):
        return 1, {"loss": 1}

    with InProcess(tmp_path, quorum=2, min_clients=3) as federation:
        operate(federation)
        for _, run in [federation.run_worker(name, evaluate=score) for name in "abc"]:
            run.result(120)
        federation.stop_aggregator()
        federation.start_aggregator(rounds=3, absent_seconds=4, deadline_seconds=3600)
        status = federation.status()
        assert (status.members, status.connected) == (3, 0)
        assert {each.activity for each in status.silent} == {Activity.ABSENT}
        assert "Not connected 'a', 'b', 'c'" in " ".join(fedwarden("status").out.split())
        for _, run in [federation.run_worker(name, evaluate=score) for name in "ab"]:
            assert run.result(120)
        assert [each.updates for each in federation.status().history] == [3, 2, 2]


def actions(federation):
    events = (entry.event for entry in federation.store.history("default"))
    return [(each.kind, each.client_id) for each in events if isinstance(each, Action)]


def test_a_study_resumes_without_a_revoked_member_until_it_has_a_new_certificate(tmp_path, operate):
    certs = Certs(tmp_path / "ca")
    settings = {"quorum": 2, "min_clients": 3, "deadline_seconds": 3600, "absent_seconds": 3600}
    with InProcess(tmp_path, certs=certs, **settings) as federation:

        def resume(rounds, names):
            federation.stop_aggregator()
            # As in a real set-up, the aggregator reads the authority's list.
            federation.start_aggregator(rounds=rounds, revocation_list=certs.folder / "ca.crl")
            for _, run in [federation.run_worker(name) for name in names]:
                assert run.result(120)

        operate(federation)
        for _, run in [federation.run_worker(name) for name in "abc"]:
            run.result(120)
        federation.stop_aggregator()
        assert fedwarden("certs revoke worker c --dir", certs.folder).code == 0
        resume(2, "ab")
        assert "Revoked 'c'" in " ".join(fedwarden("status").out.split())
        assert federation.records()["c"].revoked
        assert "revoked" in fedwarden("clients").out
        assert fedwarden("history --client c --out", tmp_path / "c.csv").code == 0
        assert "revoke" in (tmp_path / "c.csv").read_text()
        refused = fedwarden("pardon c --reason why")
        assert (refused.code, "certificate is revoked" in refused.out) == (3, True)
        resume(3, "ab")
        assert actions(federation) == [("revoke", "c")]

        federation.ban("c")
        federation.site("c")
        assert actions(federation)[1:] == [("ban", "c"), ("reinstate", "c")]
        assert federation.store.read("default", ["c"]).standing("c") is Standing.BANNED
        federation.pardon("c")
        resume(4, "abc")
        assert [each.updates for each in federation.status().history] == [3, 2, 2, 3]


def test_an_update_that_was_stored_before_its_revocation_is_not_merged(tmp_path):
    certs = Certs(tmp_path / "ca")
    with InProcess(tmp_path, certs=certs, quorum=2, min_clients=3) as federation:
        a, b, thief = federation.sites(["a", "b", "thief"])
        assert thief.play()
        assert fedwarden("certs revoke worker thief --dir", certs.folder).code == 0
        wait_until(lambda: actions(federation))
        assert a.play()
        assert b.play()
        federation.wait_for_round(1)
        (ruling,) = federation.rulings()
        federation.wait_for(lambda status: status.phase is Phase.FINISHED)
        assert fedwarden("certs revoke worker a --dir", certs.folder).code == 0
        wait_until(lambda: ("revoke", "a") in actions(federation))
    assert sorted(ruling.merged) == ["a", "b"]
    assert "revoked" in ruling.verdicts["thief"].reasons[0].message


def test_a_new_certificate_does_not_bring_back_the_update_that_the_revoked_one_sent(tmp_path):
    def sending(value):
        return lambda task: ({"weight": np.full(3, value, "f4")}, 1)

    certs, initial = Certs(tmp_path / "ca"), {"weight": np.zeros(3, "f4")}
    with InProcess(tmp_path, certs=certs, initial=initial, quorum=2) as federation:
        thief, other = federation.sites("ab")
        assert thief.play(sending(100))
        assert fedwarden("certs revoke worker a --dir", certs.folder).code == 0
        wait_until(lambda: actions(federation))
        owner = federation.site("a")
        assert federation.status().received == 0
        assert owner.play(sending(1))
        assert other.play(sending(3))
        federation.wait_for_round(1)
        np.testing.assert_array_equal(federation.checkpoint(1)["weight"], [2, 2, 2])


def test_a_banned_worker_gets_no_trained_model(tmp_path, caplog):
    with InProcess(tmp_path, quorum=1) as federation:
        assert federation.run_worker("a")[1].result(120)
        federation.ban("b")
        assert federation.run_worker("b")[1].result(120) is None
        assert "'b' gets no model: it is banned" in caplog.text
        with pytest.raises(DeniedError, match="it is banned"):
            federation.site("b").session.model("")


def test_an_excluded_worker_gets_no_trained_model(tmp_path, caplog):
    with InProcess(tmp_path, detector={}, rounds=10, min_clients=6) as federation:
        runs = [federation.run_worker(name)[1] for name in "abcde"]
        assert federation.run_worker("poisoner", boosted)[1].result(120) is None
        assert all(run.result(120) for run in runs)
    assert "'poisoner' gets no model: it is excluded" in caplog.text


def test_a_worker_that_the_screen_refused_or_never_saw_gets_no_trained_model(tmp_path):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = fashion("test").x[:300]
    with InProcess(tmp_path, quorum=1) as federation:
        early = federation.site("early")
        assert early.play()
        federation.wait_for(lambda status: status.phase is Phase.FINISHED)
        federation.stop_detector()
        federation.start_detector(screen=screen)
        with pytest.raises(ConflictError, match="until it has joined again"):
            early.session.model("")
        with pytest.raises(DeniedError, match="has not joined"):
            early.session.model("")
        assert federation.run_worker("early", images=blur(images))[1].result(120) is None
        with pytest.raises(DeniedError, match="it is excluded"):
            early.session.model("")
        assert federation.run_worker("early", images=images)[1].result(120)


def test_members_are_screened_before_the_next_round_once_there_is_a_screen(tmp_path):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = fashion("test").x[:300]
    with InProcess(tmp_path, quorum=1, min_clients=3) as federation:
        _, refused = federation.run_worker("blurred", images=blur(images))
        _, run = federation.run_worker("sharp", images=images)
        federation.wait_for(lambda status: status.members == 2)
        federation.stop_aggregator()
        federation.stop_detector()
        federation.start_detector(screen=screen)
        federation.start_aggregator(min_clients=2)
        assert run.result(120)
        assert refused.result(120) is None
        assert [list(each.verdicts) for each in federation.rulings()] == [["sharp"]]
