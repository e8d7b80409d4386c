"""A round's updates, read once and validated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedwarden.layout import Layout
from fedwarden.measure.sketches import sketch_sums
from fedwarden.numerics.average import Average
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.engine import fastest
from fedwarden.numerics.executors import Executor
from fedwarden.numerics.geometry import shares
from fedwarden.numerics.measurable import Measurable
from fedwarden.review.arrivals import Arrivals
from fedwarden.review.validation import value_faults
from fedwarden.tensors import Arrays
from fedwarden.updates import Update, first_of_each
from fedwarden.verdicts import Reason


@dataclass(frozen=True)
class Submissions:
    """A round's updates after validation, which does not depend on the stored state."""

    updates: Mapping[str, Update]
    """Each client's first update, in the order of the ids."""
    repeats: Mapping[str, int]
    faults: Mapping[str, Reason]
    rows: Mapping[str, int]
    """The row in `deltas` of each well-formed update that was trained on something."""
    deltas: Measurable

    @classmethod
    def of(
        cls,
        base: Arrays,
        layout: Layout,
        updates: Sequence[Update],
        executor: Executor | None = None,
        *,
        average: Average | None = None,
        sample_key: bytes | None = None,
        with_gram: bool = False,
        arrivals: Arrivals | None = None,
    ) -> "Submissions":
        """From the first pass, which also fills `average` and takes the sketches of that key.

        `arrivals` has made that pass already.
        """
        sound, count = readable(updates), len(first_of_each(updates))
        members, executor = [one.weights for one in sound], executor or fastest(base, count)
        deltas = Deltas(base, members, layout, executor=executor, average=average)
        if arrivals and sound:
            deltas = arrivals.surveyed(deltas, [update.client_id for update in sound])
        else:
            averaged = average and len(sound) == count
            deltas = deltas.surveyed(
                shares([update.num_examples for update in sound]) if averaged else None,
                sketch_sums(deltas, sample_key) if sample_key else None,
                with_gram=with_gram,
            )
        return cls.measured(updates, deltas, value_faults(deltas))

    @classmethod
    def measured(
        cls, updates: Sequence[Update], deltas: Measurable, found: Mapping[int, Reason]
    ) -> "Submissions":
        """`deltas` are the `readable` updates, and `found` the faults in their values, by row."""
        first = dict(sorted(first_of_each(updates).items()))
        faults = {name: update.fault for name, update in first.items() if update.fault}
        names = [update.client_id for update in readable(updates)]
        faults |= {names[row]: fault for row, fault in found.items()}
        rows = {
            name: row
            for row, name in enumerate(names)
            if name not in faults and first[name].num_examples
        }
        return cls(first, Counter(update.client_id for update in updates), faults, rows, deltas)


def readable(updates: Sequence[Update]) -> list[Update]:
    """Each client's first update unless it has a fault, in the order of the ids."""
    return [update for _, update in sorted(first_of_each(updates).items()) if not update.fault]
