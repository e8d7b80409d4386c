"""Which of a data set's figures rest on too few rows to leave their site.

A figure rests on the rows in its denominator: a loss on all, and a sensitivity on the positive
ones. A figure is withheld too if a small count would follow from it by subtraction. So all figures
of single classes go together, since accuracy and sensitivity would give the specificity.
"""

from collections.abc import Collection

import numpy as np

from fedwarden.tasks.evaluator import Outcomes

_OF_CLASSES = {"auc", "macro_f1"}
_OF_TWO_CLASSES = {"sensitivity", "specificity"}


def withheld_metrics(outcomes: Outcomes, names: Collection[str], min_rows: int) -> set[str]:
    """Those of `names` that must stay, and any whose mere absence would tell of a class.

    What a user's own metric rests on is unknown, so it counts as resting on the rarest group.
    """
    objective = outcomes.objective
    if min_rows <= 1:
        return set()
    if objective.counted_rows(outcomes.targets) < min_rows:
        return set(names)
    if objective.rarest_group(outcomes.targets) >= min_rows:
        return set()
    withheld = set(names) - objective.of_all_rows
    if objective.classes:
        withheld |= _OF_CLASSES | (_OF_TWO_CLASSES if objective.classes == 2 else set())
        # The accuracy of a model that nearly always gives one answer is the count of that class.
        answers = np.bincount(outcomes.summaries.argmax(axis=1))
        if answers.sum() - answers.max() < min_rows:
            withheld.add("accuracy")
    return withheld
