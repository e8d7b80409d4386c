"""The fixed parts of a run: who holds which data, who attacks, and the model's first weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import xxhash

from fedwarden.errors import InputError
from fedwarden.verdicts import Standing
from fedwarden.waffle import Screen
from fedwarden_lab import splits
from fedwarden_lab.attacks import Attack
from fedwarden_lab.datasets import Data, Examples, Shades, prepare
from fedwarden_lab.models import MODELS
from fedwarden_lab.network import Network
from fedwarden_lab.options import find
from fedwarden_lab.spec import RunSpec
from fedwarden_lab.stacked import StackedPerceptron, StackedTrainer
from fedwarden_lab.training import Trainer

# Screening costs as much as a short run, and a grid repeats it for every defence.
_refusals: dict[tuple[str, int, str], set[int]] = {}

_TRAINING = {"local_steps", "local_epochs", "batch_size", "optimizer", "learning_rate", "rotation"}


@dataclass(frozen=True, eq=False)
class Federation:
    """Clients are numbered from 0. The clean, auxiliary and test sets are apart from all shards."""

    shards: Sequence[Examples]
    attackers: tuple[int, ...]
    """In an order such that a smaller share of attackers is a prefix of a larger one."""
    clean: Examples
    auxiliary: Examples
    """The clean set and any further images on which the screen is fitted."""
    test: Examples
    classes: int


def deal(spec: RunSpec, data: Data) -> Federation:
    train, test = prepare(data, spec.classes)
    clean, rest = splits.hold_out(train.y, spec.clean_per_class, spec.rng("clean"))
    extra, kept = splits.hold_out(train.y[rest], spec.auxiliary_per_class, spec.rng("auxiliary"))
    pool, rng = rest[kept], spec.rng("split")
    if spec.split == "iid":
        shards = splits.iid(train.y[pool], spec.clients, rng)
    else:
        shards = splits.dirichlet(train.y[pool], spec.clients, spec.alpha, rng)
    attackers = spec.rng("attackers").permutation(spec.clients)[: spec.attacker_count]
    return Federation(
        shards=[train[pool[shard]] for shard in shards],
        attackers=tuple(attackers.tolist()),
        clean=train[clean],
        auxiliary=train[np.concatenate([clean, rest[extra]])],
        test=Examples(test.x.copy(), test.y),
        classes=len(spec.classes or data.train.classes),
    )


def standardise(clean: Examples, sets: Sequence[Examples]) -> Shades:
    """Bring the sets, in place, to the scale on which the clean set has mean 0 and deviation 1."""
    mean, deviation = clean.x.mean(), clean.x.std() or np.float32(1)
    for samples in sets:
        np.subtract(samples.x, mean, out=samples.x)
        np.multiply(samples.x, 1 / deviation, out=samples.x)
    return Shades(float(-mean / deviation), float((1 - mean) / deviation))


def make_trainer(spec: RunSpec, federation: Federation, device: str) -> Trainer:
    """A trainer whose network holds the seed's initial weights."""
    _, channels, height, width = federation.test.x.shape
    if height != width:
        raise InputError(f"The lab's models take square images; these are {height} x {width}.")
    builder = find(spec.model, MODELS, "model")
    torch.manual_seed(int(spec.rng("model").integers(2**63)))
    network = Network(builder(channels, width, federation.classes), device)
    # Defences get the trainer, and the seed would tell them who attacks.
    training = RunSpec(**spec.model_dump(include=_TRAINING))
    if spec.model == "mlp" and spec.optimizer == "sgd":
        return StackedPerceptron(network, training)
    stacks = spec.model in ("mlp", "lenet", "convnet")
    return (StackedTrainer if stacks else Trainer)(network, training)


def select(spec: RunSpec, round_number: int, standings: Mapping[int, Standing]) -> list[int]:
    """The round's clients: active ones fill the places, and probationers train in addition.

    Places go by a seeded order over all clients, so two runs that have excluded the same
    clients choose the same ones.
    """
    order = spec.rng("selection", round_number).permutation(spec.clients).tolist()
    active = [client for client in order if standings[client] is Standing.ACTIVE]
    probation = [client for client in order if standings[client] is Standing.PROBATION]
    return active[: spec.per_round] + probation


def corrupted(spec: RunSpec, federation: Federation, attack: Attack) -> list[Examples]:
    """Every client's shard, after the attack has had its way with the attackers' own."""
    shards = list(federation.shards)
    for rank, client in enumerate(federation.attackers):
        shards[client] = attack.corrupt(shards[client], rank, spec.rng("corruption", client))
    return shards


def refused_by_screen(spec: RunSpec, auxiliary: Examples, shards: Sequence[Examples]) -> set[int]:
    """The clients whose data the Waffle screen refuses. Too few images to embed is no refusal."""
    if spec.screen == "off":
        return set()
    hasher = xxhash.xxh3_64()
    for samples in (auxiliary, *shards):
        hasher.update(samples.x.tobytes() + samples.y.tobytes())
    key = (spec.screen, spec.seed, hasher.hexdigest())
    if key not in _refusals:
        screen = Screen.fit(auxiliary.x, auxiliary.y, method=spec.screen, seed=spec.seed)
        _refusals[key] = {
            client
            for client, shard in enumerate(shards)
            if len(shard) >= screen.recipe.min_images
            and not screen.judge(screen.embed(shard.x)).accepted
        }
    return set(_refusals[key])
