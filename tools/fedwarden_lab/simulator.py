"""A federation in one process: select, train, attack, defend, and measure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array
from fedwarden.triggers.scanning import cleaned, scan
from fedwarden.verdicts import Standing
from fedwarden_lab.attacks import Backdoor, make_attack, require_suitable
from fedwarden_lab.attacks.coalition import Coalition, corrupted
from fedwarden_lab.datasets import Data, Examples
from fedwarden_lab.defences import Merge, Round, ServerState, make_defence
from fedwarden_lab.defences.guard import GuardDefence
from fedwarden_lab.defences.screen import refused_by_screen
from fedwarden_lab.natural.files import SiteData
from fedwarden_lab.network import Matrix
from fedwarden_lab.outcome import Outcome, RejectionRate, evaluate, lifespan, scored_rows
from fedwarden_lab.spec import HONEST_ONLY, SimulationSpec
from fedwarden_lab.training import Job
from fedwarden_lab.transfer import Links

CURVE_SAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Observation:
    """A round together with the truth about it. It is for research: no defence sees it."""

    round: Round
    decision: Merge
    attackers: frozenset[int]
    """All of the run's attackers."""
    attacking: frozenset[int]
    """Those that attacked in this round."""
    server: ServerState


def simulate(
    spec: SimulationSpec,
    data: Data | SiteData | Sequence[Path | str] = (),
    *,
    device: str = "cpu",
    observe: Callable[[Observation], None] | None = None,
) -> Outcome:
    """Run one federation. `data` is a data set, or the folders in which to look for it."""
    if not isinstance(data, Data | SiteData):
        data = spec.read(tuple(map(Path, data)))
    run = _Run(spec, data, device)
    federation, network = run.federation, run.server.network
    rounds, test = federation.rounds, federation.test
    sample = test[spec.rng("curve").permutation(scored_rows(federation))[:CURVE_SAMPLES]]
    attacks, honest, scores, curve = RejectionRate(), RejectionRate(), [], []
    successes, success_curve, last_attack, ever_out = [], [], 0, set()
    # Attacks are meant to make training diverge, so overflow is a result and not a fault.
    with closing(run.defence), np.errstate(all="ignore"):
        for number in range(1, rounds + 1):
            seen = run.play(number)
            attacks.count(seen.attacking, seen.decision.flagged)
            honest.count(set(seen.round.clients) - seen.attackers, seen.decision.flagged)
            ever_out |= (out := {k for k, v in run.standings.items() if v is not Standing.ACTIVE})
            if seen.attacking - set(seen.decision.flagged):
                last_attack = number
            if observe is not None:
                observe(seen)
            if number > rounds - spec.last_rounds:
                scores.append(evaluate(network, run.weights, federation))
                successes += run.success(test)
            if number % spec.curve_every == 0 or number == rounds:
                curve.append((number, network.score(run.weights, sample)))
                success_curve += [(number, each) for each in run.success(sample)]
        means = {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}
    means |= run.scanned() if spec.scan else {}
    attackers = run.attackers
    return Outcome(
        **means,
        caught=attacks.rate,
        honest_flagged=honest.rate,
        attackers=len(attackers),
        attackers_excluded=len(out & attackers),
        attackers_out=len(out & attackers) / len(attackers) if attackers else None,
        honest_sites=len(federation.shards) - len(attackers),
        honest_excluded=len((ever_out if spec.counts_past_exclusions else out) - attackers),
        honest_ever_excluded=len(ever_out - attackers),
        attack_updates=attacks.sent,
        honest_updates=honest.sent,
        curve=tuple(curve),
        success=float(np.mean(successes)) if successes else None,
        lifespan=lifespan(success_curve, last_attack),
        success_curve=tuple(success_curve) or None,
    )


def select(order: Sequence[int], standings: Mapping[int, Standing], places: int) -> list[int]:
    """A round's clients: active ones fill the places in order, and probationers train as well."""
    active = [client for client in order if standings[client] is Standing.ACTIVE]
    probation = [client for client in order if standings[client] is Standing.PROBATION]
    return active[:places] + probation


class _Run:
    """The state of a run between rounds."""

    def __init__(self, spec: SimulationSpec, data: Data | SiteData, device: str) -> None:
        federation = spec.deal(data)
        self.spec, self.attack = spec, make_attack(spec.attack)
        require_suitable(spec, federation.task, federation.inputs)
        self.defence = make_defence(spec, federation.expected_attackers)
        self.attackers = frozenset(federation.attackers)
        federation = corrupted(spec, federation, self.attack)
        self.barred = self.attackers if spec.defence.name == HONEST_ONLY else frozenset()
        if spec.screen != "off":
            self.barred |= refused_by_screen(federation, spec.screen, spec.seed)
        if federation.standardise:
            federation = federation.standardised()
        self.federation, clients = federation, len(federation.shards)
        honest = [client for client in range(clients) if client not in self.attackers]
        self.late_client = int(spec.rng("late").choice(federation.uncovered[-1:] or honest))

        trainer = federation.make_trainer(device)
        self.weights = trainer.network.weights()
        whole = spec.transfer == "whole"
        self.links = None if whole else Links(spec.transfer, trainer.network.layout)
        clean = federation.clean.with_wrong_targets(spec.wrong_clean_labels, spec.rng("errors"))
        vouched = federation.uncovered if spec.vouched else ()
        self.server = ServerState(
            clients, trainer, clean if spec.use_clean_set else None, spec.rng("defence"), vouched
        )
        self.defence.start(self.server)
        self._warm_up()
        self.coalition = Coalition(spec, federation, self.attack, trainer, self.weights)
        self._read_standings()
        self.success(federation.test)  # A target that is no class fails here, before the attack.

    def play(self, number: int) -> Observation:
        late = [self.late_client] if number < self.spec.late_round else []
        clients = self._select(self.spec.selection_stream, number, self.standings, absent=late)
        hostile = np.isin(clients, list(self.attackers))
        honest = [client for client in clients if client not in self.attackers]
        attackers = [client for client in clients if client in self.attackers]
        noise = self.defence.client_noise
        updates = trained = self._train(self.spec.batch_stream, number, honest, noise)
        counts, attacking = self._counts(clients), frozenset[int]()
        context = self.coalition.context(
            number, self.weights, attackers, honest, trained, self.standings
        )
        if isinstance(self.attack, Backdoor) and self.attackers:
            self.attack.fit_trigger(context)
        if attackers:
            # Rows stay in the order of selection, which says nothing of who attacks.
            updates = np.empty((len(clients), len(self.weights)), np.float32)
            updates[~hostile] = trained
            updates[hostile], counts[hostile], attacking = self.coalition.forge(context)
        round_ = Round(number, self.weights, tuple(clients), updates, counts)
        decision = self.defence.review(self.links.uploaded(round_) if self.links else round_)
        self.weights = np.asarray(decision.weights, np.float32)
        if self.links:
            self.weights = self.links.sent(round_.weights, self.weights)
        self._read_standings()
        return Observation(round_, decision, self.attackers, attacking, self.server)

    def success(self, test: Examples) -> list[float]:
        """The backdoor's success on the current model, or nothing for any other attack."""
        if not isinstance(self.attack, Backdoor):
            return []
        triggered = self.attack.triggered(test, self.federation.inputs, self.coalition.memory)
        return [self.server.network.score(self.weights, triggered)]

    def scanned(self) -> dict[str, float]:
        """What a scan of the model finds. Where it finds the backdoor, the model is cleaned."""
        network, clean = self.server.network, self.federation.clean
        samples, loss = Samples.of((clean.x, clean.y), "clean set"), network.task.guard_loss
        weights = network.layout.split(self.weights)
        found = scan(CleanSet(Runner(network.module), samples, loss), weights)
        if not (isinstance(self.attack, Backdoor) and self.attackers - self.barred):
            return {"scan_wrong": float(found.suspect is not None)}
        target, test = self.attack.target, self.federation.test
        figures = {
            "scan_found": float(found.suspect == target),
            "scan_wrong": float(found.suspect not in (None, target)),
        }
        if found.suspect == target:
            before, copy = network.score(self.weights, test), cleaned(found, weights)
            self.weights = network.layout.join(copy)
            figures["cleaned_success"] = self.success(test)[0]
            figures["cleaning_cost"] = before - network.score(self.weights, test)
        return figures

    def _warm_up(self) -> None:
        """Rounds of FedAvg over the honest clients, which the defence does not see."""
        with closing(GuardDefence()) as fedavg:
            fedavg.start(self.server)
            for number in range(self.spec.warm_rounds):
                clients = self._select("warm", number, fedavg.standings(), absent=self.attackers)
                updates = self._train("warm", number, clients)
                round_ = Round(number, self.weights, tuple(clients), updates, self._counts(clients))
                self.weights = fedavg.review(round_).weights

    def _read_standings(self) -> None:
        barred = dict.fromkeys(self.barred, Standing.EXCLUDED)
        self.standings: dict[int, Standing] = {**self.defence.standings(), **barred}

    def _select(
        self, stream: str, number: int, standings: Mapping[int, Standing], absent: Collection[int]
    ) -> list[int]:
        """The order is over all clients, so runs that excluded the same ones choose the same."""
        order = self.spec.rng(stream, number).permutation(self.server.clients).tolist()
        return select([k for k in order if k not in absent], standings, self.federation.per_round)

    def _train(self, stream: str, number: int, clients: Sequence[int], noise: float = 0) -> Matrix:
        spec, federation, layout = self.spec, self.federation, self.server.network.layout
        jobs = [Job(federation.shards[k], spec.rng(stream, number, k), noise) for k in clients]
        updates = self.server.trainer.train(self.weights, jobs)
        if spec.noisy_site and federation.noisy_client in clients:
            row = clients.index(federation.noisy_client)
            for step in layout.split(updates[row, : layout.parameters]).values():
                deviation = spec.noisy_site * np.sqrt(np.mean(step**2))
                step += jobs[row].rng.normal(0, deviation, step.shape)
        return updates

    def _counts(self, clients: Sequence[int]) -> Array:
        return np.array([len(self.federation.shards[client]) for client in clients], np.int64)
