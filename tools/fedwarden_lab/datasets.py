"""Finding a data set by name: in local folders, or else through torchvision's downloader."""

import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import xxhash

from fedwarden.data import Dataset, as_model_input, load_dataset
from fedwarden.errors import InputError, UnavailableError, needs_extra
from fedwarden.tensors import Array

DATASETS = ("fashion-mnist", "cifar10", "cifar100")
SYSTEM_FOLDER = Path("/usr/share/datasets")
DOWNLOAD_FOLDER = Path("~/.cache/fedwarden/datasets")
# torchvision's own CIFAR classes unpickle their files, so we fetch the binary editions.
CIFAR_ARCHIVES = {
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c32a1d4ab5d03f1284b67883e8d87530",
    ),
    "cifar100": (
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "03b5dce01913d631647c71ecec9e9cb8",
    ),
}


Trigger: TypeAlias = Literal["square", "chequer", "word", "cells"]


class MissingDataError(InputError):
    """No data folder holds these files."""

    def __init__(self, files: Sequence[str]) -> None:
        super().__init__(files)
        self.files = files

    def __str__(self) -> str:
        return (
            f"No data folder holds {', '.join(self.files)}: give one that does with --data. "
            f"Only with no --data are these downloaded: {', '.join(DATASETS)}."
        )


@dataclass(frozen=True, eq=False)
class Data:
    """A training set and a test set, with images as they were stored."""

    train: Dataset
    test: Dataset


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs as the model takes them, and their targets.

    Images are float32, N x C x H x W. Keyword arguments are the fields of a structured array.
    """

    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows])

    @property
    def labels(self) -> Array:
        """The class of each sample, for a task that has classes."""
        return self.y.reshape(len(self)).astype(np.int64)

    def with_wrong_targets(self, share: float, rng: np.random.Generator) -> "Examples":
        """That share of the rows swap targets, each with the one halfway round their order."""
        rows, y = rng.permutation(len(self))[: round(share * len(self))], self.y.copy()
        rows = rows[np.argsort(y.reshape(len(y), -1)[rows, 0], kind="stable")]
        y[rows] = y[np.roll(rows, len(rows) // 2)]
        return Examples(self.x, y)


@dataclass(frozen=True)
class InputSpace:
    """What a federation's inputs are, as far as attacks and the screen must know."""

    kind: Literal["images", "table rows", "sentences", "characters"] = "images"
    trigger: Trigger | None = "square"
    """The trigger of a backdoor that does not choose its own."""
    black: float = 0.0
    white: float = 1.0
    """The darkest and the brightest pixel, as the model sees them."""
    prepend: Callable[[Array, str], Array] | None = None
    """Puts a word before each tokenised sentence."""

    def to_unit(self, x: Array) -> Array:
        """Images with pixels from 0 to 1. Other inputs stay as they are."""
        return (x - self.black) / (self.white - self.black) if self.kind == "images" else x

    def from_unit(self, x: Array) -> Array:
        return self.black + x * (self.white - self.black) if self.kind == "images" else x


@lru_cache(maxsize=2)
def load(name: str, folders: tuple[Path, ...] = ()) -> Data:
    """Read `NAME-train.npz` and `NAME-test.npz`, `NAME.npz` or the folder `NAME`.

    They are looked for in `folders` and then where Debian installs data sets. Only if no folder
    was given is a missing data set downloaded.
    """
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"The data folder {folder} does not exist, or is not a folder.")
    for folder in (*folders, SYSTEM_FOLDER):
        if (folder / f"{name}-train.npz").exists():
            return _read(folder / f"{name}-train.npz", folder / f"{name}-test.npz")
        for path in (folder / f"{name}.npz", folder / name, folder):
            if path.exists() and path.resolve().stem == name:
                return _read(path, path)
    if folders or name not in DATASETS:
        raise MissingDataError([f"{name}-train.npz (or {name}.npz, or a folder {name})"])
    try:
        return _download(name, DOWNLOAD_FOLDER.expanduser())
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"Cannot download {name} ({error}). Give a folder that holds it with --data."
        ) from error


def find_file(name: str, folders: tuple[Path, ...]) -> Path:
    """The file `name` in one of the folders, or in its subfolder `natural`."""
    places = [place / name for folder in folders for place in (folder, folder / "natural")]
    if not (path := next((place for place in places if place.is_file()), None)):
        raise MissingDataError([name])
    return path


@cache
def digest(name: str, folders: tuple[Path, ...] = ()) -> str:
    """A hash of a data set, which keeps results on a subset apart from those on the whole."""
    data = load(name, folders)
    return digest_of(data.train.x, data.train.y, data.test.x, data.test.y)


def digest_of(*arrays: Array) -> str:
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


@lru_cache(maxsize=1)
def prepare(data: Data, classes: Sequence[int] = ()) -> tuple[Examples, Examples]:
    """The training and test samples of some classes, or of all, ready for a model."""
    if classes and max(classes) >= len(data.train.classes):
        raise InputError(
            f"classes names label {max(classes)}; the data has 0 to {len(data.train.classes) - 1}."
        )
    labels = np.full(len(data.train.classes), -1)
    kept = list(classes or range(len(labels)))
    labels[kept] = np.arange(len(kept))

    def select(part: Dataset) -> Examples:
        y = labels[part.y]
        return Examples(as_model_input(part.x[y >= 0], images=True), y[y >= 0])

    return select(data.train), select(data.test)


def _read(train_path: Path, test_path: Path) -> Data:
    train = load_dataset(train_path, split="train")
    test = load_dataset(test_path, split="test", classes=train.classes)
    if np.array_equal(train.x, test.x):
        raise InputError(f"{test_path} holds no test set apart from the training set.")
    return Data(train, test)


def _download(name: str, root: Path) -> Data:
    with needs_extra("lab"):
        from torchvision import datasets

    if name == "fashion-mnist":
        folder = Path(datasets.FashionMNIST(root, download=True).raw_folder)
        return _read(folder, folder)
    url, md5 = CIFAR_ARCHIVES[name]
    datasets.utils.download_url(url, root, f"{name}.tar.gz", md5)
    # A record is its labels (for CIFAR-100, the coarse and then the fine one) and 3,072 pixels.
    labels, count = (1, 10) if name == "cifar10" else (2, 100)
    with tarfile.open(root / f"{name}.tar.gz") as archive:
        files = {
            Path(member.name).name: np.frombuffer(file.read(), np.uint8).reshape(-1, labels + 3072)
            for member in archive
            if member.name.endswith(".bin") and (file := archive.extractfile(member))
        }

    def part(test: bool) -> Dataset:
        rows = np.concatenate([files[key] for key in sorted(files) if ("test" in key) == test])
        images = rows[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Dataset(images, rows[:, labels - 1].astype(np.int64), tuple(map(str, range(count))))

    return Data(part(test=False), part(test=True))
