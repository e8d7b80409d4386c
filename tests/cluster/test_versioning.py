"""`fedwarden check` on a real bucket whose versioning is switched on and off."""

import hashlib
import hmac
import time
from contextlib import closing
from http.client import HTTPConnection

from support.commands import fedwarden
from support.deployment import write_config


def put(storage, query="", body=b""):
    """A request to the bucket itself, which our client has no call for, under signature V4."""
    host, path = storage["endpoint"].removeprefix("http://"), f"/{storage['bucket']}"
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
    listed = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = hashlib.sha256("\n".join(["PUT", path, query, listed, names, digest]).encode())
    key = f"AWS4{storage['secret_access_key']}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request.hexdigest()}"):
        key = hmac.digest(key, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={storage['access_key_id']}/{scope}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
    with closing(HTTPConnection(host, timeout=60)) as connection:
        connection.request("PUT", f"{path}?{query}", body, headers)
        assert (response := connection.getresponse()).status == 200, response.read()


def test_check_says_so_exactly_while_a_bucket_keeps_deleted_updates(seaweed, tmp_path):
    put(storage := seaweed.table(bucket="versioned"))
    config = write_config(tmp_path / "settings.toml", {"aggregator.storage": storage})

    def warned():
        findings = fedwarden("check --json -c", config).json["findings"]
        assert not [each for each in findings if "s3://" in each["message"]]
        return any("'versioned' has versioning" in each["message"] for each in findings)

    assert not warned()
    for status in ("Enabled", "Suspended"):
        body = f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"
        put(storage, "versioning=", body.encode())
        assert warned() == (status == "Enabled")
