"""What a bucket's client does when its server is busy, and when `AWS_*` variables are set."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fedwarden.cluster.bucket import Bucket, StorageError


@contextmanager
def server(status=lambda: 200):
    """Its URL, and the headers of each request. Every object is one byte."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            requests.append(self.headers)
            code = status()
            self.send_response(206 if code == 200 and self.command == "GET" else code)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", "1")
            self.send_header("Content-Range", "bytes 0-0/1")
            self.end_headers()
            self.wfile.write(b"x" * (self.command != "HEAD"))

        do_GET = do_HEAD = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}", requests
        finally:
            running.shutdown()


@pytest.mark.parametrize("code", [503, 500, 429])
@pytest.mark.parametrize("verb", ["read", "write"])
def test_a_request_outlasts_a_second_of_refusals(code, verb):
    began = []

    def busy():
        began.append(time.monotonic())
        return code if began[-1] - began[0] < 1 else 200

    with server(busy) as (url, requests):
        bucket = Bucket("bucket", "prefix", url, "region", "id", "key")
        assert bucket.read("a") == b"x" if verb == "read" else bucket.write("a", b"x") is None
    assert 2 <= len(requests) <= 7  # It pauses between them.


def test_a_bucket_that_stays_busy_is_reported():
    with server(lambda: 503) as (url, _), pytest.raises(StorageError, match="503"):
        Bucket("bucket", "prefix", url, "region", "id", "key", request_seconds=1).write("a", b"x")


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
def test_the_settings_endpoint_key_and_region_win_over_the_variables(variable, monkeypatch):
    with server() as (url, requests), server() as (other, strays):
        monkeypatch.setenv(variable, other)
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "TOKEN", "REGION"):
            monkeypatch.setenv(f"AWS_{name}", "stranger")
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        Bucket("bucket", "prefix", url, "region", "id", "key").write("a", b"x")
    assert strays == []
    assert "Credential=id/" in requests[0]["authorization"]
    assert "stranger" not in str(requests[0])


def test_without_a_key_in_the_settings_the_variables_key_comes_with_its_token(monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "own")
    with server() as (url, requests):
        Bucket("bucket", "prefix", url, "region").write("a", b"x")
    assert requests[0]["x-amz-security-token"] == "own"
