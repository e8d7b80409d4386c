import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

from fedwarden.data import load_dataset
from fedwarden.errors import DataWarning, InputError
from support.fashion import fashion

X = np.random.default_rng(0).integers(0, 256, (4, 9, 12), dtype=np.uint8)
Y = np.array([0, 0, 1, 1])


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def test_an_npz_file_comes_back_as_stored(tmp_path):
    data = load_dataset(npz(tmp_path, X=X, y=Y[:, None].astype(float), classes=["cat", "dog"]))
    np.testing.assert_array_equal(data.x, X)
    assert (data.y.tolist(), data.classes, len(data)) == ([0, 0, 1, 1], ("cat", "dog"), 4)


def test_given_classes_renumber_a_files_own(tmp_path):
    path = npz(tmp_path, x=X, y=Y, classes=["dog", "cat"])
    data = load_dataset(path, classes=["ant", "cat", "dog"])
    assert (data.y.tolist(), data.classes) == ([2, 2, 1, 1], ("ant", "cat", "dog"))


def test_a_files_class_that_the_federation_lacks_is_named(tmp_path):
    path = npz(tmp_path, x=X, y=Y, classes=["dog", "cat"])
    with pytest.raises(InputError, match="'cat' is not one of the 2 classes"):
        load_dataset(path, classes=["0", "1"])


def test_an_npz_file_can_hold_both_splits(tmp_path):
    path = npz(tmp_path, x_train=X[:3], y_train=Y[:3], x_test=X[3:], y_test=Y[3:])
    assert (len(load_dataset(path)), len(load_dataset(path, split="test"))) == (3, 1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "y": Y}, r"'x' and 'y'.*\['images', 'y'\]"),
        ({"x": X, "y": Y[:3]}, "4 samples but 3 labels"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
        ({"x": np.array([[0.0], [1], [np.inf], [2]]), "y": Y}, "Sample 2 holds NaN"),
        ({"x": X, "y": Y.astype(object)}, "'y' cannot be read.*never unpickled"),
        ({"x": np.array(list("abcd")), "y": Y}, "samples cannot be read"),
    ],
)
def test_a_bad_npz_file_is_named_with_its_fault(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"data\.npz: .*{message}"):
        load_dataset(npz(tmp_path, **arrays))


def test_missing_and_truncated_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"data\.npz cannot be read: No such file"):
        load_dataset(tmp_path / "data.npz")
    path = npz(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        load_dataset(path)


def test_a_folder_is_read_and_its_clutter_ignored(tmp_path):
    picture(tmp_path / "cat/a.PNG", X[0])
    picture(tmp_path / "cat/more/b.png", np.dstack([X[1]] * 3))
    picture(tmp_path / "dog/c.JPG", np.full((9, 12, 3), 200, np.uint8))
    picture(tmp_path / ".ipynb_checkpoints/a.png", X[0])
    picture(tmp_path / "__MACOSX/a.png", X[0])
    for name in (".DS_Store", "cat/.DS_Store", "cat/Thumbs.db", "cat/._a.PNG", "dog/notes.txt"):
        (tmp_path / name).write_bytes(b"\0clutter")
    with pytest.warns(DataWarning, match=r"lack an image's suffix: 'dog/notes\.txt'\.$"):
        data = load_dataset(tmp_path)
    assert (data.x.shape, data.classes) == ((3, 9, 12, 3), ("cat", "dog"))
    assert data.y.tolist() == [0, 0, 1]
    np.testing.assert_array_equal(data.x[:2, ..., 2], X[:2])
    np.testing.assert_allclose(data.x[2], 200, atol=1)


def test_a_folder_takes_the_channels_that_are_asked_for(tmp_path):
    picture(tmp_path / "grey/a/1.png", X[0])
    picture(tmp_path / "colour/a/1.png", np.dstack([X[0]] * 3))
    grey, colour = (load_dataset(tmp_path / name).x for name in ("grey", "colour"))
    np.testing.assert_array_equal(load_dataset(tmp_path / "grey", channels=3).x, colour)
    np.testing.assert_array_equal(load_dataset(tmp_path / "colour", channels=1).x, grey)
    with pytest.raises(InputError, match="1 for grey or 3 for colour; got 2"):
        load_dataset(tmp_path / "grey", channels=2)


def test_a_site_that_lacks_classes_keeps_the_federations_numbers(tmp_path):
    picture(tmp_path / "named/dog/a.png", X[0])
    picture(tmp_path / "numbered/10/a.png", X[0])
    assert load_dataset(tmp_path / "named", classes=["cat", "dog"]).y.tolist() == [1]
    assert load_dataset(tmp_path / "numbered").y.tolist() == [10]


def test_split_folders_are_not_taken_for_classes(tmp_path):
    picture(tmp_path / "train/cat/a.png", X[0])
    picture(tmp_path / "test/cat/a.png", X[1])
    data = load_dataset(tmp_path, split="test")
    assert data.classes == ("cat",)
    np.testing.assert_array_equal(data.x, X[1:2])


def test_deep_and_turned_pictures_read_as_they_are_shown(tmp_path):
    picture(tmp_path / "a/deep.png", X[0].astype(np.uint16) * 257)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "a/turned.png", np.rot90(X[1]), exif=exif)
    np.testing.assert_array_equal(load_dataset(tmp_path).x, X[:2])


def test_pictures_of_different_sizes_are_named_or_resized(tmp_path):
    picture(tmp_path / "a/1.png", X[0])
    picture(tmp_path / "a/2.png", X[0].T)
    with pytest.raises(InputError, match=r"1\.png is 9 x 12.*2\.png is 12 x 9.*--size.*image_size"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, size=(8, 10)).x.shape == (2, 8, 10)


def test_a_damaged_picture_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="no images"):
        load_dataset(tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/bad.jpg").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"bad\.jpg cannot be read"):
        load_dataset(tmp_path)


def test_idx_files_are_read_gzipped_or_not(tmp_path):
    images = struct.pack(">4I", 0x803, *X.shape) + X.tobytes()
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(struct.pack(">2I4B", 0x801, 4, *Y))
    data = load_dataset(tmp_path, split="test")
    np.testing.assert_array_equal(data.x, X)
    np.testing.assert_array_equal(data.y, Y)
    with pytest.raises(InputError, match="train-images-idx3-ubyte is missing"):
        load_dataset(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-1]))
    with pytest.raises(InputError, match=r"ubyte\.gz is not an IDX file"):
        load_dataset(tmp_path, split="test")


def test_the_demos_subset_is_balanced():
    assert np.bincount(fashion("train").y).tolist() == [900] * 10
    assert np.bincount(fashion("test").y).tolist() == [200] * 10


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    ("dtype", "kept", "message"),
    [
        (object, None, "never unpickled"),
        ([("pickle", object)], None, "never unpickled"),
        (int, -8, "'y' is damaged"),
        (int, 20, "'y' is damaged"),
    ],
)
def test_python_objects_are_told_from_damage(tmp_path, version, dtype, kept, message):
    np.lib.format.write_array(member := io.BytesIO(), np.zeros(4, dtype), version)
    with zipfile.ZipFile(path := npz(tmp_path, x=X), "a") as archive:
        archive.writestr("y.npy", member.getvalue()[:kept])
    with pytest.raises(InputError, match=message):
        load_dataset(path)
