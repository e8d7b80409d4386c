import stat
from datetime import UTC, datetime

import pytest

from fedwarden import TLS, RemoteGuard
from fedwarden_serving import Caller, Role
from fedwarden_serving.identity import identify
from support.certs import tls_table
from support.commands import fedwarden
from support.detector import detector
from support.records import AWKWARD_IDS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fedwarden("certs ca").code == 0
    return tmp_path / "certs"


def files(folder):
    return TLS(folder / "ca.crt", folder / "tls.crt", folder / "tls.key")


def test_three_commands_make_a_working_link_with_private_keys(folder):
    fedwarden("certs issue service detector --all-federations --host detector.example.org")
    fedwarden("certs issue stack flower --federation clinics")
    with (
        detector(tls=tls_table(files(folder / "service-detector"))) as server,
        RemoteGuard(server.address, "clinics", tls=files(folder / "stack-flower")) as guard,
    ):
        assert guard.eligible(["a"]) == ["a"]
    assert [stat.S_IMODE(key.stat().st_mode) for key in folder.rglob("*.key")] == [0o600] * 3


@pytest.mark.parametrize("name", [*AWKWARD_IDS, "*", "100%25"])
def test_any_id_stays_text_in_the_certificate_and_inside_the_folder(folder, name):
    assert fedwarden("certs issue worker", name, "--federation", name).code == 0
    (certificate,) = folder.glob("worker-*/tls.crt")
    caller = identify(certificate.read_bytes(), datetime.now(UTC))
    assert caller == Caller(name, Role.WORKER, frozenset([name]))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ca", "already holds an authority"),
        ("issue worker a --dir elsewhere", "holds no authority"),
        ("issue worker ''", "non-empty"),
        ("issue worker a --host h", "Only a service"),
        ("issue service a --host h:50051", "no port"),
        ("issue worker a --days 9999", "fewer days"),
        ("issue admin a --federation f --all-federations", "not both"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(folder, line, named):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert named in fedwarden(f"certs {line}").refusal
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
