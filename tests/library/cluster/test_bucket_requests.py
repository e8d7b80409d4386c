"""What a bucket asks of its server, which here only serves ranges of one object."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from fedwarden.cluster.bucket import Bucket

MIB = 2**20


def test_no_request_of_a_long_read_carries_more_than_its_time_limit_is_meant_for():
    content, sizes = np.random.default_rng(0).bytes(30 * MIB), []

    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            sizes.append(last + 1 - first)
            self.send_response(206)
            self.send_header("Content-Length", str(last + 1 - first))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[first : last + 1])

    ranges = [(0, 20 * MIB), (5, 5), (21 * MIB, 30 * MIB)]
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        try:
            parts = Bucket("bucket", "prefix", endpoint, "region", "id", "key").ranges("a", ranges)
        finally:
            server.shutdown()
    assert sorted(sizes) == [MIB, 4 * MIB, 8 * MIB, 8 * MIB, 8 * MIB]
    assert b"".join(parts) == b"".join(content[start:stop] for start, stop in ranges)
