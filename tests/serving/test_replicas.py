"""Replicas behind one name, as pods behind a headless Service."""

from contextlib import ExitStack

import pytest
from benchmarks.ports import free_address

from fedwarden import RemoteGuard, UnavailableError
from fedwarden.wire import channel
from support.detector import detector, reputation, small_round
from support.dns import NameServer
from support.waiting import wait_until


class Replicas(ExitStack):
    """Detectors on one port of several loopback addresses. A ruling's policy tells them apart."""

    def __init__(self, names, store):
        super().__init__()
        self._names, self._store, self._running = names, store, {}
        self.port = free_address().rpartition(":")[2]
        self.guard = self.enter_context(
            RemoteGuard(f"detector.test:{self.port}", insecure=True, timeout=120)
        )
        self.rounds = []

    def start(self, host, policy, **settings):
        self._running[host] = self.enter_context(ExitStack())
        self._running[host].enter_context(
            detector(
                listen=f"{host}:{self.port}",
                reputation=self._store,
                federations={"default": {"policy": policy}},
                **settings,
            )
        )
        self._names.addresses = list(self._running)

    def stop(self, host):
        self._running.pop(host).close()
        self._names.addresses = list(self._running)

    def policies(self):
        """Which replicas served two reviews in a row."""
        rulings = [self.guard.judge(*small_round("a")) for _ in range(2)]
        self.rounds += [ruling.round for ruling in rulings]
        return {ruling.policy for ruling in rulings}


@pytest.fixture
def replicas(monkeypatch):
    with NameServer() as names, reputation() as store:
        monkeypatch.setattr(channel, "_RESOLVER", f"dns://127.0.0.1:{names.port}/")
        with Replicas(names, store.address) as replicas:
            yield replicas


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_calls_alternate_and_follow_a_rolling_restart_with_no_round_lost_or_repeated(replicas):
    replicas.start("127.0.0.2", "none")
    replicas.start("127.0.0.3", "triguard")
    wait_until(lambda: replicas.policies() == {"none", "triguard"})
    for old, new, policy in (("2", "4", "none"), ("3", "5", "triguard")):
        replicas.start(f"127.0.0.{new}", policy)
        replicas.stop(f"127.0.0.{old}")
        replicas.policies()
    wait_until(lambda: replicas.policies() == {"none", "triguard"})
    assert replicas.rounds == list(range(1, len(replicas.rounds) + 1))


def test_an_added_replica_gets_calls_although_no_connection_broke(replicas):
    replicas.start("127.0.0.2", "none", connection_seconds=1)
    assert replicas.policies() == {"none"}
    replicas.start("127.0.0.3", "triguard", connection_seconds=1)
    wait_until(lambda: "triguard" in replicas.policies())


def test_a_name_that_had_no_address_is_asked_for_again_without_a_backoff(replicas, monkeypatch):
    monkeypatch.setattr(channel, "_REOPEN_SECONDS", 0)
    monkeypatch.setitem(channel._OPTIONS, "grpc.dns_min_time_between_resolutions_ms", 600_000)
    with pytest.raises(UnavailableError, match=r"detector\.test"):
        replicas.guard._link.call(lambda stub, left: stub.Review(iter([]), timeout=left), 0.5)
    replicas.start("127.0.0.2", "none")
    assert replicas.policies() == {"none"}
