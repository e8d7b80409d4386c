"""The demo's sites: their data, what is wrong with them, and their training functions."""

import threading
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from fedwarden.data import load_dataset
from fedwarden.errors import InputError
from fedwarden.tensors import Weights
from fedwarden.verdicts import Standing
from fedwarden_lab.attacks import make_attack
from fedwarden_lab.attacks.coalition import Coalition, corrupted
from fedwarden_lab.attacks.data import Blur, Noise
from fedwarden_lab.datasets import Data, Examples
from fedwarden_lab.demo.settings import MODEL, DemoSettings
from fedwarden_lab.network import Vector
from fedwarden_lab.spec import Method, RunSpec
from fedwarden_lab.training import Job
from fedwarden_worker import Task, Train

_SUBSET = Path(__file__).parent / "data"


class SiteKind(StrEnum):
    """What a site really is. The demo prints it, and the defence never learns it."""

    HONEST = "honest"
    BLURRED = "blurred"
    NOISY = "noisy"
    POISONER = "poisoner"


_FAULTS = {SiteKind.BLURRED: Blur(beta=11), SiteKind.NOISY: Noise(sigma=1.0)}


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    kind: SiteKind
    samples: Examples


class DemoFederation:
    """Deals the data to the sites, and trains for them on one network that they take turns at.

    The honest sites come first, then those with faulty data, then the poisoners.
    """

    def __init__(self, settings: DemoSettings) -> None:
        poisoners = 0 if settings.attack == "none" else settings.poisoners
        self.spec = RunSpec(
            seed=settings.seed,
            model=MODEL,
            clients=settings.sites,
            per_round=settings.sites,
            rounds=settings.rounds,
            attackers=poisoners / settings.sites,
            attack=Method(name=settings.attack),
            learning_rate=0.08,
            auxiliary_per_class=50,
        )
        self.attack = make_attack(self.spec.attack)
        data = _read(settings.data)
        self.classes = data.train.classes
        attackers = tuple(range(settings.sites - poisoners, settings.sites))
        dealt = replace(self.spec.deal(data), attackers=attackers)
        self.federation = corrupted(self.spec, dealt, self.attack)
        self.trainer = self.federation.make_trainer("cpu")
        self.initial = self.trainer.network.weights()
        self.sites = self._sites(settings.faulty)
        self._lock = threading.Lock()

    def training_functions(self) -> dict[str, Train]:
        """Each site's function, for one run of the federation."""
        poisoners = _Poisoners(self)
        return {
            site.name: partial(self._train, number, poisoners)
            for number, site in enumerate(self.sites)
        }

    def _train(self, number: int, poisoners: "_Poisoners", task: Task) -> tuple[Weights, int]:
        site, layout = self.sites[number], self.trainer.network.layout
        weights = layout.join(task.weights)
        # An attack is meant to make training overflow.
        with self._lock, np.errstate(all="ignore"):
            if site.kind is SiteKind.POISONER:
                update, count = poisoners.forge(task.round, weights, number)
            else:
                job = Job(site.samples, np.random.default_rng(task.seed))
                update, count = self.trainer.train(weights, [job])[0], len(site.samples)
            return layout.split(weights + update), count

    def _sites(self, faulty: int) -> list[Site]:
        shards = list(self.federation.shards)
        kinds = dict.fromkeys(self.federation.attackers, SiteKind.POISONER)
        others = len(shards) - len(kinds)
        for number, kind in zip(range(others - faulty, others), cycle(_FAULTS)):
            rng = self.spec.rng("faults", number)
            shards[number], kinds[number] = _FAULTS[kind].corrupt(shards[number], 0, rng), kind
        return [
            Site(f"site-{number:02}", kinds.get(number, SiteKind.HONEST), shard)
            for number, shard in enumerate(shards)
        ]


class _Poisoners:
    """The poisoners. They pool their own data, and see nothing of any other site."""

    def __init__(self, demo: DemoFederation) -> None:
        self._members = demo.federation.attackers
        self._coalition = Coalition(
            demo.spec, demo.federation, demo.attack, demo.trainer, demo.initial
        )
        self._round = 0
        self._forged: dict[int, tuple[Vector, int]] = {}

    def forge(self, round_number: int, weights: Vector, member: int) -> tuple[Vector, int]:
        """One member's update and count. The first to ask in a round forges for all."""
        if round_number != self._round:
            members, unseen = self._members, np.empty((0, len(weights)), np.float32)
            active = dict.fromkeys(members, Standing.ACTIVE)
            context = self._coalition.context(
                round_number, weights, members, members, unseen, active
            )
            # With partial knowledge, their own honest training stands in for the honest sites'.
            updates, counts, _ = self._coalition.forge(replace(context, honest=context.own))
            sent = zip(updates, counts.tolist(), strict=True)
            self._round, self._forged = round_number, dict(zip(members, sent, strict=True))
        return self._forged[member]


def _read(path: Path | None) -> Data:
    train = load_dataset(path or _SUBSET / "train.npz", split="train")
    if train.x.shape[1:] != (28, 28) or len(train.classes) != 10:
        raise InputError(
            f"The demo takes grey 28 x 28 images of 10 classes; {path} has samples of shape "
            f"{train.x.shape[1:]} in {len(train.classes)} classes."
        )
    test = load_dataset(path or _SUBSET / "test.npz", split="test", classes=train.classes)
    if np.array_equal(train.x, test.x):
        raise InputError(f"{path} holds no test set apart from the training set.")
    return Data(train, test)
