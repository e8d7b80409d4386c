"""The first tutorial as it is written, from an installed wheel, with each party on its own host."""

import base64
import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from safetensors.numpy import load_file
from scripts import make_patients

from fedwarden.data import load_inputs
from support.commands import fedwarden
from support.installed import CHECKOUT, install
from support.namespaces import SERVER_ADDRESS, star_network
from support.waiting import wait_until

PAGE = (CHECKOUT / "docs/tutorials/study.md").read_text()
FOLDERS = CHECKOUT / "docs/study"
SITES = list(make_patients.HOSPITALS)
RARE_CELLS = ["air-ambulance", "131.7319"]
RARE_PATIENT = "71,male,{},1,4,140,{},6.4,yes\n".format(*RARE_CELLS)


def blocks(place):
    return re.findall(rf"(?ms)^<!-- run {place} -->\n```sh\n(.*?)^```$", PAGE)


START, RESULTS = blocks("at the coordinator")
JOIN, SENT = blocks("at each site")
(ALL_JOIN,) = blocks("on one machine")


def row_traces(table, schema):
    """Each row as text, and as the model's inputs in either precision."""
    lines = table.read_bytes().splitlines()[1:]
    inputs = load_inputs(table, schema)
    return {*lines, *(row.astype(kind).tobytes() for row in inputs for kind in ("<f4", "<f8"))}


def key_traces(site):
    """The private key's secret number, as bytes, as text, and as it stands in any base64."""
    key = load_pem_private_key((site / "certs/tls.key").read_bytes(), None)
    number = key.private_numbers().private_value
    secret = number.to_bytes(32)
    in_base64 = (base64.b64encode(secret[shift : shift + 30]) for shift in range(3))
    return {secret, secret.hex().encode(), str(number).encode(), *in_base64}


def holders(traces, folder):
    """The names of the folder's files that hold any trace, even one that is wrapped over lines."""
    found = set()
    for path in filter(lambda each: each.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        content += content.replace(b"\\n", b"").replace(b"\n", b"")
        if any(trace in content for trace in traces):
            found.add(str(path.relative_to(folder)))
    return found


@pytest.fixture
def study(tmp_path):
    """The reader's copy of the folders. It shows their logs after the test."""
    yield shutil.copytree(FOLDERS, tmp_path / "study")
    for log in tmp_path.glob("study/*/*.log"):
        print(f"{log}:\n{log.read_text()[-4000:]}")


def test_the_coordinator_has_three_commands_and_a_site_has_one():
    assert re.findall(r"fedwarden (\w+)", START) == ["init", "invite", "serve"]
    assert [len(START.splitlines()), len(JOIN.splitlines())] == [3, 1]
    assert PAGE.count("```sh") == 5, "A block that no test runs"


def test_the_hospitals_files_are_the_synthetic_patients_and_the_coordinator_has_none():
    header, *rows = (line.split(",", 1) for line in make_patients.PATH.read_text().splitlines(True))
    expected = {
        f"{site}/rows.csv": header[1] + "".join(row for where, row in rows if where == site)
        for site in SITES
    }
    found = {str(path.relative_to(FOLDERS)): path.read_text() for path in FOLDERS.glob("*/*")}
    assert found == expected | {"coordinator/columns.csv": header[1]}


def test_the_search_finds_the_rows_that_a_rehearsal_copies_to_its_server(tmp_path):
    options = "--label readmitted --by hospital --data"
    assert fedwarden(f"init {tmp_path} {options}", make_patients.PATH).code == 0
    traces = row_traces(FOLDERS / "central/rows.csv", tmp_path / "data/schema.json")
    assert holders(traces, tmp_path) == {"data/clean.csv", "data/test.csv", "data/site-central.csv"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*air-ambulance")  # The search encodes the rare patient too.
def test_hospitals_on_their_own_hosts_train_a_model_and_keep_their_rows_and_keys(study, tmp_path):
    env = install(tmp_path / "installed").env
    office, folders = study / "coordinator", [study / site for site in SITES]
    with (study / "hillside/rows.csv").open("a") as rows:
        rows.write(RARE_PATIENT)

    with star_network(office, folders) as (server, sites), ExitStack() as stack:

        def start(host, script, **variables):
            """Its temporary files, its home and all that it prints are in its folder."""
            (home := host.folder / "home").mkdir()
            log = stack.enter_context((host.folder / "terminal.log").open("w"))
            own = env | variables | {"HOME": str(home), "TMPDIR": str(home)}
            return host.start(script, env=own, stdin=subprocess.PIPE, stdout=log, stderr=log)

        for host in (server, *sites):
            seen = host.run("ls ../*/*.csv").split()
            assert [each.split("/")[1] for each in seen] == [host.folder.name]
        script = f"{START}read\n{RESULTS}fedwarden clients --json > clients.json\nkill %1\nwait"
        coordinator = start(server, script, SERVER=SERVER_ADDRESS)
        wait_until(lambda: (office / "services.log").exists() or coordinator.poll() is not None)
        joining = []
        for site, host in zip(SITES, sites, strict=True):
            shutil.copy(office / f"{site}.invitation", host.folder)
            joining.append(start(host, JOIN.replace("central", site) + SENT))
        assert [each.wait(900) for each in joining] == [0] * 4
        coordinator.communicate("\n", timeout=300)
        assert coordinator.returncode == 0

    printed = (office / "terminal.log").read_text()
    assert "No site differs from the others." in printed
    assert "Finished, after 20 rounds" in printed
    clients = json.loads((office / "clients.json").read_text())["clients"]
    assert {each["client_id"]: each["accepted"] for each in clients} == dict.fromkeys(SITES, 20)
    card, schema = (office / "card.html").read_text(), office / "model.schema.json"
    model = load_file(office / "model.safetensors")
    for site, folder in zip(SITES, folders, strict=True):
        told = (folder / "terminal.log").read_text()
        assert re.search(r"Shared +Trained here alone +Adapted", told)
        auc = re.search(r"(?m)^  auc +(\S+)", told)[1]
        assert float(auc) > 0.7
        assert re.findall(rf"(?m)^  {site} +\d+ +\S+ +(\S+) ", printed)[-1] == auc
        assert auc in card
        sent = re.findall(r"(?m)^  \d{4}-\S+ +(\w+)", told)
        kinds = {"enrolment", "statistics", "join", "update", "evaluation", "final_evaluation"}
        assert (set(sent), sent.count("update")) == (kinds, 20)
        shared = load_file(folder / f"state/sites/{site}/shared.safetensors")
        assert all((shared[name] == values).all() for name, values in model.items())

        rows, key = row_traces(folder / "rows.csv", schema), key_traces(folder)
        assert (holders(rows, folder), holders(key, folder)) == ({"rows.csv"}, {"certs/tls.key"})
        for other in {office, *folders} - {folder}:
            assert holders(rows | key, other) == set(), other

    rare = [each.encode() for each in RARE_CELLS]
    assert {each.split("/")[0] for each in holders(rare, study)} == {"hillside"}


@pytest.mark.slow
def test_one_machine_can_play_every_party(study, tmp_path):
    env = install(tmp_path / "installed").env
    script, log = f"{START}{ALL_JOIN}{RESULTS}kill %1", study / "coordinator/terminal.log"
    with star_network(log.parent, []) as (machine, _), log.open("w") as output:
        assert machine.start(script, env=env, stdout=output, stderr=output).wait(900) == 0
    printed = log.read_text()
    assert printed.count("Wrote the trained model") == 4
    assert "Finished, after 20 rounds" in printed
    # The page's counts follow from the files alone, so it can quote them exactly.
    quoted = re.search(r"(?s)Among its lines are:\n\n```\n(.*?)```", PAGE)[1]
    assert set(quoted.splitlines()) <= set(printed.splitlines())
