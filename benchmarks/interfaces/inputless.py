"""The work that takes no input of the user's, and so has only one size."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import START_UP, Shell
from fedwarden_serving.processes import ServiceProcess


def cases(_: str, shell: Shell) -> Iterator[Case]:
    floor = Peer("writing a file", lambda: Path("floor").write_bytes(bytes(1000)))
    for name, rest, file in (
        ("certs ca", "", "certs/ca.key"),
        ("certs issue", "worker a", "certs/worker-a/tls.crt"),
        ("certs revoke", "worker a", "certs/ca.crl"),
        ("certs sealing-key", "sealing.key", "sealing.key"),
        ("demo files", "demo", "demo/screen.safetensors"),
    ):
        yield shell.case(name, rest, lambda _, file=file: Path(file).exists(), floor)
    yield shell.case("bench", "--list", lambda out: "min-max" in out, floor)
    if shell.new_process:
        yield Case("`ServiceProcess`, start and stop", _start_and_stop, lambda c: c == 0, START_UP)


def _start_and_stop() -> int:
    with ServiceProcess("reputation", "--listen", "127.0.0.1:0", log=Path("log")) as service:
        service.wait_ready()
    return service.process.returncode
