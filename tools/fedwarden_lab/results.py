"""One JSON file for each finished run, named by a hash of all that decides its result."""

import importlib.util
import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

import fedwarden
import fedwarden_worker.privacy
from fedwarden.errors import FormatError, UnavailableError, check_format
from fedwarden.files import write_atomically
from fedwarden.policies import POLICIES
from fedwarden_lab.datasets import MissingDataError
from fedwarden_lab.spec import Method, SimulationSpec, Spec

FORMAT_VERSION = 1
RELEASE = version("fedwarden")
_TORCH_AND_NUMPY = [version("torch"), version("numpy")]
LAB, LIBRARY = Path(__file__).parent, Path(fedwarden.__file__).parent
DP_SGD = Path(fedwarden_worker.privacy.__file__).parent
REPORTING = ("demo", "experiment.py", "plots.py", "report.py", "scorecard.py", "tables.py")
"""The parts of the lab that cannot change a run's figures."""
USED_BY_RIVALS = ("rules", "numerics/geometry.py", "stores/beta.py", "waffle/corruptions.py")
"""The parts of the library that hold a rival's or an attack's method."""


@dataclass(frozen=True)
class Results:
    """The finished runs under one folder. Experiments and shards can share it."""

    folder: Path
    data: tuple[Path, ...] = ()
    """Where the data sets are looked for."""
    cache: Path | None = None
    """Where runs that do not depend on the policy are also kept, for other folders to reuse."""

    def path(self, spec: Spec) -> Path:
        """A change of settings, data, or any code that the run depends on gives another path."""
        identity = [
            _code_hash(whole_library=depends_on_policy(spec)),
            type(spec).__name__,
            spec.model_dump(mode="json", exclude_defaults=True),
            spec.fingerprint(self.data),
            _plugin_hashes(spec),
        ]
        return self.folder / "results" / f"{hash_of(identity)}.json"

    def read(self, spec: Spec) -> dict[str, Any] | None:
        """A run's figures, or None if it has not finished."""
        path = self.path(spec)
        return read_result(path) if path.exists() else None

    def require_data(self, specs: Iterable[Spec]) -> None:
        """Raise one error that names every file that these runs lack."""
        missing: list[str] = []
        for spec in {spec.dataset: spec for spec in specs}.values():
            try:
                spec.fingerprint(self.data)
            except MissingDataError as error:
                missing += error.files
            except UnavailableError:
                if not missing:
                    raise
        if missing:
            raise MissingDataError(list(dict.fromkeys(missing)))

    def fetch_from_cache(self, spec: Spec) -> None:
        path = self.path(spec)
        if self.cache and not path.exists() and (cached := self.cache / path.name).is_file():
            with suppress(FormatError):  # A damaged one is run again, and then replaced.
                read_result(cached)
                write_whole(path, cached.read_bytes())

    def store_in_cache(self, spec: Spec) -> None:
        if self.cache and not depends_on_policy(spec):
            with suppress(OSError):  # The result is safe in `folder`.
                write_whole(self.cache / self.path(spec).name, self.path(spec).read_bytes())


def depends_on_policy(spec: Spec) -> bool:
    """Whether the run uses a policy, the screen, a scan, or a plug-in, which may use any."""
    if not isinstance(spec, SimulationSpec) or spec.scan or spec.screen != "off":
        return True
    return spec.defence.name in POLICIES.keys() - {"none"} or bool(_plugin_hashes(spec))


def hash_of(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


@cache
def _code_hash(whole_library: bool) -> str:
    """Of the lab's source, the library's or its rivals' part, and the numerical packages."""
    lab = {*LAB.rglob("*.py")} - _sources(LAB, REPORTING) | {*DP_SGD.glob("*.py")}
    library = _sources(LIBRARY, ["."] if whole_library else USED_BY_RIVALS)
    files = [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in lab | library]
    return hash_of([RELEASE, _TORCH_AND_NUMPY, sorted(files)])


def _sources(root: Path, parts: Iterable[str]) -> set[Path]:
    places = [root / part for part in parts]
    return {path for each in places for path in (each.rglob("*.py") if each.is_dir() else [each])}


def _plugin_hashes(spec: Spec) -> list[str]:
    return [source for _, value in spec if (source := _source(value))]


def read_result(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], FORMAT_VERSION, str(path))
        figures = record["figures"].items()
        return {name: math.inf if value == "inf" else value for name, value in figures}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"{path} is damaged ({error}): delete it to run it again.") from error


def write_result(path: Path, spec: Spec, figures: Mapping[str, Any], **facts: Any) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "fedwarden": RELEASE,
        "settings": spec.model_dump(mode="json"),
        "figures": figures,
    }
    write_whole(path, as_json(record | facts))


def as_json(value: Any) -> bytes:
    """Strict JSON. A figure that is not finite, such as a diverged loss, is the text "inf"."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: "inf")
    return json.dumps(plain, ensure_ascii=False).encode() + b"\n"


def write_whole(path: Path, content: bytes) -> None:
    """No reader ever sees half of the file, even if this process is killed."""
    write_atomically(path, content, parents=True)


def _source(value: object) -> str:
    """A hash of the file that holds a plug-in. Empty for any other setting."""
    name = value.name if isinstance(value, Method) else value
    if not isinstance(name, str) or not (place := name.rpartition(":")[0]):
        return ""
    if not place.endswith(".py"):
        place = getattr(importlib.util.find_spec(place), "origin", None) or ""
    return xxhash.xxh3_64_hexdigest(Path(place).read_bytes()) if place else ""
