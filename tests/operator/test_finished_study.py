"""The tutorial's study, read after its services have stopped."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from benchmarks.ports import free_address
from scripts import make_patients

from support.commands import fedwarden
from support.pages import click_cell, map_extent, open_file, painted, traces


def train():
    shutil.copy(make_patients.PATH, "patients.csv")
    assert fedwarden("init . --data patients.csv --label readmitted --by hospital").code == 0
    settings = Path("fedwarden.toml")
    text = settings.read_text().replace("127.0.0.1:50050", free_address())
    text = text.replace("127.0.0.1:50051", detector := free_address())
    settings.write_text(
        text.replace("[aggregator]\n", f'[aggregator]\ndetector = "{detector}"\n')
        + f'\n[detector]\nlisten = "{detector}"\n'
    )
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "fedwarden_cli", *arguments]
            variables = os.environ | {"OMP_NUM_THREADS": "1"}
            process = stack.enter_context(subprocess.Popen(command, env=variables))
            stack.callback(process.terminate)
            return process

        start("serve", "all")
        workers = [
            start("worker", "--client-id", site, "--data", f"data/site-{site}.csv")
            for site in make_patients.HOSPITALS
        ]
        assert [worker.wait(600) for worker in workers] == [0] * 4


@pytest.mark.slow
def test_the_whole_report_is_read_from_disk(page):
    train()
    for options in ((), ("--store", "state/reputation.sqlite")):
        told = fedwarden("report", *options)
        assert (told.code, "4 clients over 20 rounds" in told.out) == (0, True), told
        open_file(page)
        assert ("was read from" in page.inner_text("#source")) == (not options)
        assert map_extent(page) == (4, 1, 20)
        assert traces(page, "#accuracy")["Accuracy"][0] == list(range(1, 21))
        for words in ("Finished, after 20 rounds", "Best model", "positive class: yes"):
            assert words in page.inner_text("#summary")
        assert "lakeview" in page.inner_text("#site-tables")
        assert page.locator("#classes .xtick").all_text_contents() == ["0 no", "1 yes"]

    for site in make_patients.HOSPITALS:
        for number, outcome in enumerate(painted(page, site), 1):
            if outcome == "reduced" and "was scaled" in (told := click_cell(page, site, number)):
                assert "its limit is" in told
                assert "This update's limit was" in page.inner_text("#deciding")
    for command in ("clients", "history", "explain central"):
        assert "was read from" in " ".join(fedwarden(command).out.split())
    assert "names the store itself" in fedwarden("report --out state/reputation.sqlite").refusal
    assert "Cannot reach" in fedwarden("status").refusal
