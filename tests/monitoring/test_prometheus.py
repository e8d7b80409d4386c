import json
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np

from fedwarden_serving.processes import free_address
from support.deployed import ROOT, poll, run
from support.deployment import SERVICES, Deployment

MONITORING = ROOT / "deploy/monitoring"


def test_promtool_accepts_the_configuration_and_its_rules():
    assert "7 rules found" in run("promtool", "check", "config", MONITORING / "prometheus.yml")


def test_each_alert_fires_when_it_should_and_only_then():
    cases = Path(__file__).with_name("alerts.test.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(alerts)


def test_prometheus_scrapes_the_services_and_alerts_on_a_bad_round_and_a_stall(tmp_path):
    ports = {name: free_address() for name in SERVICES}
    sections = {name: {"metrics_listen": address} for name, address in ports.items()}
    sections["aggregator"] |= {"rounds": 2, "quorum": 3, "deadline_seconds": 0.5}
    with Deployment(tmp_path, sections) as federation, prometheus(tmp_path, ports) as query:
        first, *others = federation.sites("abc")
        assert first.play()
        assert all(site.play(overflowing) for site in others)

        def shows(expression, value):
            poll(lambda: query(expression), lambda found: found == [value], timeout=120)

        shows("sum(up)", 3)
        shows("sum(fedwarden_ready)", 3)
        shows("fedwarden_rounds_finished", 1)
        shows('sum(fedwarden_verdicts_total{outcome="rejected", reason!="none"})', 2)
        shows("sum(fedwarden_clients)", 3)
        shows('fedwarden_rpc_duration_seconds_count{rpc="DetectorService/Review"}', 1)
        shows("count(sum by (instance) (fedwarden_rpc_received_bytes_total) > 0)", 3)
        shows('ALERTS{alertname="FedwardenMostUpdatesRejected", alertstate="firing"}', 1)
        # Nobody trains for the second round.
        shows('count(ALERTS{alertname="FedwardenRoundStalled", federation="default"})', 1)

        pages = "".join(fetch(f"{address}/metrics") for address in ports.values())
    served = set(re.findall(r"^# TYPE (fedwarden_\w+)", pages, re.MULTILINE))
    assert names_in(MONITORING / "alerts.yml") <= served
    assert names_in(ROOT / "docs/monitoring.md") == served


def overflowing(task):
    return {name: np.full_like(array, np.inf) for name, array in task.weights.items()}, 50


def names_in(path):
    names = re.findall(r"\bfedwarden_\w+", path.read_text())
    return {name.removesuffix("_bucket") for name in names}


def fetch(place):
    with build_opener(ProxyHandler({})).open(f"http://{place}", timeout=30) as response:
        return response.read().decode()


@contextmanager
def prometheus(folder, ports):
    """Run the shipped configuration on these addresses, and yield a function that queries it."""
    text = (MONITORING / "prometheus.yml").read_text().replace("15s", "500ms")
    text = text.replace("[alerts.yml]", json.dumps([str(MONITORING / "alerts.yml")]))
    for name, address in ports.items():
        text = text.replace(f"{name}:9464", address)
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
