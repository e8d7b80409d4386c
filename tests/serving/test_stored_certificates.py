"""An authority's folder, as the commit that names the sample wrote it. Its keys guard nothing."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509

from fedwarden.errors import DeniedError
from fedwarden_serving import Caller, Role, ServerSettings
from fedwarden_serving.identity import identify
from fedwarden_serving.revocation import Revocations
from support.commands import fedwarden


def revoked(folder):
    """The workers whom the sample's service would refuse."""
    service = folder / "service-detector"
    tls = {"ca": service / "ca.crt", "cert": service / "tls.crt", "key": service / "tls.key"}
    revocations, names = Revocations("detector", ServerSettings(listen="127.0.0.1:0", tls=tls)), ""
    for name in "abc":
        try:
            revocations.check((folder / f"worker-{name}/tls.crt").read_bytes())
        except DeniedError:
            names += name
    return names


@pytest.mark.parametrize(("commit", "already"), [("239a561", ""), ("1373b56", "b")])
def test_it_still_issues_and_revokes_and_its_revocations_hold(tmp_path, commit, already):
    sample = Path(__file__).parents[1] / "fixtures" / f"certs-{commit}"
    folder = shutil.copytree(sample, tmp_path / "certs")
    caller = identify((folder / "worker-a/tls.crt").read_bytes(), datetime.now(UTC))
    assert caller == Caller("a", Role.WORKER, frozenset({"default"}))

    assert fedwarden("certs issue worker c --dir", folder).code == 0
    root = x509.load_pem_x509_certificate((sample / "ca.crt").read_bytes())
    issued = x509.load_pem_x509_certificate((folder / "worker-c/tls.crt").read_bytes())
    issued.verify_directly_issued_by(root)
    assert revoked(folder) == already

    assert fedwarden("certs revoke worker a --dir", folder).code == 0
    assert revoked(folder) == f"a{already}"
