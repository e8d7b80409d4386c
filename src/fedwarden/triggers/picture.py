"""The picture of a suspected trigger, cut down to a few cells, since it may hold a site's data."""

from dataclasses import dataclass

import numpy as np

from fedwarden.tensors import Array

KEY = "trigger"
"""Its name in a verdict's evidence."""
_SIDE = 32
_MOST_MARKED = 1 / 16
_LEAST_HELD = 0.5
"""The share of a pattern's energy that its marks must hold. An image's is spread far wider."""
_FAINTEST = 0.1
"""Of the strongest cell's energy."""


@dataclass(frozen=True)
class Picture:
    """A coarse grid over the image, in which a few cells are lighter or darker."""

    height: int
    width: int
    marks: tuple[int, ...]
    """Cells, counted row by row from 1, and negative where they are darker."""

    @classmethod
    def of(cls, pattern: Array) -> "Picture | None":
        """From a change of an image, with channels first or last. None unless it is compact."""
        if pattern.ndim not in (2, 3):
            return None
        planes = (
            np.moveaxis(pattern, np.argmin(pattern.shape), 0) if pattern.ndim == 3 else [pattern]
        )
        shades, energies = _coarse(np.sum(planes, axis=0)), _coarse(np.square(planes).sum(axis=0))
        energy = energies.ravel()
        cells = np.argsort(-energy, kind="stable")[: int(_MOST_MARKED * energy.size)]
        if not energy[cells].sum() > _LEAST_HELD * energy.sum():
            return None
        cells = np.sort(cells[energy[cells] >= _FAINTEST * energy.max()])
        marks = np.where(shades.ravel()[cells] < 0, -1, 1) * (cells + 1)
        height, width = shades.shape
        return cls(height, width, tuple(marks.tolist()))

    @classmethod
    def read(cls, figures: tuple[float, ...]) -> "Picture | None":
        """None for figures that are no picture, such as another policy's of that name."""
        if len(figures) < 3 or not all(float(one).is_integer() for one in figures):
            return None
        height, width, *marks = map(int, figures)
        fits = 0 < min(height, width) <= max(height, width) <= _SIDE
        inside = all(0 < abs(mark) <= height * width for mark in marks)
        return cls(height, width, tuple(marks)) if fits and inside else None

    @property
    def figures(self) -> tuple[float, ...]:
        return tuple(map(float, (self.height, self.width, *self.marks)))

    @property
    def rows(self) -> list[str]:
        """As text: `#` is lighter, `o` darker, and `.` unchanged."""
        cells = ["."] * (self.height * self.width)
        for mark in self.marks:
            cells[abs(mark) - 1] = "#" if mark > 0 else "o"
        return ["".join(cells[at : at + self.width]) for at in range(0, len(cells), self.width)]


def _coarse(plane: Array) -> Array:
    for axis, size in enumerate(plane.shape):
        cells = min(size, _SIDE)
        plane = np.add.reduceat(plane, np.arange(cells) * size // cells, axis)
    return plane
