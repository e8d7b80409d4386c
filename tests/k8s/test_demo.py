from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedwarden.errors import UnavailableError
from fedwarden.wire.progress import StatusClient
from support import deployed
from support.deployed import ENDLESS, advance, poll, with_variable

pytestmark = pytest.mark.timeout(1800)

ROUNDS = "FEDWARDEN_AGGREGATOR__ROUNDS"


def test_no_round_is_lost_or_counted_twice_while_pods_are_replaced(namespace):
    namespace.make_secrets("--sites", 6)
    endless = with_variable("StatefulSet", "aggregator", ROUNDS, ENDLESS)
    namespace.apply("overlays/demo", patches=[endless])
    admin = namespace.identity("admin", "tester")

    with namespace.status(admin) as client:
        before = advance(client, 2).history
    namespace("delete", "pod", "aggregator-0")
    with namespace.status(admin) as client:
        advance(client, 1)
        old = namespace.ready("detector", 2)
        namespace("rollout", "restart", "deployment/detector")
        namespace("rollout", "status", "deployment/detector", "--timeout=10m")
        new = namespace.ready("detector", 2)
        assert not set(old) & set(new)
        for pod in new:
            with namespace.forward(pod, 9464) as address:
                poll(partial(calls_served, address), bool)
        rounds = max(20, client.read().finished_rounds + 3)
    namespace(
        "set", "env", "statefulset/aggregator", "--containers=aggregator", f"{ROUNDS}={rounds}"
    )
    namespace("wait", "--for=condition=Complete", "job/site", "--timeout=10m")

    with namespace.status(admin) as client, namespace.store(admin) as store:
        status = deployed.finish(client)
        assert status.finished_rounds >= rounds
        assert status.history[: len(before)] == before
        deployed.assert_each_round_counted_once(status, store)
        deployed.assert_the_defence_worked(status, store)
    with namespace.forward("aggregator-0", 50050) as address, pytest.raises(UnavailableError):
        StatusClient(address, timeout=1).read()


def calls_served(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics", timeout=30) as page:
        families = text_string_to_metric_families(page.read().decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == "fedwarden_rpc_calls_total"
        and sample.labels["rpc"].startswith("DetectorService/")
        and sample.labels["code"] == "OK"
    )
