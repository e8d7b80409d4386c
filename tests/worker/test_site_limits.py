"""What a site lets leave, whatever the aggregator asks for, and its record of that."""

import json
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from fedwarden.errors import FormatError, InputError
from fedwarden.tensors import as_arrays
from fedwarden_cli.sent import app
from fedwarden_operator.metrics import site_tables
from fedwarden_worker import Task
from fedwarden_worker.sent_log import SentLog
from fedwarden_worker.site_folder import site_folder
from fedwarden_worker.trainer import TorchTrainer
from support.fashion import fashion, pooled_screen
from support.federation import InProcess, honest


def sent(federation, name):
    return SentLog(federation.folder / "sites" / name / "sent.jsonl").read()[0]


def three_rows(task):
    return honest(task)[0], 3


@pytest.mark.parametrize("known", [None, 3])
def test_a_small_site_is_told_why_and_nobody_waits_for_it(tmp_path, known):
    waits = {"deadline_seconds": 3600, "absent_seconds": 3600}
    with InProcess(tmp_path, rounds=2, quorum=2, min_clients=3, **waits) as federation:
        runs = [federation.run_worker(name)[1] for name in "ab"]
        _, small = federation.run_worker("small", three_rows, num_examples=known)
        with pytest.raises(
            InputError, match="too few rows to train on: 3, where its min_rows is 10"
        ):
            small.result(120)
        for run in runs:
            run.result(120)
        assert [each.updates for each in federation.status().history] == [2, 2]
        assert [each.kind for each in sent(federation, "small")] == ["join", "leave"]


def test_a_few_images_send_no_embedding_and_hold_up_no_start(tmp_path):
    pooled_screen().save(screen := tmp_path / "screen.safetensors")
    images = fashion("test").x[:300]
    with InProcess(tmp_path, detector={"screen": screen}, quorum=1, min_clients=2) as federation:
        with pytest.raises(InputError, match="too few rows"):
            federation.run_worker("small", images=images[:4])[1].result(120)
        assert federation.run_worker("a", images=images)[1].result(120)
        assert [each.kind for each in sent(federation, "small")] == ["leave"]


def test_a_site_may_lower_its_own_limit(tmp_path):
    with InProcess(tmp_path, quorum=1) as federation:
        federation.run_worker("small", three_rows, min_rows=3)[1].result(120)
        assert federation.status().history[0].accepted == 1


def test_withheld_figures_reach_no_file_and_are_shown_as_withheld(tmp_path):
    scores = {
        "one": (1, {"accuracy": 0.123456}),
        "rare": (40, {"accuracy": 0.8, "auc": None}),
        "large": (90, {"accuracy": 0.9, "auc": 0.7}),
    }
    with InProcess(tmp_path, quorum=2, min_clients=3) as federation:
        runs = [
            federation.run_worker(name, evaluate=lambda _, score=score: score)[1]
            for name, score in scores.items()
        ]
        for run in runs:
            run.result(120)
        federation.stop_aggregator()
        federation.start_aggregator()
        (table,) = site_tables(federation.status())
    assert table.rows == [
        ["large", "90", "0.900", "0.700", ""],
        ["one", "withheld", "withheld", "withheld", "too few rows"],
        ["rare", "40", "0.800", "withheld", ""],
        ["Median", "", "0.850", "-", ""],
    ]
    assert not any(b"0.123456" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_rounds_set_only_what_the_site_allows(tmp_path):
    seen = []

    def train(task):
        seen.append(task.config)
        return honest(task)

    with InProcess(tmp_path, quorum=1, task_config={"epochs": 99, "momentum": 0.5}) as federation:
        federation.run_worker("a", train, rounds_may_set=["momentum"])[1].result(120)
    assert seen == [{"momentum": 0.5}]


def update_under(config, **own):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((42, 5), np.float32), np.arange(42) % 2
    trainer = TorchTrainer(nn.Linear(5, 2), x, y, partial(torch.optim.SGD, lr=0.1), **own)
    start = {"weight": np.zeros((2, 5), np.float32), "bias": np.zeros(2, np.float32)}
    return as_arrays(trainer(Task(1, start, 0, config))[0])["weight"], x


def is_made_of_two_rows(weight, x):
    residuals = (np.linalg.lstsq(np.array(pair).T, weight[0])[1] for pair in combinations(x, 2))
    return min(residuals) < 1e-9


@pytest.mark.parametrize("forgetting", ["weight_decay", "proximal_mu"])
def test_no_round_makes_an_update_the_gradient_of_its_last_rows(forgetting, caplog):
    config = {"batch_size": 1, "learning_rate": 1.0, forgetting: 1.0}
    assert is_made_of_two_rows(*update_under(config, min_rows=1))
    limited, x = update_under(config)
    assert not is_made_of_two_rows(limited, x)
    assert np.array_equal(limited, update_under({"batch_size": 10})[0])
    assert "could rest on fewer rows than min_rows" in caplog.text


def test_usual_settings_and_a_sites_own_small_batches_stand(caplog):
    usual = {"batch_size": 16, "learning_rate": 0.05, "weight_decay": 0.01, "proximal_mu": 1.0}
    for config, own in ((usual, {}), ({"batch_size": 4}, {"batch_size": 2})):
        limited, free = (update_under(config, min_rows=rows, **own)[0] for rows in (10, 1))
        assert np.array_equal(limited, free)
    assert not caplog.text


def test_sent_lists_every_message_with_its_figures(tmp_path):
    with InProcess(tmp_path, rounds=2, quorum=1) as federation:
        federation.run_worker("a", evaluate=lambda _: (20, {"auc": 0.75}))[1].result(120)
    command = ["--state-dir", str(tmp_path / "sites")]
    (site,) = json.loads(CliRunner().invoke(app, [*command, "--json"]).output)["sites"]
    assert [each["kind"] for each in site["sent"]] == ["join", *["update", "evaluation"] * 2]
    assert site["sent"][1]["facts"]["bytes"] == 4 * (8 + 8 * 32)
    assert site["sent"][2]["facts"]["metrics"] == {"auc": 0.75}
    assert "Round 2: 20 held-out rows; auc 0.75." in CliRunner().invoke(app, command).output
    missing = CliRunner().invoke(app, [*command, "--client-id", "b"])
    assert "no record of 'b'" in str(missing.exception)


def test_what_cannot_be_recorded_is_not_sent(tmp_path):
    def train(task):
        (log := tmp_path / "sites/a/sent.jsonl").unlink()
        log.mkdir()
        return honest(task)

    with InProcess(tmp_path, quorum=1) as federation:
        with pytest.raises(InputError, match="sends nothing that it cannot record"):
            federation.run_worker("a", train)[1].result(120)
        assert not federation.spooled()
        assert federation.status().finished_rounds == 0


def test_a_line_that_was_cut_off_spoils_no_other_and_a_newer_one_is_refused(tmp_path):
    log = SentLog(tmp_path / "sent.jsonl")
    log.record("first")
    log.path.write_bytes(log.path.read_bytes()[:-9])
    log.record("second", kind="a\nb")
    entries, unreadable = log.read()
    assert [(each.kind, each.facts) for each in entries] == [("second", {"kind": "a\nb"})]
    assert unreadable == [2]
    log.path.write_text('{"version": 2}')
    with pytest.raises(FormatError, match="version 2"):
        log.read()


def test_any_id_names_one_folder_of_its_own(tmp_path):
    names = ["..", "a/b", "a%2Fb", "*", "é" * 120, "é" * 121]
    folders = {site_folder(tmp_path, name) for name in names}
    for folder in folders:
        folder.mkdir()
    assert len(folders) == len(names) == len(list(tmp_path.iterdir()))
