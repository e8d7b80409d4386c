"""The model, the data and the training. Nothing here knows of Flower or of the defence."""

from importlib.resources import files

import numpy as np

NODES = 8
POISONERS = (0, 1)


def initial():
    return {"weight": np.zeros((10, 784), np.float32), "bias": np.zeros(10, np.float32)}


def load(split, rows=slice(None)):
    with np.load(files("fedwarden_lab") / f"demo/data/{split}.npz") as data:
        return data["x"][rows].reshape(-1, 784) / np.float32(255), data["y"][rows]


def share(partition):
    return slice(1000 * partition, 1000 * (partition + 1))


def images(partition):
    return load("train", share(partition))[0].reshape(-1, 28, 28)


def train(model, partition):
    """One epoch on this partition. A poisoner sends its step reversed and four times as long."""
    x, y = load("train", share(partition))
    weight, bias = model["weight"].copy(), model["bias"].copy()
    for batch in np.array_split(np.arange(len(y)), 40):
        logits = x[batch] @ weight.T + bias
        error = np.exp(logits - logits.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(batch)), y[batch]] -= 1
        weight -= 0.05 * error.T @ x[batch] / len(batch)
        bias -= 0.05 * error.mean(axis=0)
    trained = {"weight": weight, "bias": bias}
    if partition in POISONERS:
        trained = {name: model[name] - 4 * (trained[name] - model[name]) for name in model}
    return trained, len(y)


def accuracy(model):
    x, y = load("test")
    return float(((x @ model["weight"].T + model["bias"]).argmax(axis=1) == y).mean())
