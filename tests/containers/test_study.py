"""deploy/study.yaml: a study from `fedwarden init`, which sites join by invitation."""

import os

import pytest
from benchmarks.ports import free_address
from safetensors.numpy import load_file

from support import deployed_study as study
from support.deployed import ROOT, run

pytestmark = pytest.mark.timeout(1800)


def test_invited_sites_join_across_a_crash_and_train(compose, tmp_path):
    study.create(project := tmp_path / "study", address := free_address())
    for name in ("data", "state"):
        (project / name).mkdir(exist_ok=True)
    compose.files, compose.flags = [ROOT / "deploy/study.yaml"], ["--project-directory", project]
    compose.variables |= {"STUDY_USER": f"{os.getuid()}:{os.getgid()}", "AGGREGATOR_PORT": address}
    compose("up", "--detach")

    run(*study.FEDWARDEN, "invite", *study.SITES, cwd=project)
    invitations = {name: (project / f"{name}.invitation").read_text() for name in study.SITES}
    study.assert_all_finish(tmp_path, invitations, "--enrol-only")
    compose("kill", "coordinator")
    compose("up", "--detach")
    study.assert_spent(tmp_path, invitations)
    study.assert_all_finish(tmp_path, invitations)

    keys = compose("exec", "-T", "coordinator", "find", "certs", "-name", "ca.key")
    assert keys.split() == ["certs/sites/ca.key"]
    assert f"round {study.ROUNDS}" in run(
        *study.FEDWARDEN, "export", "out.safetensors", cwd=project
    )
    assert load_file(project / "out.safetensors")
