"""The pictures of a sheet: each cell's seeds, and its mean learning curves."""

import io
import math
from typing import Any

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden_lab.experiment import Experiment
from fedwarden_lab.spec import HONEST_ONLY
from fedwarden_lab.tables import Sheet

with needs_extra("lab"):
    import matplotlib
    from matplotlib.figure import Figure

PANELS_A_ROW = 3
REFERENCE_STYLES = {HONEST_ONLY: ("black", "--"), "none": ("0.55", ":")}
_CURVES = {
    "curves": ("curve", "Accuracy, %"),
    "success": ("success_curve", "Backdoor's success, %"),
}
# Labels are the user's text, so a dollar sign must not start a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.alpha": 0.3,
}


def draw(experiment: Experiment, sheet: Sheet) -> dict[str, bytes]:
    """PNG files by the ending of their names."""
    with matplotlib.rc_context(_STYLE):
        figures = {"seeds": _seeds(experiment, sheet)}
        for name, (key, label) in _CURVES.items():
            if any(sheet.values(*cell, key) for cell in sheet.cells):
                figures[name] = _curves(sheet, key, label)
        images = {}
        for name, figure in figures.items():
            figure.suptitle("\n".join(filter(None, [experiment.title, sheet.title])), wrap=True)
            figure.savefig(file := io.BytesIO(), format="png", dpi=120)
            images[name] = file.getvalue()
        return images


def _seeds(experiment: Experiment, sheet: Sheet) -> Figure:
    """The first metric, or all if they are the columns: a dot a seed, and a bar at their mean."""
    metrics, rows = experiment.kind.metrics, sheet.rows
    panels = [(column, experiment.metrics[0]) for column in sheet.columns]
    if experiment.columns == "metric":
        panels = [("", name) for name in experiment.metrics]
    figure, axes = _panels(len(panels), 0.9 + 0.24 * len(rows))
    for panel, (column, name) in zip(axes, panels, strict=True):
        for index, row in enumerate(rows):
            values = np.array(sheet.values(row, column, name)) * metrics[name].scale
            colour = _style(sheet, row)[0]
            if len(values) and np.isfinite(values).all():
                panel.plot(values, [index] * len(values), "o", color=colour, alpha=0.6, ms=4)
                panel.plot(values.mean(), index, "|", color=colour, ms=12, mew=2)
            elif len(values):
                panel.text(
                    0.99, index, "diverged", transform=panel.get_yaxis_transform(), ha="right"
                )
        panel.set(title=column, xlabel=metrics[name].title, ylim=(len(rows) - 0.5, -0.5))
        panel.set_yticks(range(len(rows)), rows)
    return figure


def _curves(sheet: Sheet, key: str, label: str) -> Figure:
    figure, axes = _panels(len(sheet.columns), 2.8)
    lines = {}
    for panel, column in zip(axes, sheet.columns, strict=True):
        for row in sheet.rows:
            if curves := sheet.values(row, column, key):
                rounds, shares = np.mean(curves, axis=0).T
                colour, dashes = _style(sheet, row)
                (lines[row],) = panel.plot(rounds, 100 * shares, color=colour, ls=dashes, lw=1.3)
        panel.set(title=column, xlabel="Round")
    figure.supylabel(label, fontsize=9)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _panels(count: int, height: float) -> tuple[Figure, list[Any]]:
    across = min(count, PANELS_A_ROW)
    down = math.ceil(count / across)
    figure = Figure((max(7, 1.5 + 3.2 * across), 0.9 + height * down), layout="constrained")
    axes = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for panel in axes:
        panel.grid()
    for panel in axes[count:]:
        panel.remove()
    return figure, axes[:count]


def _style(sheet: Sheet, row: str) -> tuple[str, str]:
    if row in REFERENCE_STYLES:
        return REFERENCE_STYLES[row]
    turn, colour = divmod(
        [each for each in sheet.rows if each not in REFERENCE_STYLES].index(row), 10
    )
    return f"C{colour}", ("-", "-.")[turn % 2]
