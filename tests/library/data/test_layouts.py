"""Splits, classes and strays: every label is right, and nothing is left out in silence."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from fedwarden.data import as_labels, load_dataset
from fedwarden.errors import DataWarning, InputError, LimitError

pytestmark = pytest.mark.filterwarnings("error::fedwarden.errors.DataWarning")

X = np.arange(6.0).reshape(3, 2)


@pytest.fixture
def tree(tmp_path):
    def tree(paths):
        for name in paths.split():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):
                path.mkdir()
            else:
                Image.new("L", (8, 8)).save(path, "PNG")
        return tmp_path

    return tree


def labels(path, **options):
    data = load_dataset(path, **options)
    return data.y.tolist(), "".join(data.classes)


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Training", "Testing")])
def test_a_split_that_lacks_a_class_numbers_the_others_alike(tree, train, test):
    root = tree(
        " ".join([f"{train}/{c}/1.png" for c in "abc"] + [f"{test}/{c}/1.png" for c in "ac"])
    )
    assert labels(root) == ([0, 1, 2], "abc")
    assert labels(root, split="test") == ([0, 2], "abc")


def test_so_does_a_training_split_but_not_for_unlabelled_images(tree):
    root = tree("train/a/1.png train/c/1.png val/a/1.png val/b/1.png test/_/1.png")
    assert labels(root) == ([0, 2], "abc")
    assert labels(root, split="test") == ([3], "abc_")


def test_so_does_a_split_of_a_file(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=X, y_train=list("abc"), x_test=X[:2], y_test=list("ac"))
    assert labels(path, split="test") == ([0, 2], "abc")


def test_a_files_test_split_is_not_passed_over_for_its_plain_arrays(tmp_path):
    np.savez(path := tmp_path / "data.npz", x=X, y=[0, 1, 2], x_test=X[:1], y_test=[1])
    assert (labels(path)[0], labels(path, split="test")[0]) == ([0, 1, 2], [1])


@pytest.mark.parametrize(
    "more", ["val/a/1.png samples/a/1.png samples/b/1.png", "samples/1.png", "samples/x/1.png"]
)
def test_a_folder_beside_the_splits_is_no_class(tree, more):
    with pytest.warns(DataWarning, match="outside the split's class folders: 'samples'"):
        assert labels(tree(f"train/a/1.png train/b/1.png {more}")) == ([0, 1], "ab")


def test_a_missing_or_double_split_is_named(tree):
    with pytest.raises(InputError, match="no split 'train'"):
        load_dataset(tree("val/a/1.png samples/a/1.png"))
    with pytest.raises(InputError, match="more than one split 'train'"):
        load_dataset(tree("train/a/1.png training/a/1.png"))


@pytest.mark.parametrize(
    ("paths", "classes"),
    [
        ("car/1.png train/1.png", None),
        ("invalid/p/1.png valid/q/1.png", None),
        ("car/2020/1.png train/2020/1.png", ["car", "train"]),
    ],
)
def test_a_class_may_have_the_name_of_a_split(tree, paths, classes):
    assert labels(tree(paths), classes=classes)[0] == [0, 1]


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ("a/scan.dcm", "lack an image's suffix: 'a/scan.dcm'"),
        ("a/1.x a/2.x a/3.x a/4.x a/5.x", "'a/3.x' and 2 more"),
        ("a/__2.png", "'a/__2.png'"),
        ("__background__/1.png", "'__background__'"),
        ("loose.png", "outside the split's class folders: 'loose.png'"),
        ("new/", "hold no image, and count as classes: 'new'"),
    ],
)
def test_what_is_left_out_is_told(tree, more, told):
    with pytest.warns(DataWarning, match=told):
        assert labels(tree(f"a/1.png b/1.png {more}"))[0] == [0, 1]


def test_the_clutter_of_systems_is_not(tree):
    root = tree("a/1.png a/Thumbs.db a/.DS_Store a/._1.png a/desktop.ini __MACOSX/1.png README.md")
    assert labels(root) == ([0], "a")


@pytest.mark.parametrize("paths", ["all/a/1.png all/b/1.png", "x/a/ x/b/1.png y/a/1.png y/b/"])
def test_classes_one_level_too_deep_are_told(tree, paths):
    with pytest.warns(DataWarning, match="their subfolders may be the real ones"):
        load_dataset(tree(paths))


def test_links_are_followed_and_a_loop_is_named(tree):
    root = tree("data/a/1.png elsewhere/2.png")
    (root / "data/a/more").symlink_to(root / "elsewhere")
    assert labels(root / "data")[0] == [0, 0]
    (root / "data/b").symlink_to(root / "unmounted")
    with pytest.warns(DataWarning, match="'b'"):
        load_dataset(root / "data")
    (root / "elsewhere/back").symlink_to(root / "data/a")
    with pytest.raises(InputError, match=r"more/back cannot be read: .*symbolic links"):
        load_dataset(root / "data")


def test_arrays_that_are_not_read_are_told(tmp_path):
    np.savez(path := tmp_path / "data.npz", x=X, y=[0, 1, 2], weights=X, class_names=list("abc"))
    with pytest.warns(DataWarning, match="not read: 'weights', 'class_names'"):
        load_dataset(path)


@pytest.mark.parametrize("y", [["a", ""], np.array([1.0, np.nan]).astype(str), ["a", "<NA>"]])
def test_a_missing_label_is_no_class(y):
    with pytest.raises(InputError, match="sample 1 is missing"):
        as_labels(y)
    assert as_labels(y, list(y))[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [(2**50, LimitError, "Memory ran out"), (3, InputError, "'x' is damaged")],
)
def test_an_array_that_cannot_be_read_names_its_true_cause(tmp_path, rows, error, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (rows, 2)}
    )
    np.savez(path := tmp_path / "data.npz", y=[0, 1, 2])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(error, match=rf"data\.npz: .*{message}") as raised:
        load_dataset(path)
    assert "pickle" not in str(raised.value).removeprefix(str(path))


def test_a_name_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("~draft.npz", x=X, y=[0, 1, 2])
    assert len(load_dataset("~draft.npz")) == 3
