"""The experiments that compare defences under attack, with their two reference rows."""

from dataclasses import asdict, replace

from fedwarden.errors import InputError
from fedwarden_lab.attacks import Backdoor, make_attack, require_suitable
from fedwarden_lab.defences import make_defence
from fedwarden_lab.kinds import Kind, Metric, Point
from fedwarden_lab.models import MODELS
from fedwarden_lab.natural.spec import NaturalSpec
from fedwarden_lab.options import find
from fedwarden_lab.simulator import simulate
from fedwarden_lab.spec import HONEST_ONLY, RunSpec, SimulationSpec

METRICS = {
    "accuracy": Metric("Accuracy, %"),
    "gap": Metric("Gap to honest-only FedAvg, points", higher_is_better=False),
    "loss": Metric("Test loss", 1, 3, higher_is_better=False),
    "worst_class_accuracy": Metric("Worst-class accuracy, %"),
    "success": Metric("Backdoor's success, %", higher_is_better=False),
    "lifespan": Metric("Backdoor's lifespan, rounds", 1, 0, higher_is_better=False),
    "scan_found": Metric("Backdoors that a scan finds, %", digits=0),
    "scan_wrong": Metric("Scans that name a wrong class, %", digits=0, higher_is_better=False),
    "cleaned_success": Metric("Backdoor's success after cleaning, %", higher_is_better=False),
    "cleaning_cost": Metric("Accuracy lost to cleaning, points", higher_is_better=False),
    "caught": Metric("Attacking updates caught, %"),
    "honest_flagged": Metric("Honest updates flagged, %", higher_is_better=False),
    "attackers_excluded": Metric("Attackers excluded at the end", 1),
    "attackers_out": Metric("Attackers excluded at the end, %"),
    "honest_excluded": Metric("Honest clients excluded at the end", 1, higher_is_better=False),
    "honest_ever_excluded": Metric("Honest clients ever excluded", 1, higher_is_better=False),
    "honest_sites": Metric("Honest clients", 1, 0),
}
NATURAL_METRICS = {
    "gap": METRICS["gap"],  # The first metric is the one that the command prints.
    **METRICS,
    "accuracy": Metric("Score, %"),
    "honest_excluded": METRICS["honest_ever_excluded"],
    "site_accuracy": Metric("Score, mean over sites, %"),
    "site_gap": Metric("Gap, mean over sites, points", higher_is_better=False),
    "covered_accuracy": Metric("Score on the clean set's source, %"),
    "covered_gap": Metric("Gap on the clean set's source, points", higher_is_better=False),
    "uncovered_accuracy": Metric("Score at the other sources' sites, %"),
    "uncovered_gap": Metric("Gap at the other sources' sites, points", higher_is_better=False),
}


def check(spec: SimulationSpec) -> None:
    if isinstance(spec, RunSpec):
        find(spec.model, MODELS, "model")
    if isinstance(spec, NaturalSpec):
        require_suitable(spec, spec.definition.task, spec.definition.inputs)
    make_attack(spec.attack)
    make_defence(spec, expected_attackers=0)
    if spec.defence.label in ("none", HONEST_ONLY) and spec.defence.label != spec.defence.name:
        raise InputError(f"{spec.defence.label!r} is the label of a reference row: choose another.")


def honest_only(spec: SimulationSpec) -> SimulationSpec:
    """A backdoor stays in the spec, so that its trigger is tried on a model that never saw it."""
    if isinstance(make_attack(spec.attack), Backdoor):
        return spec.reference().replace(attack=spec.attack)
    return spec.reference()


def undefended(spec: SimulationSpec) -> SimulationSpec:
    """Without attackers, the two reference rows are one run."""
    return spec.undefended() if spec.attacked else spec.reference()


def with_references(points: list[Point[SimulationSpec]]) -> list[Point[SimulationSpec]]:
    """Put honest-only FedAvg and no defence first, wherever the grid does not have them."""
    honest = [Point(honest_only(p.spec), {**p.place, "defence": HONEST_ONLY}) for p in points]
    plain = [
        Point(
            undefended(point.spec),
            {**point.place, "defence": "none"}
            | ({"screen": "off"} if "screen" in point.place else {}),
        )
        for point in points
    ]
    by_place = {frozenset(each.place.items()): each for each in (*honest, *plain, *points)}
    return [replace(each, reference=honest_only(each.spec)) for each in by_place.values()]


KIND = Kind[SimulationSpec](
    spec=RunSpec,
    run=lambda spec, data, device: asdict(simulate(spec, data, device=device)),
    metrics=METRICS,
    rows=("defence",),
    columns="attack",
    check=check,
    complete=with_references,
)
NATURAL = replace(KIND, spec=NaturalSpec, metrics=NATURAL_METRICS)
