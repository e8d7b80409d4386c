"""The federation in the samples `fixtures/stores-*`. The commit that names a sample wrote it.

Each has rounds 1 to 8 of `judge`, in which "poisoner" sent garbage from round 3 and "flipper"
trained on wrong labels. The screen refused "blank" throughout, and "late" before round 4. An
operator banned "intruder" and, where the commit could, vouched for "flipper" after round 6.

store.sqlite, redis.json    the two stores; Redis's bytes are in hexadecimal
export.json                 that commit's export of store.sqlite
next.json                   the verdicts of rounds 9 to 16, as 1373b56 gave them from that store
"""

import json
from pathlib import Path

import numpy as np

from fedwarden import LocalGuard, Update

FIXTURES = Path(__file__).parents[1] / "fixtures"
FEDERATION = "les cliniques"
SITES = ("Hôpital Nord", "b", "c", "d", "late", "flipper", "poisoner")
CLASSES, FEATURES = 3, 12


def samples(seed, count=120):
    y = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).normal(size=(count, FEATURES))
    return np.float32(noise + 2 * np.eye(FEATURES)[y]), y


def step(weight, x, y):
    """One step of softmax regression, rounded so that every machine gives the same bytes."""
    scores = np.exp(x @ np.float64(weight).T)
    errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(CLASSES)[y]
    return np.float32(np.round(-0.2 * errors.T @ x / len(x) * 4096) / 4096)


def guard_over(store, policy, **options):
    import torch

    model = torch.nn.Linear(FEATURES, CLASSES, bias=False)
    return LocalGuard(
        model, samples(0), policy=policy, store=store, federation=FEDERATION, **options
    )


def judge(guard, number):
    """Every site sends an update, whatever its standing. The model does not follow the verdicts."""
    weight = np.zeros((CLASSES, FEATURES), np.float32)
    for _ in range(number - 1):
        weight += step(weight, *samples(1))
    updates = []
    for row, site in enumerate(SITES):
        x, y = samples([number, row])
        change = step(weight, x, (y + (site == "flipper")) % CLASSES)
        change *= -50 if site == "poisoner" and number >= 3 else 1
        updates.append(Update(site, {"weight": weight + change}, len(x)))
    return guard.judge({"weight": weight}, updates, request_id=f"round-{number}")


def load_redis(client, file):
    for key, stored in json.loads(file.read_text("utf-8")).items():
        ((kind, value),) = stored.items()
        if kind == "string":
            client.set(key, value)
        elif kind == "zset":
            client.zadd(key, value)
        elif kind == "list":
            client.rpush(key, *map(bytes.fromhex, value))
        else:
            client.hset(key, mapping={name: bytes.fromhex(data) for name, data in value.items()})
