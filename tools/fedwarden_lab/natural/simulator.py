"""One run on a natural federation, through the review that the detector serves."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from fedwarden import LocalGuard, Review, Standing, Update, admin
from fedwarden_lab.natural.files import Source
from fedwarden_lab.natural.sites import LocalTraining, Tensors, first_model
from fedwarden_lab.natural.spec import NaturalSpec
from fedwarden_lab.outcome import Tally
from fedwarden_lab.spec import HONEST_ONLY

LAST_ROUNDS = 5
_FACTORS = {"reverse": -1.0, "boost": -10.0}


@dataclass(frozen=True)
class NaturalScores:
    """What a run reports."""

    accuracy: float
    """The federation's own score on its test rows, as a mean over the last rounds."""
    caught: float | None
    honest_flagged: float | None
    attackers_out: float | None
    """The share of attackers that are not active at the end."""
    honest_excluded: int
    """How many honest sites were ever excluded."""
    honest_sites: int


def simulate(
    spec: NaturalSpec,
    source: Source,
    device: str = "cpu",
    observe: Callable[[Review, Collection[str]], None] | None = None,
) -> NaturalScores:
    """`observe` is shown each review and the attackers' ids, which no defence sees."""
    run = NaturalRun(spec, source)
    honest = [name for name in run.sites if name not in run.attackers]
    with LocalGuard(policy="none") as plain:
        for number in range(spec.warm_rounds):
            run.play(plain, honest, spec.rng("warm", number))
    late = str(spec.rng("late").choice(spec.study.uncovered[-1:] or honest))
    members = honest if spec.defence.name == HONEST_ONLY else list(run.sites)
    rounds = spec.rounds or spec.study.rounds
    attacks, updates, scores, out = Tally(), Tally(), [], set()
    with run.guard(device) as guard, np.errstate(all="ignore"):
        for site in spec.study.uncovered if spec.vouched else ():
            admin.vouch(guard.store, "default", str(site), operator="lab", reason="Its equipment.")
        for number in range(1, rounds + 1):
            present = [name for name in members if name != late or number >= spec.late_round]
            review = run.play(guard, present, spec.rng("round", number))
            rejected = [name for name, verdict in review.verdicts.items() if not verdict.accepted]
            attacks.count(review.verdicts.keys() & run.attackers, rejected)
            updates.count(review.verdicts.keys() - run.attackers, rejected)
            out |= {n for n, one in review.verdicts.items() if one.standing is not Standing.ACTIVE}
            if observe:
                observe(review, run.attackers)
            if number > rounds - LAST_ROUNDS:
                scores.append(run.training.score(run.weights, run.test))
        stopped = [one is not Standing.ACTIVE for one in guard.standings(run.attackers).values()]
    return NaturalScores(
        accuracy=float(np.mean(scores)),
        caught=attacks.rate,
        honest_flagged=updates.rate,
        attackers_out=float(np.mean(stopped)) if stopped else None,
        honest_excluded=len(out - run.attackers),
        honest_sites=len(honest),
    )


class NaturalRun:
    """The sites, who among them attacks, the clean set, and the global model."""

    def __init__(self, spec: NaturalSpec, source: Source) -> None:
        self.spec, study = spec, spec.study
        source = study.prepare(source, spec.rng("data"))
        train, test = source.train, source.test
        sites, apart = np.unique(train.site), [*study.uncovered, *spec.faulty]
        drawn = spec.rng("attackers").permutation(np.setdiff1d(sites, apart))
        count = max(1, int(spec.attackers * len(sites))) * (spec.attack != "none")
        self.attackers = {str(site) for site in (*drawn[:count], *spec.faulty)}
        self._noisy = str(drawn[-1]) if spec.noisy_site else None
        trusted = spec.rng("clean").permutation(np.flatnonzero(~np.isin(train.site, apart)))
        self.clean = train[trusted[: study.clean]]
        rest = train[np.setdiff1d(np.arange(len(train)), trusted[: study.clean])]
        self.sites = {str(site): rest[rest.site == site] for site in sites}
        scored = np.setdiff1d(study.uncovered or sites, spec.faulty)
        self.test = test[np.isin(test.site, scored)]
        self.model = first_model(study, rest, spec.rng("model"))
        self.training = LocalTraining(study, self.model, spec.privacy_noise)
        self.weights = self.training.weights()

    def guard(self, device: str) -> LocalGuard:
        policy = self.spec.policy()
        if policy.name == "none" or not self.spec.use_clean_set:
            return LocalGuard(policy=policy)
        clean, loss = (self.clean.x, self.clean.y), self.spec.study.goal.for_guard
        return LocalGuard(self.model, clean, loss=loss, policy=policy, device=device)

    def play(self, guard: LocalGuard, present: Collection[str], rng: np.random.Generator) -> Review:
        """Active sites fill the round's places, and probationers train in addition."""
        streams = dict(zip(self.sites, rng.spawn(len(self.sites)), strict=True))
        order = [name for name in rng.permutation(list(self.sites)).tolist() if name in present]
        standings = guard.standings(order)
        chosen = [name for name in order if standings[name] is Standing.ACTIVE]
        chosen = chosen[: self.spec.study.per_round or None]
        chosen += [name for name in order if standings[name] is Standing.PROBATION]
        updates = [Update(n, self._sent(n, streams[n]), len(self.sites[n])) for n in chosen]
        review = guard.review(self.weights, updates)
        self.weights = review.weights
        return review

    def _sent(self, name: str, rng: np.random.Generator) -> Tensors:
        study, rows = self.spec.study, self.sites[name]
        attack = self.spec.attack if name in self.attackers else "none"
        if attack == "mislabel":
            rows = replace(rows, y=study.goal.mislabel(rows.y))
        sent = self.training.train(self.weights, rows, rng, study.steps)
        for key in (key for key, _ in self.model.named_parameters() if key in sent):
            step = _FACTORS.get(attack, 1) * (sent[key] - self.weights[key])
            if name == self._noisy:
                step += rng.normal(0, self.spec.noisy_site * np.sqrt(np.mean(step**2)), step.shape)
            sent[key] = self.weights[key] + step
        return sent
