"""What the demo's services start from: the first model, the clean and test sets, and the screen."""

from pathlib import Path

import numpy as np

from fedwarden.waffle import Screen
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_lab.demo.sites import DemoFederation

INITIAL_MODEL = "initial.safetensors"
CLEAN_SET = "clean.npz"
TEST_SET = "test.npz"
SCREEN = "screen.safetensors"


def write_files(demo: DemoFederation, folder: Path) -> None:
    """None of the images in them is held by any site."""
    folder.mkdir(parents=True, exist_ok=True)
    federation = demo.federation
    save_model(folder / INITIAL_MODEL, Model(demo.trainer.network.layout.split(demo.initial)))
    for name, samples in ((CLEAN_SET, federation.clean), (TEST_SET, federation.test)):
        np.savez(folder / name, x=samples.x, y=samples.y, classes=np.array(demo.classes))
    auxiliary = federation.auxiliary
    Screen.fit(auxiliary.x, auxiliary.y, seed=demo.spec.seed).save(folder / SCREEN)
