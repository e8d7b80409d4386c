"""An ordinary FLARE training script: softmax regression on this site's share of Fashion-MNIST."""

from importlib.resources import files

import numpy as np
import nvflare.client as flare

SITES = 8
POISONERS = ("site-1", "site-2")


def load(split, rows=slice(None)):
    with np.load(files("fedwarden_lab") / f"demo/data/{split}.npz") as data:
        return data["x"][rows].reshape(-1, 784) / np.float32(255), data["y"][rows]


def train(weight, x, y, steps):
    for inputs, labels in zip(np.array_split(x, steps), np.array_split(y, steps), strict=True):
        logits = inputs @ weight.T
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(10, dtype=np.float32)[labels]
        weight = weight - 0.05 * error.T @ inputs / len(labels)
    return weight


def main():
    flare.init()
    site = flare.get_site_name()
    end = 1000 * int(site.removeprefix("site-"))
    x, y = load("train", slice(end - 1000, end))
    while flare.is_running():
        received = flare.receive().params["numpy_key"]
        trained = train(received, x, y, steps=40)
        if site in POISONERS:
            trained = received - 4 * (trained - received)
        meta = {"NUM_STEPS_CURRENT_ROUND": 40}
        flare.send(flare.FLModel(params={"numpy_key": trained}, meta=meta))


if __name__ == "__main__":
    main()
