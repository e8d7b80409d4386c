"""Which folders are splits, which are classes, and which files are their images."""

import errno
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedwarden.data.data_warnings import warn_about
from fedwarden.data.formats import SPLITS
from fedwarden.data.labels import class_names, numbered
from fedwarden.errors import InputError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_SPLITS = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
_CLUTTER = {"thumbs.db", "desktop.ini", "icon\r", "@eadir", "__macosx", "__pycache__"}


@dataclass
class _Listing:
    """What lies directly in a folder, less what systems leave there."""

    path: Path
    folders: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        for entry in sorted(self.path.iterdir()):
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            if entry.name.startswith("__"):
                self.others.append(entry)
            elif entry.is_dir():
                self.folders.append(entry)
            else:
                (self.images if entry.suffix.lower() in SUFFIXES else self.others).append(entry)

    @property
    def names(self) -> set[str]:
        return set(class_names(folder.name for folder in self.folders))

    @property
    def split(self) -> str | None:
        return _SPLITS.get(self.path.name.lower())

    def descend(self, above: tuple[Path, ...] = ()) -> Iterator["_Listing"]:
        """This folder and all below it, also behind links."""
        if (real := self.path.resolve()) in above:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(self.path))
        yield self
        for folder in self.folders:
            yield from _Listing(folder).descend((*above, real))


def find_images(
    root: Path, split: str, classes: Sequence[str] | None
) -> tuple[list[tuple[Path, str]], list[str] | None]:
    """Each image with its folder's name, and the classes in order unless they are numbers.

    `classes` are those that the caller expects, which settles what the folders leave open.
    """
    top, expected = _Listing(root), set(class_names(classes or ()))
    parts = [_Listing(folder) for folder in top.folders]
    chosen, names, outside = top, sorted(top.names), top.images
    if not top.names <= expected and _are_splits(parts):
        chosen = _choose(parts, split)
        names = _classes_of_all(chosen, parts)
        outside = [*outside, *(part.path for part in parts if not part.split), *chosen.images]
        parts = [_Listing(folder) for folder in chosen.folders]

    found: list[tuple[Path, str]] = []
    # Notes and lists may well lie beside the classes. A folder or a broken link may be one.
    skipped, empty = [path for path in chosen.others if not path.is_file()], []
    for part in parts:
        below = list(part.descend((chosen.path.resolve(),)))
        images = sorted(image for listing in below for image in listing.images)
        found += [(image, part.path.name) for image in images]
        skipped += [other for listing in below for other in listing.others]
        empty += [] if images else [part.path]
    if not found:
        raise InputError(
            f"It holds no images in a subfolder for each class (files {', '.join(SUFFIXES)})."
        )

    def warn(what: str, paths: Sequence[Path]) -> None:
        warn_about(root, what, [path.relative_to(root) for path in paths])

    warn("These are skipped, since they are outside the split's class folders", outside)
    warn("These are skipped, since they lack an image's suffix", skipped)
    if not expected:
        warn("These folders hold no image, and count as classes", empty)
        if _all_alike(parts):
            what = (
                "These folders are read as the classes, but their subfolders may be the real ones"
            )
            warn(what, [part.path for part in parts])
    return found, None if numbered(names) else names


def _are_splits(parts: Sequence[_Listing]) -> bool:
    """A class may be called "train" or "valid" too, but then it mostly holds images itself."""
    if parts and all(part.split for part in parts):
        return True
    return any(
        part.split == "train" or other.split or other.names & part.names
        for part in parts
        if part.split and len(part.folders) > len(part.images)
        for other in parts
        if other is not part
    )


def _choose(parts: Sequence[_Listing], split: str) -> _Listing:
    wanted = _SPLITS.get(split.lower(), split.lower())
    chosen = [part for part in parts if (part.split or part.path.name.lower()) == wanted]
    if len(chosen) != 1:
        problem = "more than one" if chosen else "no"
        raise InputError(
            f"It has {problem} split {split!r} among {[part.path.name for part in parts]}."
        )
    return chosen[0]


def _classes_of_all(chosen: _Listing, parts: Sequence[_Listing]) -> list[str]:
    """The classes of every split, so that one that lacks a class numbers the others alike."""
    first = next((part for part in parts if part.split == "train"), chosen).names
    # A split that shares no class holds unlabelled images, as in `test/unknown`.
    shared = first.union(*(part.names for part in parts if part.split and part.names & first))
    return sorted(shared) + sorted(chosen.names - shared)


def _all_alike(parts: Sequence[_Listing]) -> bool:
    """Whether all hold just the same subfolders, as sites or splits of any name do."""
    first = parts[0].names
    return len(first) > 1 and all(part.names == first and not part.images for part in parts)
