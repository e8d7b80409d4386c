"""Which sites a rehearsal has, and the file of each."""

from collections.abc import Sequence
from pathlib import Path

from fedwarden.config.settings import Location, Section, load_settings
from fedwarden.errors import InputError
from fedwarden.updates import check_id

_PREFIX = "site-"


class _Worker(Section, extra="ignore"):
    data: Location | None = None


def split_files(config: Path | None) -> list[Path]:
    """The sites' files that `init` or `split` wrote: those beside `worker.data`, of its type."""
    example = load_settings(_Worker, "worker", config).data
    if example is None:
        return []
    found = example.parent.glob(f"{_PREFIX}*")
    return sorted(path for path in found if path.suffix == example.suffix)


def site_id(path: Path) -> str:
    """`site-north.csv` is `north`, as its table says, and `site-1.npz` is `site-1`."""
    if path.is_dir():
        return path.resolve().name
    return path.stem if path.suffix == ".npz" else path.stem.removeprefix(_PREFIX)


def sites_of(files: Sequence[Path]) -> dict[str, Path]:
    sites: dict[str, Path] = {}
    for path in files:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        check_id(name := site_id(path), f"site's name in {path}")
        if name in sites:
            raise InputError(f"{sites[name]} and {path} would both be the site {name!r}.")
        sites[name] = path
    return sites
