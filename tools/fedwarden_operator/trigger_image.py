"""A suspected trigger for a reader: as text, and as an image."""

from base64 import b64encode

from fedwarden.policies.hardened.backdoor import trigger
from fedwarden.policies.hardened.backdoor.trigger import Trigger
from fedwarden.verdicts import Verdict

TITLE = "The suspected trigger"
CAPTION = (
    "The cells that the trigger makes lighter or darker. For a convolutional model the picture is "
    "blurred. Only a compact pattern is drawn, without shades, so it can reveal at most a small "
    "mark or a thin stroke of a site's own images."
)
_COLOURS = {True: "white", False: "black"}


def picture_of(verdict: Verdict) -> Trigger | None:
    return Trigger.read(verdict.evidence.get(trigger.KEY, ()))


def picture_lines(picture: Trigger) -> list[str]:
    return [f"{TITLE} (# is lighter, o darker):", *(f"  {' '.join(row)}" for row in picture.rows)]


def picture_url(picture: Trigger) -> str:
    """An SVG image as a data URL."""
    cells = (
        '<rect y="{}" x="{}" width="1" height="1" fill="{}"/>'.format(
            *divmod(abs(mark) - 1, picture.width), _COLOURS[mark > 0]
        )
        for mark in picture.marks
    )
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {picture.width} {picture.height}" '
        f'shape-rendering="crispEdges"><rect width="100%" height="100%" fill="#8b94a1"/>'
        f"{''.join(cells)}</svg>"
    )
    return f"data:image/svg+xml;base64,{b64encode(image.encode()).decode()}"
