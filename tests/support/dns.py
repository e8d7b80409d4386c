"""A name server on loopback that answers as Kubernetes does for a headless Service."""

import socket
import socketserver
import struct
import threading


class NameServer(socketserver.UDPServer):
    """Every name has the IPv4 `addresses`. With none, no name exists."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.addresses = []
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client):
        query, sender = request
        question = query[12 : query.index(b"\0", 12) + 5]
        addresses = list(self.addresses)
        records = [
            struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
            for address in addresses
            if question.endswith(b"\0\1\0\1")
        ]
        header = struct.pack(">HHHHH", 0x8180 if addresses else 0x8183, 1, len(records), 0, 0)
        sender.sendto(query[:2] + header + question + b"".join(records), client)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
