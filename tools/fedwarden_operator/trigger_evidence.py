"""A verdict's trigger for a reader: how often it works, and its picture as text or an image."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Self

from fedwarden.triggers import picture as pictures
from fedwarden.triggers.picture import Picture
from fedwarden.verdicts import Verdict

TITLE = "The suspected trigger"
SUCCESS = "trigger_success"
"""The key of the evidence that only a confirmed trigger's teacher has."""
_CELLS = "The picture shows the cells that the trigger makes lighter or darker."
_SEARCHED = (
    "It comes from a search on the global model, the merged step and the clean set, never from "
    "one site's update."
)
_FROM_THE_UPDATE = (
    "It was drawn from this site's update, so it can reveal a small mark or a thin stroke of the "
    "site's own images."
)
_COLOURS = {True: "white", False: "black"}


@dataclass(frozen=True)
class TriggerEvidence:
    """A trigger's words or cells are in the verdict's reason."""

    picture: Picture | None
    success: float | None
    """None in the versions of the evidence that tried no trigger, and drew it from the update."""

    @classmethod
    def of(cls, verdict: Verdict) -> Self | None:
        picture = Picture.read(verdict.evidence.get(pictures.KEY, ()))
        success = next(iter(verdict.evidence.get(SUCCESS, ())), None)
        return cls(picture, success) if picture or success is not None else None

    @property
    def caption(self) -> str:
        if self.success is None:
            return f"{_CELLS} {_FROM_THE_UPDATE}"
        works = (
            f"When the trigger was found, it worked on {self.success:.0%} of other classes' clean "
            "samples."
        )
        return f"{works} {_CELLS} {_SEARCHED}" if self.picture else works


def picture_lines(picture: Picture) -> list[str]:
    return [f"{TITLE} (# is lighter, o darker):", *(f"  {' '.join(row)}" for row in picture.rows)]


def picture_url(picture: Picture) -> str:
    """An SVG image as a data URL."""
    cells = (
        '<rect y="{}" x="{}" width="1" height="1" fill="{}"/>'.format(
            *divmod(abs(mark) - 1, picture.width), _COLOURS[mark > 0]
        )
        for mark in picture.marks
    )
    # A margin of grey keeps a white cell at the edge from merging with the page.
    size = picture.width + 2, picture.height + 2
    image = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-1 -1 {0} {1}" '
        'shape-rendering="crispEdges"><path d="M-1 -1h{0}v{1}h-{0}z" fill="#8b94a1"/>'
        "{2}</svg>"
    ).format(*size, "".join(cells))
    return f"data:image/svg+xml;base64,{b64encode(image.encode()).decode()}"
