"""Hosts on one machine: each has a network of its own, and sees no other host's folder.

The namespaces have no names, so they and their links end with the processes that hold them, even
if the test is killed. Without root, they belong to a user namespace.
"""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

SERVER_ADDRESS = "192.0.2.1"
_ROOT = os.geteuid() == 0
_HOLD = 'for hidden; do mount -t tmpfs none "$hidden"; done; ip link set lo up; echo up; exec cat'


@dataclass
class Host:
    folder: Path
    holder: subprocess.Popen
    shells: list[subprocess.Popen] = field(default_factory=list)

    def start(self, script, **options):
        """A shell in the host's folder. It and its children end with the host."""
        command = [*_enter(self, "--net", "--mount"), "env", "-C", self.folder, "bash", "-euc"]
        shell = subprocess.Popen([*command, script], start_new_session=True, text=True, **options)
        self.shells.append(shell)
        return shell

    def run(self, script):
        shell = self.start(script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        printed, _ = shell.communicate()
        assert shell.returncode == 0, printed
        return printed

    def close(self):
        for shell in self.shells:
            with shell, suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        self.holder.communicate()


@contextmanager
def star_network(server, sites):
    """The hosts of these folders. A site's only link leads to the server, at `SERVER_ADDRESS`."""
    folders, hosts = [server, *sites], []
    try:
        for folder in folders:
            hidden = [each for each in folders if each != folder]
            hosts.append(_host(folder, hidden, beside=hosts[0] if hosts else None))
        for number, site in enumerate(hosts[1:], 2):
            own, link = f"192.0.2.{number}", f"site{number}"
            hosts[0].run(f"""ip link add {link} type veth peer name eth0 netns {site.holder.pid}
                ip address add {SERVER_ADDRESS} peer {own} dev {link}
                ip link set {link} up""")
            site.run(f"ip address add {own} peer {SERVER_ADDRESS} dev eth0; ip link set eth0 up")
        yield hosts[0], hosts[1:]
    finally:
        for host in reversed(hosts):
            host.close()


def _host(folder, hidden, beside):
    """All hosts share the first one's user namespace, so that links can join them."""
    command = ["unshare", "--net", "--mount"]
    if not _ROOT:
        command = [*_enter(beside), *command] if beside else [*command, "--map-root-user"]
    holder = subprocess.Popen(
        [*command, "sh", "-euc", _HOLD, "sh", *hidden],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    said = holder.stdout.readline()
    assert said == "up\n", f"This test needs root, or else user namespaces: {said}"
    return Host(folder, holder)


def _enter(host, *kinds):
    user = [] if _ROOT else ["--user", "--preserve-credentials"]
    return ["nsenter", "--target", str(host.holder.pid), *user, *kinds]
