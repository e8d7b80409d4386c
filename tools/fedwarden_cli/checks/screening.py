"""Trying the screen on the federation's own images."""

from fedwarden.data import Dataset
from fedwarden.data.images import holds_bytes, looks_like_images
from fedwarden.errors import InputError
from fedwarden.waffle import Screen
from fedwarden.waffle.pixels import Images, PixelRange
from fedwarden_cli.checks.report import CheckReport


def screen_clean_set(
    screen: Screen, clean: Dataset, scale: PixelRange | None, part: str, report: CheckReport
) -> None:
    scale = None if holds_bytes(clean.x) else scale
    if scale is None and looks_like_images(clean.x):
        try:
            Images.of(clean.x)
        except InputError as error:
            # The detector never embeds its clean set, so it starts without knowing the scale.
            report.add("warning", part, f"The screen was not tried on the clean set. {error}")
            return
    screen_data(screen, clean, scale, "the clean set", part, report)


def screen_data(
    screen: Screen,
    data: Dataset,
    scale: PixelRange | None,
    what: str,
    part: str,
    report: CheckReport,
) -> None:
    try:
        screening = screen.judge(screen.embed(data.x, pixel_range=scale))
    except InputError as error:
        raise InputError(f"The screen cannot judge {what}: {error}") from error
    outcome = f"accepts {what}, with a remark" if screening.accepted else f"refuses {what}"
    for reason in screening.reasons:
        report.add("warning", part, f"The screen {outcome}. {reason.message}")
