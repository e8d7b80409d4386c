"""init, split and check, on files as people have them."""

import codecs
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedwarden.data import as_model_input, load_dataset
from fedwarden.waffle.corruptions import blur
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_aggregator.state import checkpoint_path
from support.commands import fedwarden
from support.fashion import fashion, pooled_screen
from support.image_folders import CLASSES, write_image_folder

X, Y = fashion("train").x[:600], fashion("train").y[:600]
NAMES = np.array(list("abcdefghij"))


def shards(folder="data"):
    return {path.stem: load_dataset(path) for path in sorted(Path(folder).glob("*.npz"))}


def problems(*arguments):
    result = fedwarden("check --json", *arguments)
    found = [each for each in result.json["findings"] if each["level"] == "problem"]
    assert result.code == bool(found)
    return {f"{each['part']}: {each['message']}" for each in found}


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


@pytest.fixture
def project():
    np.savez("all.npz", x=X, y=NAMES[Y])
    assert fedwarden("init . --data all.npz").code == fedwarden("split all.npz").code == 0
    pooled_screen().save("screen.safetensors")


def follow(folder, monkeypatch, *arguments):
    """Run what `init` prints up to `check`, and return the output of that."""
    lines = [line.strip() for line in fedwarden("init", folder, *arguments).out.splitlines()]
    monkeypatch.chdir(folder)
    for line in lines[3 : lines.index("fedwarden check data/site-*.npz") + 1]:
        assert line in Path("README.md").read_text()
        sites = " ".join(map(str, Path().glob("data/site-*.npz")))
        result = fedwarden(line.removeprefix("fedwarden").replace("data/site-*.npz", sites))
        assert result.code == 0, result
    return result.out


def test_a_new_project_passes_its_check_without_data_of_ones_own(monkeypatch):
    assert "1 x 28 x 28, in 10 classes" in follow("my project", monkeypatch)


def test_init_fits_the_project_to_an_untidy_image_folder(monkeypatch):
    classes = dict(zip(['a "$b"', "café", "c\\d", "🧦"], CLASSES.values(), strict=True))
    write_image_folder(Path("my images"), 110, classes)
    printed = follow("p", monkeypatch, "--data", "my images", "--size", 16, 24)
    assert "3 x 16 x 24, in 4 classes" in printed
    assert sum(map(len, shards().values())) == 440
    assert shards()["clean"].classes == tuple(sorted(classes))


def test_init_fits_the_project_to_data_that_is_not_images(monkeypatch):
    np.savez("table.npz", x=X[:, 14, :20] / 255, y=Y % 3)
    printed = follow("p", monkeypatch, "--data", "table.npz")
    assert "of 20, in 3 classes" in printed
    assert "screen" not in printed


def test_classes_may_be_numbered_from_1_and_with_gaps(monkeypatch):
    write_image_folder(Path("images"), 110, dict(zip("1237", CLASSES.values(), strict=True)))
    assert "in 4 classes" in follow("p", monkeypatch, "--data", "images")
    assert "CLASSES = 4" in Path("model.py").read_text()
    assert shards()["clean"].classes == tuple("1237")
    assert problems("../images") == set()


def test_init_and_split_replace_nothing_unasked(project):
    Path("model.py").write_text("mine")
    assert "exists already" in fedwarden("init .").refusal
    assert "--force" in fedwarden("split all.npz").refusal
    assert "itself" in fedwarden("split data/test.npz --force").refusal
    assert "lower --sites" in fedwarden("split all.npz --force --sites 99").refusal
    assert (Path("model.py").read_text(), len(shards())) == ("mine", 8)
    assert fedwarden("split all.npz --force --sites 2 --test-share 0").code == 0
    assert list(shards()) == ["clean", "site-1", "site-2"]


def test_split_deals_every_sample_once():
    np.savez("all.npz", x=np.arange(600)[:, None], y=Y)
    assert fedwarden("split all.npz --clean-per-class 5 --test-share 0.2 --alpha 0.1").code == 0
    parts = shards()
    assert sorted(np.concatenate([each.x[:, 0] for each in parts.values()])) == [*range(600)]
    assert all(np.array_equal(Y[each.x[:, 0]], each.y) for each in parts.values())
    assert np.bincount(parts["clean"].y).tolist() == [5] * 10
    assert np.abs(np.bincount(parts["test"].y) - 0.2 * (np.bincount(Y) - 5)).max() <= 1
    assert min(map(len, parts.values())) >= 20


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X / 255, Y[:, None]),
        (X.astype(np.float32), Y.astype(np.float32)),
        (X[..., None], NAMES[Y]),
        (X[:, None] / np.float32(255), NAMES[Y][:, None]),
    ],
    ids=["floats, column", "bytes as floats, floats", "channels last, names", "channels first"],
)
def test_any_layout_and_any_labels_give_the_same_project(project, x, y):
    np.savez("other.npz", x=x, y=y)
    assert fedwarden("init other --data other.npz").code == 0
    assert fedwarden("split other.npz --out other/data").code == 0
    assert Path("other/model.py").read_text() == Path("model.py").read_text()
    for ours, theirs in zip(shards().values(), shards("other/data").values(), strict=True):
        np.testing.assert_allclose(as_model_input(theirs.x), as_model_input(ours.x), atol=1e-6)
        np.testing.assert_array_equal(theirs.y, ours.y)
    shutil.copy("screen.safetensors", "other")
    assert problems("--config", "other/fedwarden.toml") == set()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("split ambiguous.npz", "is ambiguous"),
        ("init p --data ambiguous.npz", "is ambiguous"),
        ("split rare.npz", "The class 'rare' has too few samples (1)"),
        ("split missing.npz", "missing.npz cannot be read"),
        ("split", "or --sample"),
        ("split --sample --alpha nan", "--alpha must be"),
        ("split --sample --out rare.npz", "rare.npz"),
        ("init rare.npz", "is a file"),
        ("init p --data nope --size 8 8", "nope does not exist"),
        ("check", "fedwarden init"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, message):
    np.savez("ambiguous.npz", x=np.zeros((600, 3, 28, 3), np.uint8), y=Y)
    np.savez("rare.npz", x=X, y=["rare", *["common"] * 599])
    assert message in fedwarden(line).refusal
    assert sorted(path.name for path in Path().iterdir()) == ["ambiguous.npz", "rare.npz"]


def test_settings_with_a_byte_order_mark_and_crlf_give_the_same_result(project):
    plain = fedwarden("check")
    for file in (Path("fedwarden.toml"), Path("model.py")):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert fedwarden("check") == plain
    assert plain.out.endswith("Found no problem.\n")


def test_one_run_reports_every_problem(project):
    edit("fedwarden.toml", "observe_only", "observe_onyl")
    edit("fedwarden.toml", "rounds = 10", "rounds = -1")
    edit("fedwarden.toml", 'listen = "127.0.0.1:50050"', 'listen = "0.0.0.0:0"')
    edit("fedwarden.toml", "[operator]", '[operator]\nfederation = "clinics"')
    edit("model.py", "CHANNELS = 1", "CHANNELS = 3")
    Path("data/test.npz").unlink()
    Path("screen.safetensors").write_text("not a screen")
    found = "\n".join(problems())
    for expected in (
        "settings: fedwarden.toml: detector.federations.default.observe_onyl is not a setting",
        "settings: fedwarden.toml: aggregator.rounds is not valid",
        "aggregator: The aggregator will not listen on 0.0.0.0:0 without TLS",
        "operator: Its federation 'clinics' is not among the detector's",
        "clean set: data/clean.npz: The model cannot classify the clean set",
        "test set: data/test.npz cannot be read",
        "screen: screen.safetensors is not a screen",
        "site: data/site-1.npz: The model cannot classify",
    ):
        assert expected in found
    assert fedwarden("check").out.endswith("Found 8 problems.\n")
    assert not Path("state").exists()


@pytest.mark.parametrize("left", [0, 1])
def test_a_class_that_the_clean_set_lacks_is_named(project, left):
    clean = shards()["clean"]
    rows = np.delete(np.arange(len(clean)), np.flatnonzero(clean.y == 3)[left:])
    np.savez("data/clean.npz", x=clean.x[rows], y=NAMES[clean.y[rows]])
    (problem,) = problems()
    assert f"{left} of class 'd'" in problem


def test_sites_are_checked_against_the_federation(project):
    edit("fedwarden.toml", "differently.\nclasses", "differently.\n# classes")
    np.savez("partial.npz", x=X[Y > 0], y=NAMES[Y[Y > 0]])
    np.savez("small.npz", x=X[:, :16, :16], y=NAMES[Y])
    np.savez("blurred.npz", x=blur(X[:100]), y=NAMES[Y[:100]])
    first, second = sorted(problems("partial.npz", "small.npz", "blurred.npz"))
    assert "The images are 16 x 16, and the screen is for 28 x 28" in first
    assert "set worker.classes" in second
    assert "The screen refuses blurred.npz" in fedwarden("check blurred.npz").out
    np.savez("dim.npz", x=X[:100] // 4, y=NAMES[Y[:100]])
    assert "The screen accepts dim.npz, with a remark" in fedwarden("check dim.npz").out


def test_standardised_images_pass_once_their_scale_is_set(project):
    np.savez("all.npz", x=X / 255 * 3.5 - 1, y=NAMES[Y])
    assert fedwarden("split all.npz --force").code == 0
    (problem,) = problems()
    assert "`pixel_range = [-1, 1]` under [worker]" in problem
    edit("fedwarden.toml", "# pixel_range = [-1, 1]", "pixel_range = [-1, 2.5]")
    assert problems() == set()
    assert "not tried" not in fedwarden("check").out
    edit("fedwarden.toml", "[-1, 2.5]", "[2.5, -1]")
    assert any("worker.pixel_range is not valid" in problem for problem in problems())


def test_the_operators_classes_must_be_the_federations(project):
    edit("fedwarden.toml", "[operator]", f"[operator]\nclasses = {NAMES[::-1].tolist()}")
    (problem,) = problems()
    assert "set operator.classes" in problem


def test_a_site_with_only_grey_images_fits_a_federation_in_colour(monkeypatch):
    np.savez("all.npz", x=np.stack([X] * 3, axis=-1), y=NAMES[Y])
    assert fedwarden("init . --data all.npz").code == fedwarden("split all.npz").code == 0
    edit("fedwarden.toml", "\nscreen =", "\n# screen =")
    Path("grey/a").mkdir(parents=True)
    Image.fromarray(X[0]).save("grey/a/1.png")
    assert problems("grey") == set()
    edit("fedwarden.toml", "\nchannels =", "\n# channels =")
    (problem,) = problems("grey")
    assert "set worker.channels = 3" in problem
    monkeypatch.setenv("FEDWARDEN_WORKER__CHANNELS", "3")
    assert problems("grey") == set()


def test_a_quorum_above_min_clients_is_the_number_that_must_join(project):
    edit("fedwarden.toml", "quorum = 4", "quorum = 9")
    assert "once 9 workers join" in fedwarden("check").out


def test_a_quorum_that_one_exclusion_would_break_is_a_warning(project, monkeypatch):
    def warns(*sites):
        result = fedwarden("check --json", *sites)
        assert result.code == 0
        return "one exclusion would stall it" in result.out

    assert not warns()
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__MIN_CLIENTS", "4")
    assert warns()
    assert not warns(*sorted(Path("data").glob("site-*.npz"))[:5])
    monkeypatch.setenv("FEDWARDEN_DETECTOR__FEDERATIONS__DEFAULT__OBSERVE_ONLY", "true")
    assert not warns()


def test_a_small_export_is_counted_in_bytes(project):
    assert fedwarden("export --initial start.safetensors").out.endswith(" bytes.\n")


def test_a_worker_without_an_id_is_told_the_flag(project):
    command = [sys.executable, "-m", "fedwarden_cli", "worker"]
    assert "give --client-id" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_model_that_changed_since_the_first_round_is_found(project):
    Path("state/aggregator/checkpoints").mkdir(parents=True)
    earlier = Model({"0.weight": np.zeros((2, 2), np.float32)})
    save_model(checkpoint_path(Path("state/aggregator"), 0), earlier)
    (problem,) = problems()
    assert "remove state/aggregator" in problem


@pytest.mark.parametrize("source", ["def build(:", "import no_such_package", "build = lambda: 3"])
def test_a_broken_model_file_is_one_problem(project, source):
    Path("model.py").write_text(source)
    (problem,) = problems()
    assert problem.startswith("model: ")
