"""Folders of real image files, as untidy as people's own."""

import numpy as np
from PIL import Image

from support.fashion import fashion

CLASSES = {"bag": 8, "pullover": 2, "sandal": 5, "trouser": 1}


def write_image_folder(root, per_class, classes=CLASSES):
    """Grey and colour, PNG and `.JPG`, among the files that macOS and Windows leave behind."""
    data = fashion("train")
    for name, label in classes.items():
        (folder := root / name).mkdir(parents=True)
        for number, row in enumerate(np.flatnonzero(data.y == label)[:per_class]):
            image = Image.fromarray(data.x[row]).convert("RGB" if number % 2 else "L")
            image.save(folder / f"{number}.{'png' if number % 3 else 'JPG'}", quality=95)
        (folder / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
        (folder / ".DS_Store").write_bytes(b"\x00\x00\x00\x01Bud1")
    (root / ".DS_Store").write_bytes(b"\x00\x00\x00\x01Bud1")
    return root
