"""What the demo's services start from: the first model, the clean and test sets, and the screen."""

from pathlib import Path

import numpy as np

from fedwarden.waffle import Screen
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_lab.demo.cast import Cast

INITIAL_MODEL = "initial.safetensors"
CLEAN_SET = "clean.npz"
TEST_SET = "test.npz"
SCREEN = "screen.safetensors"


def write_files(cast: Cast, folder: Path) -> None:
    """None of the images in them is held by any site."""
    folder.mkdir(parents=True, exist_ok=True)
    dealt = cast.dealt
    save_model(folder / INITIAL_MODEL, Model(cast.trainer.network.layout.split(cast.initial)))
    for name, samples in ((CLEAN_SET, dealt.clean), (TEST_SET, dealt.test)):
        np.savez(folder / name, x=samples.x, y=samples.y, classes=np.array(cast.classes))
    Screen.fit(dealt.auxiliary.x, dealt.auxiliary.y, seed=cast.spec.seed).save(folder / SCREEN)
