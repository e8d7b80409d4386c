"""A review's evidence: each figure with its meaning, its limit and the other updates' range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedwarden.policies.evidence import EvidenceField, Interval
from fedwarden.verdicts import Figures, Ruling
from fedwarden_operator.evidence_schemas import SCHEMAS, schema_name
from fedwarden_operator.formatting import class_label


@dataclass(frozen=True)
class Measurement:
    """One figure of one update."""

    name: str
    value: float
    field: EvidenceField
    others: Interval | None
    decided: bool

    @property
    def others_text(self) -> str:
        low, high = (f"{end:z.3g}" for end in self.others or (0, 0))
        span = f"all {low}" if low == high else f"{low} to {high}"
        return f"Others: {span}." if self.others else ""

    @property
    def informative(self) -> bool:
        """False if it decided nothing and every other update has the same value."""
        return self.decided or self.others != (self.value, self.value)


@dataclass(frozen=True)
class ClassTable:
    """Figures of one kind that have a value for each class."""

    fields: dict[str, EvidenceField]
    columns: dict[str, tuple[float, ...]]

    @property
    def meaning(self) -> str:
        return " ".join(field.meaning for field in self.fields.values() if field.meaning)

    def rows(self, classes: Sequence[str]) -> list[list[str]]:
        """With a header. The classes' names are used if there are as many."""
        rows = [
            [f"{value:z.3g}" for value in row] for row in zip(*self.columns.values(), strict=True)
        ]
        names = classes if len(classes) == len(rows) else ()
        return [
            ["Class", *(field.title for field in self.fields.values())],
            *([class_label(number, names), *row] for number, row in enumerate(rows)),
        ]


class Evidence:
    """The figures of one review. "The others" are those of its other accepted updates."""

    def __init__(self, ruling: Ruling, version: int) -> None:
        self.schema_name = schema_name(ruling.policy, version)
        self._ruling, schema = ruling, SCHEMAS.get(self.schema_name, {})
        hidden = {name for name, field in schema.items() if field is None}
        self._split = {
            name: split_evidence({k: v for k, v in one.evidence.items() if k not in hidden})
            for name, one in ruling.verdicts.items()
        }
        singles = {name for figures, _ in self._split.values() for name in figures}
        by_class = {name for _, figures in self._split.values() for name in figures}
        self.unlisted = {
            name: EvidenceField(name.replace("_", " ").capitalize())
            for name in sorted((singles | by_class) - schema.keys())
        }
        """The figures that the schema lacks."""
        self._fields = {name: field for name, field in schema.items() if field} | self.unlisted
        self.names = [name for name in self._fields if name in singles]
        """Of the single figures, in the order of reading."""
        self._ends = {name: self._ends_of(name) for name in self.names}

    def figures(self, client_id: str) -> dict[str, float]:
        return self._split[client_id][0]

    def others(self, name: str, client_id: str | None = None) -> Interval | None:
        """The range of a figure over the other accepted updates, if there are at least two."""
        values = [value for value, owner in self._ends[name] if owner != client_id]
        return (values[0], values[-1]) if len(values) >= 2 else None

    def applied(self, client_id: str) -> dict[str, EvidenceField]:
        """The figures by which the update was clipped, with the limit that applied to it."""
        verdict, found = self._ruling.verdicts[client_id], {}
        for name, value in self.figures(client_id).items():
            field, most = self._fields[name], value * verdict.scale
            if field.clipped and verdict.accepted and most < value and math.isfinite(most):
                limit = f"This update's limit was {most:.3g}, from the bound that its reason names."
                found[name] = replace(field, limit=limit, marks=(float(f"{most:.3g}"),))
        return found

    def deciding(self, client_id: str) -> list[str]:
        """The figures on which the verdict's reasons rest."""
        figures, found = self.figures(client_id), list(self.applied(client_id))
        for reason in self._ruling.verdicts[client_id].reasons:
            for name in self.names:
                span = self._fields[name].decides.get(reason.code)
                if span and span[0] <= figures.get(name, math.nan) <= span[1]:
                    found.append(name)
        return list(dict.fromkeys(found))

    def measurements(self, client_id: str) -> list[Measurement]:
        """Those that explain something, with the deciding ones first."""
        figures, deciding = self.figures(client_id), self.deciding(client_id)
        fields = self._fields | self.applied(client_id)
        names = (name for name in dict.fromkeys(deciding + self.names) if name in figures)
        found = (
            Measurement(
                name=name,
                value=figures[name],
                field=fields[name],
                others=self.others(name, client_id),
                decided=name in deciding,
            )
            for name in names
        )
        return [each for each in found if each.informative]

    def class_tables(self, client_id: str) -> list[ClassTable]:
        """Figures of one length whose names end in the same word are of one kind."""
        kinds: dict[tuple[str, int], ClassTable] = {}
        for name, values in self._split[client_id][1].items():
            table = kinds.setdefault((_ending(name), len(values)), ClassTable({}, {}))
            table.fields[name], table.columns[name] = self._fields[name], values
        return list(kinds.values())

    def _ends_of(self, name: str) -> list[tuple[float, str]]:
        """The two lowest and highest values with their clients, so that one can be left out."""
        accepted = (owner for owner, verdict in self._ruling.verdicts.items() if verdict.accepted)
        values = ((self.figures(owner).get(name, math.nan), owner) for owner in accepted)
        ranked = sorted(each for each in values if math.isfinite(each[0]))
        return ranked[:2] + ranked[2:][-2:]


def split_evidence(evidence: Figures) -> tuple[dict[str, float], Figures]:
    """The single figures, and those with a value for each class.

    The latter are named `class_*`, or end as such a one does, like `reference_losses`.
    """
    endings = {_ending(name) for name in evidence if name.startswith("class_")}
    singles, by_class = {}, {}
    for name, values in sorted(evidence.items()):
        if _ending(name) in endings:
            by_class[name] = values
        elif len(values) == 1:
            singles[name] = values[0]
        else:
            singles |= {f"{name} #{place}": value for place, value in enumerate(values, 1)}
    return singles, by_class


def _ending(name: str) -> str:
    return name.rpartition("_")[2]
