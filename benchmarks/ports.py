"""Free ports for the servers that the benchmarks start. The tests use it too."""

import itertools
import random
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

# Below the ports that a system hands out itself, which it could do while a service is down.
_PORTS = range(15000, 30000)


def free_address() -> str:
    """A loopback address that is free now, for a service that others must know in advance."""
    for port in itertools.islice(_shuffled_ports(), len(_PORTS)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on 127.0.0.1.")


@cache
def _shuffled_ports() -> Iterator[int]:
    """One order for the whole process, so that no port is given twice before it is bound."""
    return itertools.cycle(random.SystemRandom().sample(_PORTS, len(_PORTS)))
