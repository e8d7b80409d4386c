"""Images through the readers and the screen, in Python, as commands, over gRPC and in Flower."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.ndimage import uniform_filter

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import Shell
from benchmarks.interfaces.servers import CONFIG, serving
from fedwarden import LocalGuard, RemoteGuard
from fedwarden.data import as_labels, as_model_input, load_dataset
from fedwarden.tensors import Array
from fedwarden.waffle import Screen, embed
from fedwarden_flower import screen_properties, screen_reply
from fedwarden_flower.screening import RECORD, read_embedding, recipe_config

_SCREEN = "screen.safetensors"
_SETTINGS = f"""
[detector.federations.default]
screen = "{_SCREEN}"
[aggregator]
initial_model = "initial.safetensors"
"""


@dataclass(frozen=True)
class Images:
    count: int
    side: int
    classes: int

    def __str__(self) -> str:
        return f"{self.count:,} images of {self.side} x {self.side}, {self.classes} classes"

    def draw(self) -> tuple[Array, Array]:
        shape = self.count, self.side, self.side, 3
        noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        return uniform_filter(noise, (1, 2, 2, 1)), np.arange(self.count) % self.classes


def cases(images: Images, shell: Shell) -> Iterator[Case]:
    x, y = images.draw()
    np.savez("images.npz", x=x, y=y)
    yield from _readers(x, y)
    fft = Peer("an FFT of the images", lambda: [np.fft.rfft2(one, axes=(0, 1)) for one in x])
    yield shell.case("waffle train", "images.npz", lambda _: Path(_SCREEN).exists(), fft)
    yield shell.case("waffle embed", "images.npz", lambda out: json.loads(out)["accepted"], fft)
    screen = Screen.load(_SCREEN)
    recipe, embedding = screen.recipe, screen.embed(x)
    same = partial(np.allclose, embedding)
    yield Case("`Screen.fit`", partial(Screen.fit, x, y), lambda s: s.recipe == recipe, fft)
    yield Case("`embed`", partial(embed, recipe, x), same, fft)
    config = recipe_config(recipe)
    yield Case(
        "`screen_properties`",
        partial(screen_properties, config, x),
        lambda answer: same(read_embedding(answer)),
        fft,
    )
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    yield Case(
        "`screen_reply`",
        partial(screen_reply, Message(RecordDict({RECORD: ConfigRecord(config)}), 2, "query"), x),
        lambda reply: same(read_embedding(reply.content[RECORD])),
        fft,
    )
    yield from _fitted(screen, embedding)


def _readers(x: Array, y: Array) -> Iterator[Case]:
    files = [Path("folder", f"class-{label}", f"{at}.png") for at, label in enumerate(y)]
    for file, pixels in zip(files, x, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file, compress_level=1)
    for path, floor in {
        "images.npz": Peer("`np.load`", lambda: dict(np.load("images.npz"))),
        "folder": Peer("Pillow", lambda: [np.asarray(Image.open(file)) for file in files]),
    }.items():
        work = partial(load_dataset, path)
        yield Case(f"`load_dataset`, {path}", work, lambda data: data.x.sum() == x.sum(), floor)
    yield Case(
        "`as_model_input`",
        partial(as_model_input, x),
        lambda inputs: np.allclose(inputs[0, 0], x[0, ..., 0] / 255),
        Peer("a cast to float32", partial(x.astype, np.float32)),
    )
    names = np.array([file.parent.name for file in files])
    yield Case(
        "`as_labels`",
        partial(as_labels, names),
        lambda found: (np.array(found[1])[found[0]] == names).all(),
        Peer("`np.unique`", partial(np.unique, names, return_inverse=True)),
    )


def _fitted(screen: Screen, embedding: Array) -> Iterator[Case]:
    def accepted(screening: object) -> bool:
        return screening.accepted

    copy = Peer("safetensors' load and save", lambda: save_file(load_file(_SCREEN), "copy"))
    yield Case(
        "`Screen.save` and `load`",
        lambda: screen.save("saved") or Screen.load("saved"),
        lambda loaded: loaded.threshold == screen.threshold,
        copy,
    )
    yield Case("`Screen.judge`", partial(screen.judge, embedding), accepted, copy)
    with LocalGuard(screen=screen) as local:
        yield Case("`LocalGuard.screen`", partial(local.screen, "a", embedding), accepted, copy)
    CONFIG.write_text(_SETTINGS)
    save_file({"w": np.zeros(1, np.float32)}, "initial.safetensors")
    with serving() as servers, RemoteGuard(servers.detector) as remote:
        floor = servers.empty_call
        yield Case("`RemoteGuard.recipe`", remote.recipe, screen.recipe.__eq__, floor)
        yield Case("`RemoteGuard.screen`", partial(remote.screen, "a", embedding), accepted, floor)
