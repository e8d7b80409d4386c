"""A federation in one process: select, train, attack, defend, and measure."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tasks.scanning import scan
from fedwarden.tensors import Array
from fedwarden.verdicts import Standing
from fedwarden_lab import datasets
from fedwarden_lab.attacks import Backdoor, Context, Forgery, make_attack
from fedwarden_lab.defences import Arrivals, Holdings, Merge, make_defence
from fedwarden_lab.federation import (
    corrupted,
    deal,
    make_trainer,
    refused_by_screen,
    select,
    standardise,
)
from fedwarden_lab.network import Matrix
from fedwarden_lab.outcome import Score, Scores, Tally, lifespan
from fedwarden_lab.spec import HONEST_ONLY, RunSpec
from fedwarden_lab.training import Job

CURVE_SAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Observation:
    """A round together with the truth about it. It is for research: no defence sees it."""

    round: Arrivals
    decision: Merge
    attackers: frozenset[int]
    """All of the run's attackers."""
    attacking: frozenset[int]
    """Those that attacked in this round."""
    server: Holdings


def simulate(
    spec: RunSpec,
    data: datasets.Data | Sequence[Path | str] = (),
    *,
    device: str = "cpu",
    observe: Callable[[Observation], None] | None = None,
) -> Scores:
    """Run one federation. `data` is a data set, or the folders in which to look for it."""
    if not isinstance(data, datasets.Data):
        data = datasets.load(spec.dataset, tuple(map(Path, data)))
    run = _Run(spec, data, device)
    network, test = run.server.network, run.federation.test
    sample = test[spec.rng("curve").permutation(len(test))[:CURVE_SAMPLES]]
    attacks, honest, scores, curve = Tally(), Tally(), [], []
    successes, success_curve, last_attack = [], [], 0
    # Attacks are meant to make training diverge, so overflow is a result and not a fault.
    with closing(run.defence), np.errstate(all="ignore"):
        for number in range(1, spec.rounds + 1):
            seen = run.play(number)
            attacks.count(seen.attacking, seen.decision.flagged)
            honest.count(set(seen.round.clients) - seen.attackers, seen.decision.flagged)
            if seen.attacking - set(seen.decision.flagged):
                last_attack = number
            if observe is not None:
                observe(seen)
            if number > spec.rounds - spec.last_rounds:
                scores.append(astuple(Score.of(network, run.weights, test)))
                successes += run.success(test)
            if number % spec.curve_every == 0 or number == spec.rounds:
                curve.append((number, Score.of(network, run.weights, sample).accuracy))
                success_curve += [(number, each) for each in run.success(sample)]
        excluded = {key for key, each in run.standings().items() if each is not Standing.ACTIVE}
        accuracy, loss, worst_class_accuracy = np.mean(scores, axis=0).tolist()
    found, wrong = run.scanned() if spec.scan else (None, None)
    return Scores(
        accuracy=accuracy,
        loss=loss,
        worst_class_accuracy=worst_class_accuracy,
        caught=attacks.rate,
        honest_flagged=honest.rate,
        attackers=len(run.attackers),
        attackers_excluded=len(excluded & run.attackers),
        honest_excluded=len(excluded - run.attackers),
        attack_updates=attacks.sent,
        honest_updates=honest.sent,
        curve=tuple(curve),
        success=float(np.mean(successes)) if successes else None,
        lifespan=lifespan(success_curve, last_attack),
        success_curve=tuple(success_curve) or None,
        scan_found=found,
        scan_wrong=wrong,
    )


class _Run:
    def __init__(self, spec: RunSpec, data: datasets.Data, device: str) -> None:
        self.spec = spec
        self.attack, self.defence = make_attack(spec.attack), make_defence(spec)
        self.federation = federation = deal(spec, data)
        self.attackers = frozenset(federation.attackers)
        self.shards = corrupted(spec, federation, self.attack)
        self.barred = refused_by_screen(spec, federation.auxiliary, self.shards)
        if spec.defence.name == HONEST_ONLY:
            self.barred |= self.attackers
        self.shades = datasets.Shades()
        if spec.standardise:
            sets = [*self.shards, federation.clean, federation.test]
            self.shades = standardise(federation.clean, sets)

        trainer = make_trainer(spec, federation, device)
        self.initial = self.previous = self.weights = trainer.network.weights()
        self.memory: dict[str, Any] = {}
        clean = federation.clean if spec.use_clean_set else None
        self.server = Holdings(spec.clients, trainer, clean, spec.rng("defence"))
        self.success(federation.test)  # A target that is no class fails here, before any training.
        self.defence.start(self.server)

    def standings(self) -> Mapping[int, Standing]:
        return {**self.defence.standings(), **dict.fromkeys(self.barred, Standing.EXCLUDED)}

    def success(self, test: datasets.Examples) -> list[float]:
        """The backdoor's success on the model of now, or nothing for any other attack."""
        if not isinstance(self.attack, Backdoor):
            return []
        probe = self.attack.probe(test, self.shades, self.memory)
        return [Score.of(self.server.network, self.weights, probe).accuracy]

    def scanned(self) -> tuple[float | None, float]:
        """Whether a scan finds the planted class, if there is one, and whether it names another."""
        network, clean = self.server.network, self.federation.clean
        trusted = CleanSet(Runner(network.module), Samples.of((clean.x, clean.y), "clean set"))
        suspect = scan(trusted, network.layout.split(self.weights)).suspect
        if isinstance(self.attack, Backdoor) and self.attackers - self.barred:
            return float(suspect == self.attack.target), float(
                suspect not in (None, self.attack.target)
            )
        return None, float(suspect is not None)

    def play(self, number: int) -> Observation:
        standings = self.standings()
        clients = select(self.spec, number, standings)
        hostile = np.isin(clients, list(self.attackers))
        honest = [client for client in clients if client not in self.attackers]
        attackers = [client for client in clients if client in self.attackers]
        noise = self.defence.client_noise
        jobs = [Job(self.shards[k], self.spec.rng("batches", number, k), noise) for k in honest]
        updates = trained = self.server.trainer.train(self.weights, jobs)
        counts = np.array([len(self.shards[client]) for client in clients], np.int64)
        attacking: frozenset[int] = frozenset()
        context = self._context(number, standings, attackers, honest, trained)
        if isinstance(self.attack, Backdoor) and self.attackers:
            self.attack.study(context)
        if attackers:
            # Rows stay in the order of selection, which says nothing of who attacks.
            updates = np.empty((len(clients), len(self.weights)), np.float32)
            updates[~hostile] = trained
            updates[hostile], counts[hostile], attacking = self._forge(context, counts[hostile])
        round_ = Arrivals(number, self.weights, tuple(clients), updates, counts)
        decision = self.defence.review(round_)
        self.previous, self.weights = self.weights, np.asarray(decision.weights, np.float32)
        return Observation(round_, decision, self.attackers, attacking, self.server)

    def _context(
        self,
        number: int,
        standings: Mapping[int, Standing],
        attackers: Sequence[int],
        honest: Sequence[int],
        trained: Matrix,
    ) -> Context:
        d = self.server.network.layout.parameters
        return Context(
            spec=self.spec,
            round=number,
            attackers=tuple(attackers),
            shards={client: self.shards[client] for client in self.federation.attackers},
            standings={client: standings[client] for client in self.federation.attackers},
            classes=self.federation.classes,
            honest_clients=tuple(honest),
            honest=trained[:, :d],
            initial=self.initial[:d],
            last_step=(self.weights - self.previous)[:d],
            rng=self.spec.rng("attack", number),
            memory=self.memory,
            state=self.weights,
            trainer=self.server.trainer,
            shades=self.shades,
        )

    def _forge(self, context: Context, counts: Array) -> tuple[Matrix, Array, frozenset[int]]:
        answer = self.attack.forge(context)
        forgery = answer if isinstance(answer, Forgery) else Forgery(answer)
        f, d = len(context.attackers), context.layout.parameters
        if np.shape(forgery.updates) not in ((d,), (1, d), (f, d)):
            raise InputError(
                f"The attack {self.spec.attack} answered with shape {np.shape(forgery.updates)}; "
                f"it must be ({d},) or ({f}, {d})."
            )
        updates = np.broadcast_to(forgery.updates, (f, d))
        if d < len(self.weights):
            updates = np.hstack([updates, context.own_with_buffers[:, d:]])
        if forgery.num_examples is not None:
            counts = np.broadcast_to(forgery.num_examples, f)
        attacking = np.compress(np.broadcast_to(forgery.attacking, f), context.attackers)
        return updates, counts, frozenset(attacking.tolist())
