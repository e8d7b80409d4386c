import json
import re
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from string import Template
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from benchmarks.ports import free_address

from fedwarden import RemoteGuard
from fedwarden.policies import POLICIES
from fedwarden_serving.events import Kind
from support.deployed import ROOT, poll, run
from support.deployment import SERVICES, Deployment
from support.detector import detector, small_round
from support.federation import honest
from support.inbox import Inbox
from support.suspicion import Suspicious

MONITORING = ROOT / "deploy/monitoring"


def test_promtool_accepts_the_configuration_and_its_rules():
    assert "17 rules found" in run("promtool", "check", "config", MONITORING / "prometheus.yml")


def test_each_alert_fires_when_it_should_and_only_then():
    cases = Path(__file__).with_name("alerts.test.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(alerts)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A federation after a good round and a bad one, its sites, and a Prometheus that saw both."""
    folder, ports = tmp_path_factory.mktemp("watched"), {name: free_address() for name in SERVICES}
    sections = {name: {"metrics_listen": address} for name, address in ports.items()}
    sections["aggregator"] |= {"rounds": 3, "deadline_seconds": 0.5, "absent_seconds": 3600}
    sections["webhook"] = Inbox().settings()
    with prometheus(folder, ports.values()) as query, Deployment(folder, sections) as federation:
        first, *others = sites = federation.sites("abc")
        assert all(site.play(lambda task: (*honest(task), {"loss": 0.5})) for site in sites)
        shows(query, "fedwarden_rounds_finished", 1)
        assert first.play()
        assert all(site.play(overflowing) for site in others)
        shows(query, "fedwarden_rounds_finished", 2)
        yield federation, sites, query, ports


def shows(query, expression, value):
    poll(lambda: query(expression), lambda found: found == [value], timeout=120)


def alerts(query, name, federation="default"):
    """Wait until the alert is pending or fires."""
    shows(query, f'count(ALERTS{{alertname="Fedwarden{name}", federation="{federation}"}})', 1)


def test_prometheus_scrapes_the_services_and_alerts_from_a_bad_round_to_the_end(watched):
    federation, sites, query, _ = watched
    shows(query, "sum(up)", 3)
    shows(query, "sum(fedwarden_ready)", 3)
    shows(query, 'sum(fedwarden_verdicts_total{outcome="rejected", reason!="none"})', 2)
    shows(query, "sum(fedwarden_clients)", 3)
    shows(query, 'fedwarden_rpc_duration_seconds_count{rpc="DetectorService/ReviewAndRepair"}', 2)
    shows(query, "count(sum by (instance) (fedwarden_rpc_received_bytes_total) > 0)", 3)
    shows(query, 'ALERTS{alertname="FedwardenMostUpdatesRejected", alertstate="firing"}', 1)
    alerts(query, "RoundStalled")  # Nobody trains for the third round.

    federation.ban("a")
    alerts(query, "ClientExcluded")
    alerts(query, "RoundHeld")
    shows(query, 'count(ALERTS{alertname="FedwardenWebhookFailing", outbox="reputation"})', 1)
    federation.pardon("a")
    alerts(query, "ClientReadmitted")
    assert all(site.play(lambda task: (*honest(task), {"loss": 0.4})) for site in sites)
    alerts(query, "TrainingFinished")


def test_every_query_of_the_grafana_dashboard_finds_figures(watched):
    federation, _, query, _ = watched
    federation.ban("stranger")
    board = json.loads((MONITORING / "grafana.json").read_text())
    values = {"namespace": ".*", "federation": "default", "__rate_interval": "5m", "__range": "6h"}
    for panel in board["panels"]:
        for target in panel["targets"]:
            expression = Template(target["expr"]).substitute(values)
            poll(partial(query, expression), lambda found: found and np.isfinite(found).all(), 120)
            for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                assert query(f"({expression}) unless on ({label}) vector(1)"), (expression, label)
    for variable in board["templating"]["list"][1:]:
        series = re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1]
        assert query(Template(series).substitute(values))


def test_the_docs_name_every_metric_alert_and_event_and_nothing_else_is_used(watched):
    pages = "".join(fetch(f"{address}/metrics") for address in watched[-1].values())
    served = set(re.findall(r"^# TYPE (fedwarden_\w+)", pages, re.MULTILINE))
    assert names_in(MONITORING / "alerts.yml") | names_in(MONITORING / "grafana.json") <= served
    assert names_in(docs := ROOT / "docs/reference/monitoring.md") == served
    rules = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert [name for name in (*rules, *Kind) if f"`{name}`" not in docs.read_text()] == []


def test_the_reason_backdoor_alerts_under_a_detector_alone(tmp_path, monkeypatch):
    monkeypatch.setitem(POLICIES, Suspicious.name, Suspicious)
    settings = {"metrics_listen": free_address(), "federations": {"lone": {"policy": "suspicious"}}}
    with (
        prometheus(tmp_path, [settings["metrics_listen"]]) as query,
        detector(**settings) as server,
        RemoteGuard(server.address, "lone") as guard,
    ):
        guard.judge(*small_round("a", "trojan"))
        alerts(query, "BackdoorSuspected", "lone")


def overflowing(task):
    return {name: np.full_like(array, np.inf) for name, array in task.weights.items()}, 50


def names_in(path):
    names = re.findall(r"\bfedwarden_\w+", path.read_text())
    return {re.sub("_(bucket|sum|count)$", "", name) for name in names}


def fetch(place):
    with build_opener(ProxyHandler({})).open(f"http://{place}", timeout=30) as response:
        return response.read().decode()


@contextmanager
def prometheus(folder, addresses):
    """Run the shipped configuration on these addresses, and yield a function that queries it."""
    text = (MONITORING / "prometheus.yml").read_text().replace("15s", "500ms")
    text = text.replace("[alerts.yml]", json.dumps([str(MONITORING / "alerts.yml")]))
    targets = json.dumps([f"{name}:9464" for name in sorted(SERVICES)])
    assert targets in text
    text = text.replace(targets, json.dumps(list(addresses)))
    (folder / "prometheus.yml").write_text(text)
    address = free_address()

    def query(expression):
        with suppress(OSError):  # It is still starting.
            answer = json.loads(fetch(f"{address}/api/v1/query?{urlencode({'query': expression})}"))
            return [float(series["value"][1]) for series in answer["data"]["result"]]

    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'series'}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command) as process:
        try:
            yield query
        finally:
            process.kill()
