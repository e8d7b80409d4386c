"""An update as one vector of integers modulo 2⁶⁴: the parameters' differences, then the buffers'.

Each of the two parts has a unit of its own, which brings its L2 norm to `NORM`. So the precision
does not depend on how far a site trains, and the unit tells only the norm.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from fedwarden.layout import Layout
from fedwarden.tensors import Arrays

NORM = 2**30
PARTS = ("parameters", "buffers")
MASKED, SEALED = "masked", "sealed"
"""The two tensors of an upload."""
SEALED_BYTES = 96


@dataclass(frozen=True)
class Packing:
    """Where each averaged tensor lies in the vector. All parties derive it from the model."""

    layout: Layout
    spans: Mapping[str, slice]
    size: int

    @classmethod
    def of(cls, base: Arrays, buffers: Collection[str]) -> "Packing":
        layout, spans, size = Layout.of(base, buffers), {}, 0
        for name in layout.floats:
            spans[name] = slice(size, size := size + base[name].size)
        return cls(layout, spans, size)

    @property
    def parts(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.layout.parameters, self.layout.buffers

    def edges(self, part: int) -> list[int]:
        """Where that part's tensors begin, and where its last one ends."""
        start = sum(_length(self.spans[name]) for names in self.parts[:part] for name in names)
        return [start, *(self.spans[name].stop for name in self.parts[part])]

    @property
    def upload_form(self) -> Arrays:
        """Tensors with the shapes and dtypes of an upload, which take no memory."""
        return {
            MASKED: np.broadcast_to(np.uint64(0), self.size),
            SEALED: np.broadcast_to(np.uint8(0), SEALED_BYTES),
        }


def _length(span: slice) -> int:
    return int(span.stop - span.start)
