"""Cut the demo's class-balanced subset from the four IDX files of Fashion-MNIST.

Debian's package dataset-fashion-mnist installs them where this script looks by default.
"""

import argparse
from pathlib import Path

import numpy as np

from fedwarden.data import load_dataset

OUT = Path(__file__).parents[1] / "tools/fedwarden_lab/demo/data"
IMAGES_PER_CLASS = {"train": 900, "test": 200}
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    for split, count in IMAGES_PER_CLASS.items():
        data = load_dataset(source, split=split, classes=CLASSES)
        firsts = [np.flatnonzero(data.y == label)[:count] for label in range(len(CLASSES))]
        # Classes take turns, so that any leading part of a file is balanced too.
        rows = np.stack(firsts, axis=1).ravel()
        path = OUT / f"{split}.npz"
        np.savez_compressed(path, x=data.x[rows], y=data.y[rows], classes=np.array(CLASSES))
        print(f"{path.name}: {len(rows)} images, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
