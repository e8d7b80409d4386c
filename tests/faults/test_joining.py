"""`fedwarden invite` and `fedwarden join`, against running services."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import grpc
import pytest

from fedwarden.errors import DeniedError, UnavailableError
from fedwarden.v1 import aggregator_pb2, enrolment_pb2
from fedwarden.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from fedwarden.wire.channel import open_channel
from fedwarden.wire.invitation import Invitation
from fedwarden.wire.progress import StatusClient
from fedwarden_serving import Role
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.invitations import invited
from fedwarden_serving.processes import ServiceProcess
from fedwarden_serving.site_authority import SiteAuthority
from fedwarden_worker import Worker
from fedwarden_worker.enrolment import enrol
from fedwarden_worker.sent_log import SentLog
from support.federation import honest, in_background
from support.joining import Coordinator, Hospital
from support.waiting import wait_until

KILL = """
import itertools, os, sys
steps = itertools.count()
def kill(event, arguments):
    if event in {events} and (path := str(arguments[0])).endswith(".partial") and {part!r} in path:
        if next(steps) == {step}:
            os.kill(os.getpid(), 9)
sys.addaudithook(kill)
"""
"""A `sitecustomize` by which a process kills itself at one step of its atomic writes."""


@pytest.fixture
def coordinator(tmp_path):
    coordinator = Coordinator(tmp_path / "coordinator")
    with coordinator.serving():
        yield coordinator


@pytest.fixture
def site(coordinator, tmp_path):
    return Hospital(tmp_path / "site", coordinator.invite("a"))


def is_refused(site):
    try:
        site.call()
    except DeniedError as error:
        return "is revoked" in str(error)
    return False


def test_sites_invited_before_and_after_the_start_train_without_the_root_key(tmp_path):
    coordinator, names = Coordinator(tmp_path / "coordinator"), ["a", 'Hôpital "Nord"/🏥', "../c"]
    (coordinator.folder / "certs/ca.key").unlink()
    sites = [Hospital(tmp_path / "0", coordinator.invite(names[0]))]
    with coordinator.serving():
        sites += [Hospital(tmp_path / str(n), coordinator.invite(names[n])) for n in (1, 2)]
        assert [site.join().code for site in sites] == [0, 0, 0]
        assert [site.settings().client_id for site in sites] == names
        workers = [
            Worker(coordinator.address, honest, client_id=name, tls=site.tls, state_dir=None)
            for name, site in zip(names, sites, strict=True)
        ]
        assert all(each.result(120) for each in [in_background(each.run) for each in workers])

    stored = b"".join(p.read_bytes() for p in coordinator.folder.rglob("*") if p.is_file())
    for site in sites:
        assert site.tls.key.stat().st_mode & 0o777 == 0o600
        for key in (site.tls.key.read_text(), Invitation.read(site.invitation).key):
            assert key.splitlines()[2].encode() not in stored
        (entry,), _ = site.settings().sent_log().read()
        assert entry.kind == "enrolment"


def test_an_invitation_works_once_and_its_site_can_resume(site, tmp_path):
    assert site.join().out.startswith("Joined as 'a'")
    key = site.tls.key.read_bytes()
    other = Hospital(tmp_path / "other", site.invitation.read_text())
    assert "was already used" in other.join().refusal
    assert site.join().out.startswith("Resuming as 'a'")
    assert site.tls.key.read_bytes() == key
    site.call()


def test_a_site_that_comes_before_the_aggregator_is_only_told_to_wait(tmp_path, caplog):
    site = Hospital(tmp_path / "site", Coordinator(tmp_path / "coordinator").invite("a"))
    invitation, sent = Invitation.read(site.invitation), SentLog(tmp_path / "sent")
    with pytest.raises(UnavailableError, match="Run the same command to try again"):
        enrol(invitation, site.folder / "certs", sent, 5)
    (warning,) = (each for each in caplog.messages if "Waiting" in each)
    assert warning.startswith("Waiting for the aggregator. No answer from")


def test_of_sites_that_race_for_one_invitation_one_joins(site, tmp_path):
    def attempt(number):
        folder = tmp_path / f"racer-{number}"
        try:
            return enrol(Invitation.read(site.invitation), folder, SentLog(folder / "sent"), 120)
        except DeniedError:
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(attempt, range(6))) == 1


def test_an_expired_invitation_says_when(coordinator, tmp_path):
    then = datetime.now(UTC) - timedelta(minutes=30)
    roots = (coordinator.folder / "certs/ca.crt").read_text()
    authority = SiteAuthority(coordinator.settings().enrolment, "default", then)
    site = Hospital(
        tmp_path / "a", authority.invite("a", coordinator.address, roots, then, 0).text()
    )
    assert f"expired at {then:%Y-%m-%d %H:%M} UTC" in site.join().refusal
    assert invited(coordinator.settings().enrolment) == set()
    assert coordinator("invite --list").out == "'a': expired\n"


def test_a_withdrawn_or_replaced_invitation_says_so(coordinator, site, tmp_path):
    second = Hospital(tmp_path / "second", coordinator.invite("a"))
    assert "replaced by a newer one" in site.join().refusal
    assert "never invited" in coordinator("invite --withdraw a b").refusal
    assert invited(coordinator.settings().enrolment) == {"a"}
    assert coordinator("invite --withdraw a").code == 0
    assert "was withdrawn" in second.join().refusal
    assert invited(coordinator.settings().enrolment) == set()


@pytest.mark.parametrize("command", ["invite --withdraw a", "certs revoke worker a"])
def test_a_site_that_is_shut_out_returns_only_by_a_new_invitation(coordinator, site, command):
    site.join()
    key = site.tls.key.read_bytes()
    assert "evoked 1 certificate" in coordinator(command).out
    wait_until(lambda: is_refused(site))
    site.tls.cert.unlink()
    assert site.join().code == 1
    site.invitation.write_text(coordinator.invite("a"))
    assert site.join().code == 0
    assert site.tls.key.read_bytes() != key
    site.call()


def test_a_second_invitation_revokes_the_first_key_only_when_it_is_used(
    coordinator, site, tmp_path
):
    site.join()
    moved = Hospital(tmp_path / "moved", coordinator.invite("a"))
    site.call()
    moved.join()
    wait_until(lambda: is_refused(site))
    moved.call()


def test_a_refused_invitation_leaves_a_joined_site_as_it_was(coordinator, site, tmp_path):
    site.join()
    replaced = coordinator.invite("a")
    coordinator.invite("a")
    for text, cause in (
        (replaced, "replaced"),
        (coordinator.invite("b"), "empty folder"),
        (Coordinator(tmp_path / "elsewhere").invite("a"), "another study"),
    ):
        site.invitation.write_text(text)
        assert cause in site.join().refusal
        site.call()


def test_an_altered_invitation_is_named_as_that_and_is_not_spent(site, tmp_path):
    text, real = site.invitation.read_text(), Invitation.read(site.invitation)
    fields = json.loads(text)
    edits = [json.dumps(fields | {key: "x"}) for key in fields] + [text[:-40], ""]
    # These have a checksum that fits.
    edits += [replace(real, site="b").text(), replace(real, expires="2099").text()]
    foreign = (Coordinator(tmp_path / "elsewhere").folder / "certs/ca.crt").read_text()
    for edit in [*edits, replace(real, authority=foreign).text()]:
        site.invitation.write_text(edit)
        assert "was altered" in site.join().refusal
    site.invitation.write_text(json.dumps(fields | {"fedwarden_invitation": 2}))
    assert "upgrade fedwarden" in site.join().refusal
    site.invitation.write_text(text)
    assert site.join().code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_invitation_as_windows_or_mail_saves_it_works(site, encoding):
    text = site.invitation.read_text()
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 76
    site.invitation.write_bytes(f"\n{text}\n".replace("\n", " \r\n").encode(encoding))
    assert site.join().code == 0
    site.call()


def test_a_file_that_cannot_be_read_spends_nothing(coordinator, site):
    for name, content in {"empty.csv": b"", "bad.xlsx": b"a,b", "x.npz": b"PK"}.items():
        (site.folder / name).write_bytes(content)
    causes = {"no.csv": "No such file", "empty.csv": "empty", "bad.xlsx": "workbook"}
    for name, cause in (causes | {"x.npz": "--model"}).items():
        assert cause in site.join(f"join site.invitation --data {name}").refusal
    assert "'a': open until" in coordinator("invite --list").out


def test_another_file_needs_no_new_invitation_and_the_sites_own_settings_stay(site):
    site.join()
    config = site.folder / "fedwarden.toml"
    edited = config.read_text().replace("[worker]\n", "[worker]\nmin_rows = 30  # By our board.\n")
    config.write_bytes(edited.replace("\n", "\r\n").encode("utf-8-sig"))
    (site.folder / "rows.csv").rename(site.folder / "new rows.csv")
    assert site.join("join site.invitation --data 'new rows.csv' --enrol-only").code == 0
    assert (site.settings().data.name, site.settings().min_rows) == ("new rows.csv", 30)
    assert "# By our board." in config.read_text()


def test_an_invitation_permits_no_call_but_enrolment(coordinator, site):
    services = [*aggregator_pb2.DESCRIPTOR.services_by_name.values()]
    services += enrolment_pb2.DESCRIPTOR.services_by_name.values()
    with open_channel(coordinator.address, Invitation.read(site.invitation).credentials()) as link:
        for rpc in (rpc for each in services for rpc in each.methods if rpc.name != "Enrol"):
            with pytest.raises(grpc.RpcError) as refusal:
                link.unary_unary(f"/{rpc.containing_service.full_name}/{rpc.name}")(b"", 120)
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED, rpc.name
        with pytest.raises(grpc.RpcError, match="not PKCS"):
            EnrolmentServiceStub(link).Enrol(enrolment_pb2.EnrolRequest(certificate_request=b"x"))
    assert site.join().code == 0


def test_the_sites_authority_cannot_make_an_operator(coordinator, tmp_path):
    authority, now = CertificateAuthority.load(coordinator.sites), datetime.now(UTC)
    tls = authority.issue(tmp_path / "admin", "me", Role.ADMIN, None, now=now, days=1)
    tls = replace(tls, ca=coordinator.folder / "certs/ca.crt")
    client = StatusClient(coordinator.address, tls, 120)
    with closing(client), pytest.raises(DeniedError, match="cannot grant the role admin"):
        client.read()


def test_invite_refuses_a_host_that_the_certificate_lacks_and_keeps_names_out_of_paths(coordinator):
    assert "not for the host a.invalid" in coordinator("invite a --address a.invalid:1").refusal
    assert coordinator("invite", "../a", "Hôpital Nord").code == 0
    files = sorted(coordinator.folder.glob("*.invitation"))
    assert [each.name for each in files] == ["..%2Fa.invitation", "Hôpital Nord.invitation"]
    assert {each.stat().st_mode & 0o777 for each in files} == {0o600}


def killing(folder, step, events, part=""):
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(KILL.format(step=step, events=events, part=part))
    return {"PYTHONPATH": str(folder)}


def test_a_site_killed_before_any_of_its_writes_joins_when_run_again(coordinator, tmp_path):
    for step in count():
        site = Hospital(tmp_path / f"site-{step}", coordinator.invite(f"site-{step}"))
        env = os.environ | killing(tmp_path / f"hook-{step}", step, ["os.rename"])
        command = [sys.executable, "-m", "fedwarden_cli", *site.JOIN.split()]
        if (code := subprocess.run(command, cwd=site.folder, env=env).returncode) == 0:
            break
        assert code == -signal.SIGKILL
        assert site.join().code == 0
        site.call()
    assert step == 6


@pytest.mark.parametrize("step", range(4))
def test_a_site_outwaits_an_aggregator_killed_around_either_of_its_writes(tmp_path, step):
    coordinator = Coordinator(tmp_path / "coordinator")
    site = Hospital(tmp_path / "site", coordinator.invite("a"))
    env = killing(tmp_path / "hook", step, ["os.rename", "os.remove"], "certs/sites")
    invitation, sent = Invitation.read(site.invitation), SentLog(tmp_path / "sent")
    joining = in_background(lambda: enrol(invitation, site.folder / "certs", sent, 120))
    flags = "--config", coordinator.config
    with ServiceProcess("aggregator", *flags, log=tmp_path / "log", env=env) as aggregator:
        assert aggregator.process.wait(120) == -signal.SIGKILL
    with coordinator.serving():
        assert joining.result(120)
        assert site.join().code == 0
        site.call()
