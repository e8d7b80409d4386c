"""The Python examples in the docs of commit 1373b56 run as written.

Most are excerpts, so each test supplies the names that its page left to the reader.
"""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy_strategies
from flwr.serverapp.strategy import FedAvg

import fedwarden_flower
from fedwarden import LocalGuard, RemoteGuard, Update
from fedwarden.data import NumberColumn, TableSchema, write_schema
from fedwarden_lab.experiment import Overrides, load_experiment
from fedwarden_nvflare import GuardedAggregator
from support.fashion import fashion
from support.federation import InProcess
from support.image_folders import write_image_folder
from support.lab import SMALL, watch

RECORD = (Path(__file__).parent / "record/docs-1373b56/python-examples.md").read_text("utf-8")
EXAMPLES = {
    section.partition(".md")[0]: re.findall(r"(?s)```python\n(.*?)```", section)
    for section in RECORD.split("\n## ")[1:]
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(page, number=0, /, **names):
    exec(EXAMPLES[page][number], names)
    return names


def classifier():
    torch.manual_seed(0)
    x = torch.randn(200, 4)
    return torch.nn.Linear(4, 2), x, (x[:, 0] > 0).long()


def after_a_step(model, x, y):
    loss = torch.nn.functional.cross_entropy(model(x), y)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    steps = zip(model.state_dict().items(), gradients, strict=True)
    return {name: tensor - 0.1 * gradient for (name, tensor), gradient in steps}


def test_every_page_has_a_test():
    tested = set(
        re.findall(r'(?:run\(\s*|EXAMPLES\[)"([\w-]+)"', Path(__file__).read_text("utf-8"))
    )
    assert tested == set(EXAMPLES)


def test_the_readme_reviews_a_round():
    model, x, y = classifier()
    sites = {f"site-{n}": slice(40 * n, 40 * n + 40) for n in range(1, 5)}
    names = run(
        "README",
        model=model,
        x=x[:40],
        y=y[:40],
        sites=sites,
        sizes=dict.fromkeys(sites, 40),
        train=lambda name: after_a_step(model, x[sites[name]], y[sites[name]]),
    )
    assert [verdict.accepted for verdict in names["review"].verdicts.values()] == [True] * 4


def test_a_loop_of_ones_own_trains():
    model, x, y = classifier()
    clients = {f"site-{n}": (x[n::4], y[n::4]) for n in range(4)}

    def train(name, model, x, y):
        return Update(name, after_a_step(model, x, y), len(y))

    before = torch.nn.functional.cross_entropy(model(x), y)
    given = {"model": model, "x": x, "y": y, "clients": clients, "train": train}
    names = run("own-stack", LocalGuard=LocalGuard, clean=slice(40), **given)
    assert names["review"].round == 8
    assert torch.nn.functional.cross_entropy(model(x), y) < before


def test_the_reference_rejects_the_huge_update_and_a_report_tells_of_it():
    names = run("python")
    assert not names["review"].verdicts["d"].accepted
    with LocalGuard() as guard:
        guard.review(names["model"], names["updates"])
        run("report", guard=guard)
    assert "outsized" in Path("report.html").read_text("utf-8")


def test_a_compiled_guard_gives_the_same_verdicts():
    plain = run("python")
    with run("performance", LocalGuard=LocalGuard)["guard"] as guard:
        review = guard.review(plain["model"], plain["updates"])
    assert np.allclose(review.weights["w"], plain["review"].weights["w"])


def test_a_loss_and_metrics_of_ones_own(capsys):
    run("tasks")
    assert re.findall(r"'(\w+)':", capsys.readouterr().out) == ["loss", "worst"]


def test_an_image_folder_is_read():
    write_image_folder(Path("site-a"), 3, {"benign": 1, "malignant": 8})
    assert run("data")["x"].shape == (6, 3, 64, 64)


def test_tables_are_read():
    rows = "".join(f"north,train,{40 + n},{n % 2}\n" for n in range(30))
    for name in ("heart.csv", "north.csv"):
        Path(name).write_text(f"site,split,age,disease\n{rows}")
    Path("data").mkdir()
    columns = (NumberColumn("age", 50, 10),), (NumberColumn("disease"),)
    write_schema(TableSchema(*columns, kind="flags"), "data/schema.json")
    assert run("tables")["data"].x[0, 0] == -1


def test_a_screen_passes_clean_images():
    data = fashion("train")
    rows = np.random.default_rng(0).permutation(len(data.y))
    clean, client = rows[:300], rows[300:500]
    names = run(
        "waffle", clean_images=data.x[clean], labels=data.y[clean], client_images=data.x[client]
    )
    assert names["screening"].accepted
    assert names["guard"].eligible(["site-a"]) == ["site-a"]


def test_workers_train_and_score_with_their_own_code(tmp_path):
    net, x, y = classifier()
    initial = {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}
    stepped = after_a_step(net, x, y)
    given = {"net": net, "labels": y, "images": None, "held_out": y, "auc": lambda *_: 0.75}
    given["fit"] = lambda net, seed: net.load_state_dict(stepped)

    def play(example, folder, **names):
        with InProcess(tmp_path / folder, initial=initial, quorum=1) as federation:
            # Only the port differs from the reader's, since other tests run beside this one.
            exec(example.replace("127.0.0.1:50050", federation.address), names)
            return names, federation.status().history[-1]

    names, _ = play(EXAMPLES["federation"][0], "training", **given)
    assert np.allclose(names["trained"]["weight"], stepped["weight"])
    _, summary = play(EXAMPLES["training"][0], "scoring", **names)
    assert summary.held_out.overall == {"auc": 0.75}


def test_flowers_strategies_are_wrapped():
    config = {"detector": "127.0.0.1:0", "screen": False}
    names = run("flower", 0, config=config, strategy=FedAvg())
    assert isinstance(names["strategy"], fedwarden_flower.GuardedStrategy)
    names |= vars(fedwarden_flower) | {"strategy": legacy_strategies.FedAvg(), "NAMES": ["w"]}
    with closing(names["guard"]):
        legacy = run("flower", 1, **names)["strategy"]
    assert isinstance(legacy, fedwarden_flower.GuardedLegacyStrategy)
    assert callable(run("flower", 2, app=ClientApp(), **names)["screen"])


def test_flares_aggregators_make_their_guards():
    arguments = type("Arguments", (), {"detector": "127.0.0.1:0"})
    with run("nvflare", 0, args=arguments)["aggregator"].make_guard() as guard:
        assert isinstance(guard, RemoteGuard)
    names = run("nvflare", 1, GuardedAggregator=GuardedAggregator, LocalGuard=LocalGuard)
    with names["LocalAggregator"]().make_guard() as guard:
        assert guard.eligible(["site-1"]) == ["site-1"]


def test_the_labs_plug_ins_meet():
    Path("mine.py").write_text(EXAMPLES["lab"][0])
    grid = {"attack": ["mine.py:Stretch"], "defence": ["mine.py:ShortOnly"]}
    outcome, _ = watch(load_experiment("quick", Overrides(SMALL, grid)).points[-1].spec)
    assert (outcome.caught, outcome.honest_flagged) == (1, 0)
