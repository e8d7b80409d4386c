"""The Helm chart: it makes what the overlays make, and it installs and upgrades."""

import json
import re
import tomllib
from contextlib import closing

import pytest
import yaml
from benchmarks.ports import free_address

from fedwarden import RemoteGuard
from fedwarden.stores.data_loss import hold_reason
from support import deployed_study as study
from support.deployed import ROOT, run
from support.detector import small_round

pytestmark = pytest.mark.timeout(1800)

CHART, PRODUCTION = ROOT / "k8s/chart", ROOT / "k8s/overlays/production"
WITH_AN_AGGREGATOR = (
    "--set=aggregator.enabled=true",
    rf"--set-file=files.model\.py={PRODUCTION}/model.py",
)
WITH_A_STUDY = ("--set=aggregator.enabled=true", "--set=aggregator.study=true")


def objects(text):
    """By kind and name, without the ways in which the two tools restart pods for new settings."""
    text = re.sub(r"\bsettings-\w{10}\b", "settings", text)
    found = {}
    for each in filter(None, yaml.safe_load_all(re.sub(r" *fedwarden/settings: .*\n", "", text))):
        each["metadata"].pop("namespace", None)
        if each["kind"] == "ConfigMap":
            each["data"]["fedwarden.toml"] = tomllib.loads(each["data"]["fedwarden.toml"])
        if each["kind"] != "Namespace":
            found[each["kind"], each["metadata"]["name"]] = each
    return found


@pytest.mark.parametrize(
    ("overlay", "flags"),
    [
        ("detector", ()),
        ("production", (*WITH_AN_AGGREGATOR, f"--set-file=settings={PRODUCTION}/fedwarden.toml")),
    ],
)
def test_the_chart_makes_what_the_overlay_makes(overlay, flags):
    run("helm", "lint", "--strict", CHART, *flags)
    made = objects(run("helm", "template", CHART, *flags))
    assert made == objects(run("kubectl", "kustomize", ROOT / "k8s/overlays" / overlay))


def test_the_chart_has_the_products_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_the_values_for_another_cluster_take_effect():
    values = (
        "redis.enabled=false,imagePullSecrets[0].name=registry,detector.spool=50Gi,"
        "aggregator.storageClass=fast,aggregator.serviceAnnotations.internal=yes"
    )
    made = objects(run("helm", "template", CHART, "--set", values, *WITH_AN_AGGREGATOR))
    assert [kind for kind, name in made if name == "redis"] == []
    pod = made["Deployment", "detector"]["spec"]["template"]["spec"]
    assert pod["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "50Gi"
    (claim,) = made["StatefulSet", "aggregator"]["spec"]["volumeClaimTemplates"]
    assert claim["spec"]["storageClassName"] == "fast"
    assert made["Service", "aggregator-public"]["metadata"]["annotations"] == {"internal": "yes"}


def test_each_party_gets_its_own_services_and_only_the_detector_the_sealing_key():
    def workloads(made):
        return {
            name: each for (_, name), each in made.items() if "template" in each.get("spec", {})
        }

    apart = "--set=detector.enabled=false,aggregator.detector=detector.example.org:50051"
    made = objects(run("helm", "template", CHART, *WITH_AN_AGGREGATOR, apart))
    assert {name for _, name in made} == {"aggregator", "aggregator-public", "metrics", "settings"}
    assert "detector.example.org:50051" in json.dumps(workloads(made))

    made = objects(run("helm", "template", CHART, "--set=detector.serviceType=LoadBalancer"))
    assert set(workloads(made)) == {"detector", "reputation", "redis"}
    assert made["Service", "detector-public"]["spec"]["type"] == "LoadBalancer"
    assert {"ports": [{"port": 50051}]} in made["NetworkPolicy", "detector"]["spec"]["ingress"]

    every = workloads(objects(run("helm", "template", CHART, *WITH_AN_AGGREGATOR)))
    assert [name for name in every if "sealing-key" in json.dumps(every[name])] == ["detector"]


@pytest.mark.parametrize("flags", [(), WITH_AN_AGGREGATOR])
def test_a_release_with_no_detector_of_its_own_must_name_one(flags):
    with pytest.raises(AssertionError, match="Without a detector, set"):
        run("helm", "template", CHART, "--set=detector.enabled=false", *flags)


def test_a_study_needs_no_initial_model_and_keeps_its_sites_on_the_volume():
    made = objects(run("helm", "template", CHART, *WITH_A_STUDY))
    pod = made["StatefulSet", "aggregator"]["spec"]["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    assert "initContainers" not in pod
    assert "FEDWARDEN_AGGREGATOR__INITIAL_MODEL" not in variables
    assert variables["FEDWARDEN_AGGREGATOR__ENROLMENT__DIR"].startswith("/var/lib/fedwarden/")
    assert len(made["Service", "aggregator-public"]["spec"]["ports"]) == 1


def test_sites_invited_in_the_pod_join_a_study_across_its_replacement(namespace, tmp_path):
    study.create(project := tmp_path / "study", address := free_address())
    port, namespace.certs = address.rpartition(":")[2], project / "certs"
    namespace.make_secrets()
    settings = f"--set-file=settings={project}/fedwarden.toml"
    release = *namespace.small_release(), *WITH_A_STUDY, settings
    run("helm", "install", *release, "--wait", "--timeout=10m")

    (pod,) = namespace.ready("aggregator", 1)
    invite = "exec", pod, "--", "fedwarden", "invite", "--out", "-"
    invitations = {name: namespace(*invite, name) for name in study.SITES}
    with namespace.forward(pod, 50050, port):
        study.assert_all_finish(tmp_path, invitations, "--enrol-only")
    namespace("delete", "pod", pod)
    with namespace.forward(namespace.ready("aggregator", 1)[0], 50050, port):
        study.assert_spent(tmp_path, invitations)
        study.assert_all_finish(tmp_path, invitations)

    (project / "state").mkdir(exist_ok=True)
    namespace("cp", f"{pod}:/var/lib/fedwarden/state", project / "state/aggregator")
    assert f"round {study.ROUNDS}" in run(
        *study.FEDWARDEN, "export", "out.safetensors", cwd=project
    )


def test_an_upgrade_applies_new_settings_adds_the_aggregator_and_keeps_the_reputations(namespace):
    folder, release = namespace.folder, namespace.small_release()
    namespace.make_secrets()
    namespace("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    admin, stack = namespace.identity("admin", "tester"), namespace.identity("stack", "flower")

    run("helm", "install", *release, "--wait", "--timeout=10m")
    with namespace.store(admin) as store:
        store.ban("default", "z", operator="tester", reason="A test.")
    (old,) = namespace.ready("detector", 1)
    with (
        namespace.forward(old, 50051) as address,
        closing(RemoteGuard(address, tls=stack)) as guard,
    ):
        assert not guard.judge(*small_round("a", "z")).verdicts["z"].accepted

    (folder / "fedwarden.toml").write_text(
        '[aggregator]\nrounds = 7\n[reputation]\nredis_url = "rediss://redis:6379/0"\n'
        '[detector.federations.default]\nmodel = "model.py:build"\n'
    )
    settings = f"--set-file=settings={folder}/fedwarden.toml"
    run("helm", "upgrade", *release, settings, *WITH_AN_AGGREGATOR, "--wait", "--timeout=10m")
    assert namespace.ready("detector", 1) != [old]
    with namespace.status(admin) as client, namespace.store(admin) as store:
        assert client.read().total_rounds == 7
        snapshot = store.read("default", ["z"])
    assert (snapshot.federation.rounds, snapshot.standing("z")) == (1, "banned")
    assert not hold_reason("default", snapshot)
