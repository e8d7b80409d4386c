"""The fastest that grpcio receives: a server that counts a stream's bytes and decodes nothing.

It prints its port, and ends when its input closes.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

METHOD = "/Sink/Drain"


def main() -> None:
    drain = grpc.stream_unary_rpc_method_handler(lambda chunks, _: b"%d" % sum(map(len, chunks)))
    handler = grpc.method_handlers_generic_handler("Sink", {"Drain": drain})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(None)


if __name__ == "__main__":
    main()
