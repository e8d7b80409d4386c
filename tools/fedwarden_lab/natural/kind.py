"""The experiment on natural federations, with its two reference rows."""

from dataclasses import asdict, replace

from fedwarden_lab.comparison import METRICS
from fedwarden_lab.kinds import Kind, Metric, Point
from fedwarden_lab.natural.simulator import simulate
from fedwarden_lab.natural.spec import NaturalSpec
from fedwarden_lab.spec import HONEST_ONLY


def _undefended(spec: NaturalSpec) -> NaturalSpec:
    if spec.attack == "none" and not spec.faulty:
        return spec.reference()
    return spec.replace(defence="none", use_clean_set=True)


def _with_references(points: list[Point[NaturalSpec]]) -> list[Point[NaturalSpec]]:
    honest = [Point(p.spec.reference(), {**p.place, "defence": HONEST_ONLY}) for p in points]
    undefended = [Point(_undefended(p.spec), {**p.place, "defence": "none"}) for p in points]
    by_place = {frozenset(each.place.items()): each for each in (*honest, *undefended, *points)}
    return [replace(each, reference=each.spec.reference()) for each in by_place.values()]


KIND = Kind(
    spec=NaturalSpec,
    run=lambda spec, data, device: asdict(simulate(spec, data, device)),
    metrics={
        **{name: METRICS[name] for name in ("gap", "caught", "honest_flagged")},
        "accuracy": Metric("Score, %"),
        "attackers_out": Metric("Attackers excluded at the end, %"),
        "honest_excluded": Metric("Honest sites ever excluded", 1, higher_is_better=False),
        "honest_sites": Metric("Honest sites", 1, 0),
    },
    rows=("defence",),
    columns="attack",
    check=NaturalSpec.policy,
    complete=_with_references,
)
