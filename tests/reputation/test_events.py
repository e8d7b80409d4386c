"""What the store's owner tells of, under any stack."""

import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from fedwarden import LocalGuard, RemoteGuard, admin
from fedwarden.errors import ConflictError
from fedwarden.policies import POLICIES, Policy
from fedwarden.stores import SqliteStore
from fedwarden.stores.data_loss import verify_position
from fedwarden.stores.lineage import Position
from fedwarden.stores.records import Action, Change, ClientRecord, Entry, FederationRecord
from fedwarden.wire.status import HeldError
from fedwarden_reputation.screen_event_limiter import ScreenEventLimiter
from fedwarden_reputation.service import open_store
from fedwarden_reputation.settings import ReputationSettings
from support.detector import detector, small_round
from support.inbox import Inbox
from support.records import AWKWARD_IDS, SCREENING
from support.redis_server import RedisServer
from support.suspicion import Suspicious
from support.waiting import wait_until

WHY = {"operator": "ops", "reason": "A test."}
PASSED = replace(SCREENING, accepted=True, reasons=())


@pytest.fixture(params=["sqlite", "redis"])
def settings(request, tmp_path):
    if request.param == "sqlite":
        yield ReputationSettings(sqlite_path=tmp_path / "store.sqlite")
    else:
        with RedisServer(tmp_path / "redis") as redis:
            yield ReputationSettings(redis_url=redis.url)


@pytest.fixture
def inbox():
    with Inbox() as running:
        yield running


def told(inbox, store):
    """Every event so far, once the outbox is empty."""
    wait_until(lambda: not store.store.store.backlog())
    return [(each["type"], each["data"].get("client")) for each in inbox.events]


def play(guard, broken):
    base, updates = small_round(*"abcdz")
    if broken:
        updates[-1] = replace(updates[-1], weights={"w": base["w"] * float("nan")})
    return guard.judge(base, updates).verdicts["z"].standing


def test_the_policys_exclusion_and_readmission_are_each_told_once_with_the_reasons(inbox):
    with closing(open_store(ReputationSettings(sqlite_path=":memory:"), inbox.receiver())) as store:
        guard = LocalGuard(store=store)
        standings = [play(guard, broken=number < 8) for number in range(30)]
        assert told(inbox, store) == [("client.excluded", "z"), ("client.readmitted", "z")]
    out = standings.index("excluded")
    assert "probation" in standings
    excluded, back = (event["data"] for event in inbox.events)
    assert (excluded["round"], back["round"]) == (out + 1, standings.index("active", out) + 1)
    assert (excluded["by"], excluded["enforced"]) == ("policy", True)
    assert excluded["reasons"][0]["code"] == "non_finite"
    assert excluded["message"].startswith(f"'z' is excluded after round {out + 1}. ")


def test_an_exclusion_that_is_only_observed_or_still_to_come_says_so(inbox):
    with closing(open_store(ReputationSettings(sqlite_path=":memory:"), inbox.receiver())) as store:
        policy = Policy.of("triguard", warmup_rounds=50)
        for _ in range(8):
            play(LocalGuard(store=store, policy=policy, observe_only=True), broken=True)
        (data,) = inbox.wait_for("client.excluded")
    assert (data["enforced"], data["standing"]) == (False, "active")
    assert "would be excluded from round 50, unless" in data["message"]


def test_operators_and_the_screen_are_told_of_after_a_restart(settings):
    inbox, name = Inbox(), AWKWARD_IDS[0]
    with closing(open_store(settings, inbox.receiver())) as store:
        for screening in (PASSED, SCREENING, SCREENING, PASSED, SCREENING):
            store.record_screening("f", "blurred", screening)
        admin.vouch(store, "f", "blurred", **WHY)
        for act in (admin.ban, admin.ban, admin.pardon, admin.ban):
            act(store, "f", name, **WHY)
        store.record_screening("f", "blurred", PASSED)
        # An import repeats no ban.
        admin.import_federation(store, "copy", admin.export_federation(store, "f"))
    with inbox, closing(open_store(settings, inbox.receiver())) as store:
        turns = ["client.excluded", "client.readmitted"]
        expected = [(kind, "blurred") for kind in turns * 2]
        assert told(inbox, store) == expected + [(kind, name) for kind in (turns * 2)[:3]]
    causes = [event["data"]["by"] for event in inbox.events]
    assert causes == ["screen"] * 3 + ["vouch", "ban", "pardon", "ban"]
    assert inbox.events[-1]["data"]["message"] == f"'ops' has banned {name!r}. A test."


@pytest.mark.parametrize("last", [PASSED, SCREENING], ids=["passes", "fails"])
def test_a_client_that_rejoins_for_ever_causes_few_events_and_its_last_state_is_told(
    settings, last
):
    inbox, now = Inbox(), [0]
    with closing(open_store(settings, inbox.receiver())) as store:
        store.store.limiter = ScreenEventLimiter(lambda: now[0])
        for screening in [*[SCREENING, PASSED] * 93, last]:
            store.record_screening("f", "restless", screening)
        store.record_screening("f", "blurred", SCREENING)
        admin.ban(store, "f", "poisoner", **WHY)
        now[0] += 3600
        for _ in range(2):
            play(LocalGuard(store=store, federation="f"), broken=False)
    out, back = ("client.excluded", "restless"), ("client.readmitted", "restless")
    others = [("client.excluded", "blurred"), ("client.excluded", "poisoner")]
    with inbox, closing(open_store(settings, inbox.receiver())) as store:
        assert told(inbox, store) == [out, back, out, back, out, *others, *[back] * last.accepted]


def test_a_write_that_loses_its_race_tells_nothing_and_a_hold_is_told_once(settings, inbox):
    entry = Entry(8, 0, Action("ban", "a", **WHY))
    stale = Change(7, FederationRecord(8), {"a": ClientRecord(banned=True)}, (entry,))
    with closing(open_store(settings, inbox.receiver())) as store:
        with pytest.raises(ConflictError):
            store.commit("f", stale)
        for revision in (5, 6):
            with pytest.raises(HeldError):
                verify_position(store, "f", Position("lost", revision, revision))
        assert told(inbox, store) == [("store.held", None)]
    assert "`fedwarden reputation import" in inbox.events[0]["data"]["message"]


def test_replicas_share_one_outbox_and_no_event_goes_twice(tmp_path, inbox):
    with RedisServer(tmp_path) as redis, ExitStack() as stack:
        settings = ReputationSettings(redis_url=redis.url)
        inbox.answer = lambda event: (threading.Event().wait(0.1) or 200, {})
        replicas = [
            stack.enter_context(closing(open_store(settings, inbox.receiver()))) for _ in range(3)
        ]
        for number in range(9):
            admin.ban(replicas[number % 3], "f", str(number), **WHY)
        assert told(inbox, replicas[0]) == [("client.excluded", str(n)) for n in range(9)]


def test_without_a_webhook_nothing_is_kept(tmp_path):
    with closing(open_store(ReputationSettings(sqlite_path=tmp_path / "file"))) as store:
        admin.ban(store, "f", "a", **WHY)
    with closing(SqliteStore(tmp_path / "file")) as file:
        assert file.backlog() == 0


def test_a_detector_alone_tells_of_the_reason_backdoor_once_a_round(inbox, monkeypatch):
    monkeypatch.setitem(POLICIES, Suspicious.name, Suspicious)
    with (
        detector(inbox.receiver(), federations={"f": {"policy": "suspicious"}}) as server,
        RemoteGuard(server.address, "f") as guard,
    ):
        guard.judge(*small_round("a", "b"))
        for _ in range(2):
            guard.judge(*small_round("a", "trojan-1", "trojan-2"), request_id="repeated")
    (data,) = inbox.wait_for("backdoor.suspected")
    assert (data["federation"], data["round"], data["enforced"]) == ("f", 2, True)
    assert data["suspects"] == [
        {"client": name, "merged": False, "message": "A trigger."}
        for name in ("trojan-1", "trojan-2")
    ]


def test_a_confirmed_trigger_is_told_of_although_nobody_is_rejected(inbox, monkeypatch):
    monkeypatch.setitem(POLICIES, Suspicious.name, Suspicious)
    with (
        detector(inbox.receiver(), federations={"f": {"policy": "suspicious"}}) as server,
        RemoteGuard(server.address, "f") as guard,
    ):
        guard.judge(*small_round("a", "b"))
        assert guard.judge(*small_round("a", "mole")).verdicts["mole"].accepted
    (data,) = inbox.wait_for("backdoor.found")
    assert data["message"] == "Found in round 2: Taught by 'mole'."
    assert (data["round"], data["enforced"]) == (2, True)
