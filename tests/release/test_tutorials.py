"""The tutorials' own commands and files, run from an installed wheel outside the checkout.

Both today's tutorials and those of commit 1373b56 must run as written.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
from benchmarks.ports import free_address
from safetensors.numpy import load_file
from scripts import make_patients

from fedwarden.data import load_dataset
from fedwarden.wire.request_ids import REQUEST_ID
from support.image_folders import write_image_folder
from support.installed import CHECKOUT, install

BLOCK = re.compile(r"(?ms)^(?:```sh|<!-- save as (\S+) -->\n```python)\n(.*?)^```$")
RELEASED = CHECKOUT / "tests/release/record/docs-1373b56"


def script_of(page):
    """Its shell blocks as they stand. A block with a name is a file that the reader saves."""
    steps = [
        f"cat > {name} <<'END_OF_FILE'\n{text}END_OF_FILE\n" if name else text
        for name, text in BLOCK.findall(page)
    ]
    return "".join(steps)


def scripts(released, current):
    """The script of a tutorial then and now. If they are the same, one run serves both."""
    then = script_of((RELEASED / released).read_text())
    now = script_of((CHECKOUT / "docs/tutorials" / current).read_text())
    versions = {"both": now} if now == then else {"released": then, "current": now}
    return pytest.mark.parametrize("script", versions.values(), ids=list(versions))


def run_shell(script, folder, env):
    """The script's output. Whatever it leaves running is ended."""
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euc", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        for log in [folder / "output", *folder.glob("**/*.log")]:
            print(f"{log}:\n{log.read_text()[-5000:]}")
    assert shell.returncode == 0
    return (folder / "output").read_text()


def own_ports():
    """Only the ports differ from the reader's, since other tests run beside these."""
    aggregator, detector = free_address(), free_address()
    return {
        "FEDWARDEN_AGGREGATOR__LISTEN": aggregator,
        "FEDWARDEN_WORKER__AGGREGATOR": aggregator,
        "FEDWARDEN_OPERATOR__AGGREGATOR": aggregator,
        "FEDWARDEN_DETECTOR__LISTEN": detector,
        "FEDWARDEN_OPERATOR__ADDRESS": detector,
        "FEDWARDEN_REPUTATION__LISTEN": "127.0.0.1:0",
        "FEDWARDEN_OPERATOR__TIMEOUT_SECONDS": "120",
    }


def test_the_studys_table_is_the_one_that_its_script_draws(tmp_path):
    make_patients.main(tmp_path / "patients.csv")
    assert (tmp_path / "patients.csv").read_text() == make_patients.PATH.read_text()


@pytest.mark.slow
@scripts("study.md", "table.md")
def test_six_commands_take_a_table_to_the_best_model_and_its_auc_at_each_site(script, tmp_path):
    installed = install(tmp_path / "installed")
    (project := tmp_path / "study").mkdir()
    shutil.copy(make_patients.PATH, project)
    assert len(re.findall(r"\bfedwarden \w", script)) == 6

    printed = run_shell(f"{script}kill %1\npython predict.py", project, installed.env | own_ports())

    assert "Found no problem." in printed
    assert "warning" not in printed
    assert re.search(r"Clients +4 active", printed)
    assert float(re.search(r"Mean risk: (\S+)", printed)[1]) == pytest.approx(0.27, abs=0.06)
    # The figures printed last are those of the exported model on each site's held-out rows.
    weights = load_file(project / "best.safetensors")
    for site in make_patients.HOSPITALS:
        path, schema = project / f"data/site-{site}.csv", project / "best.schema.json"
        data = load_dataset(path, schema=schema, split="test")
        hidden = (data.x @ weights["0.weight"].T + weights["0.bias"]).clip(0)
        risk = hidden @ (weights["2.weight"][1] - weights["2.weight"][0])
        auc = (risk[data.y == 1, None] > risk[data.y == 0]).mean()
        count, shown = re.findall(rf"(?m)^  {site} +(\d+) +\S+ +(\S+) ", printed)[-1]
        assert (int(count), float(shown)) == (len(data), pytest.approx(auc, abs=0.001))
        assert auc > 0.75


@pytest.mark.slow
@scripts("tutorial.md", "own-model.md")
def test_the_tutorial_trains_a_model_and_explains_the_faulty_site(script, tmp_path):
    installed = install(tmp_path / "installed")
    write_image_folder(tmp_path / "images", per_class=400)
    ports = own_ports()
    script = script.replace("127.0.0.1:50050", ports["FEDWARDEN_AGGREGATOR__LISTEN"])
    script += """wait $services
        fedwarden clients --json --store state/reputation.sqlite > clients.json
        fedwarden explain site-6 --store state/reputation.sqlite > afterwards.txt"""
    # The key chooses the policy's samples, and with them the round of the exclusion.
    key = {"FEDWARDEN_DETECTOR__FEDERATIONS__DEFAULT__POLICY_OPTIONS": '{"key": "a"}'}

    printed = run_shell(script, tmp_path, installed.env | ports | key)

    project = tmp_path / "trial"
    assert "Found no problem." in printed
    assert "Finished, after 10 rounds" in printed
    assert float(re.search(r"Accuracy +([\d.]+)%", printed)[1]) > 85
    assert re.search(r"^site-6 +(excluded|probation) ", printed, re.MULTILINE)
    assert re.search(r"After round \d+ it was excluded\.", printed)
    assert re.search(r"^ +Validation gain -[\d.]+ \(decisive\)", printed, re.MULTILINE)
    assert "<All keys matched successfully>" in printed
    assert "Traceback" not in printed
    clients = json.loads((project / "clients.json").read_text())["clients"]
    assert [each["standing"] for each in clients] == ["active"] * 6
    assert all(each["accepted"] >= 8 for each in clients if each["client_id"] != "site-6")
    assert re.search(r"pardoned by .+ off by one", (project / "afterwards.txt").read_text())
    report = (project / "report.html").read_text()
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', report)[1])
    scored = [request_id for request_id, accuracy in data["view"]["training"] if accuracy]
    assert [int(REQUEST_ID.fullmatch(each)["round"]) for each in scored] == [*range(1, 11)]
