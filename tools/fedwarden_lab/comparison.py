"""The experiment that compares defences under attack, with its two reference rows."""

from dataclasses import asdict, replace

from fedwarden.errors import InputError
from fedwarden_lab.attacks import Backdoor, make_attack
from fedwarden_lab.defences import make_defence
from fedwarden_lab.kinds import Kind, Metric, Point
from fedwarden_lab.models import MODELS
from fedwarden_lab.options import find
from fedwarden_lab.simulator import simulate
from fedwarden_lab.spec import HONEST_ONLY, RunSpec

METRICS = {
    "accuracy": Metric("Accuracy, %"),
    "gap": Metric("Gap to honest-only FedAvg, points", higher_is_better=False),
    "loss": Metric("Test loss", 1, 3, higher_is_better=False),
    "worst_class_accuracy": Metric("Worst-class accuracy, %"),
    "success": Metric("Backdoor's success, %", higher_is_better=False),
    "lifespan": Metric("Backdoor's lifespan, rounds", 1, 0, higher_is_better=False),
    "scan_found": Metric("Backdoors that a scan finds, %", digits=0),
    "scan_wrong": Metric("Scans that name a wrong class, %", digits=0, higher_is_better=False),
    "caught": Metric("Attacking updates caught, %"),
    "honest_flagged": Metric("Honest updates flagged, %", higher_is_better=False),
    "attackers_excluded": Metric("Attackers excluded at the end", 1),
    "honest_excluded": Metric("Honest clients excluded at the end", 1, higher_is_better=False),
}


def check(spec: RunSpec) -> None:
    find(spec.model, MODELS, "model")
    make_attack(spec.attack)
    make_defence(spec)
    if spec.defence.label in ("none", HONEST_ONLY) and spec.defence.label != spec.defence.name:
        raise InputError(f"{spec.defence.label!r} is the label of a reference row: choose another.")


def _honest_only(spec: RunSpec) -> RunSpec:
    """A backdoor stays in the spec, so that its trigger is tried on a model that never saw it."""
    if isinstance(make_attack(spec.attack), Backdoor):
        return spec.reference().replace(attack=spec.attack)
    return spec.reference()


def _undefended(spec: RunSpec) -> RunSpec:
    if not spec.attacker_count:  # Without attackers, the two reference rows are one run.
        return spec.reference()
    return spec.replace(defence="none", screen="off", use_clean_set=True)


def with_references(points: list[Point[RunSpec]]) -> list[Point[RunSpec]]:
    """Put honest-only FedAvg and no defence first, wherever the grid does not have them."""
    honest = [Point(_honest_only(p.spec), {**p.place, "defence": HONEST_ONLY}) for p in points]
    undefended = [
        Point(
            _undefended(point.spec),
            {**point.place, "defence": "none"}
            | ({"screen": "off"} if "screen" in point.place else {}),
        )
        for point in points
    ]
    by_place = {frozenset(each.place.items()): each for each in (*honest, *undefended, *points)}
    return [replace(each, reference=_honest_only(each.spec)) for each in by_place.values()]


KIND = Kind(
    spec=RunSpec,
    run=lambda spec, data, device: asdict(simulate(spec, data, device=device)),
    metrics=METRICS,
    rows=("defence",),
    columns="attack",
    check=check,
    complete=with_references,
)
