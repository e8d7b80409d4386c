"""A study whose services run in containers, and whose sites join from this machine."""

import csv
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from support.deployed import ROOT, run

FEDWARDEN = (sys.executable, "-m", "fedwarden_cli")
SITES = ("central", "harbour", "hillside")
ROUNDS = 3


def _patients():
    with (ROOT / "docs/patients.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def create(folder, address):
    """The coordinator's project, from the columns alone."""
    folder.mkdir()
    columns = [name for name in _patients()[0] if name != "hospital"]
    (folder / "columns.csv").write_text(",".join(columns) + "\n")
    flags = "--columns=columns.csv", "--label=readmitted", f"--address={address}"
    run(*FEDWARDEN, "init", ".", *flags, cwd=folder)
    config = folder / "fedwarden.toml"
    config.write_text(config.read_text().replace("rounds = 20", f"rounds = {ROUNDS}"))


def join(folder, site, invitation, *flags):
    """Run a site's one command in a folder of its own."""
    folder.mkdir(exist_ok=True)
    (folder / "site.invitation").write_text(invitation)
    rows = [row for row in _patients() if row["hospital"] == site]
    with (folder / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    command = [*FEDWARDEN, "join", "site.invitation", "--data=rows.csv", *flags]
    env = os.environ | {"FEDWARDEN_WORKER__TIMEOUT_SECONDS": "300"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def assert_all_finish(folder, invitations, *flags):
    with ThreadPoolExecutor(len(SITES)) as pool:
        for done in pool.map(lambda n: join(folder / n, n, invitations[n], *flags), SITES):
            assert done.returncode == 0, done.stdout + done.stderr


def assert_spent(folder, invitations):
    again = join(folder / "again", SITES[0], invitations[SITES[0]])
    assert (again.returncode, "was already used" in again.stderr) == (1, True), again.stderr
