"""Check today's code against the record of the release, in tests/release/record.

    python -m scripts.interface [PART]...       fail on a removal or an incompatible change
    python -m scripts.interface --record FOLDER   record the release that is checked out there

The parts are python, commands, json, settings, options and defaults. Additions pass, and need no
new record. Never edit the record to make a check pass.

To renew it for a release: see that `make lint` passes, so that nothing promised is lost; raise the
version in pyproject.toml; run `--record .` and commit the result. That also rewrites the image of
the protos for `buf breaking`, and adds the release's code beside that of the earlier ones, all of
which tests/release runs against today's services.
"""

import argparse
import lzma
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from scripts.interface import commands, defaults, options, outputs, python, settings, tables

RECORD = Path(__file__).resolve().parents[2] / "tests/release/record"
PARTS = {
    "python": python,
    "commands": commands,
    "json": outputs,
    "settings": settings,
    "options": options,
    "defaults": defaults,
}
_NOT_ARCHIVED = ("fedwarden_flower", "fedwarden_lab", "fedwarden_nvflare")


def problems(part: str) -> Iterator[str]:
    released = tables.read(RECORD / f"{part}.toml")
    if part == "python":
        return python.problems(released)
    if part == "defaults":
        return defaults.problems(released)
    return tables.problems(released, PARTS[part].describe())


def record(checkout: Path) -> None:
    # The parts import the product only when they are called, so they find this checkout's.
    sys.path[:0] = python.roots(checkout)
    if unknown := settings.unrecorded() | outputs.unrecorded(commands.describe()):
        sys.exit(f"Add to settings.py or outputs.py first: {', '.join(sorted(unknown))}.")
    version = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    for name, part in PARTS.items():
        header = (
            f"Release {version}, as `python -m scripts.interface --record` wrote it. Do not edit."
        )
        described = python.describe(checkout) if part is python else part.describe()
        tables.write(RECORD / f"{name}.toml", f"{header}\n{part.HEADER}", described)
    buf = Path(sys.executable).with_name("buf")
    image = "--exclude-source-info", "--output", RECORD / "protos.binpb"
    subprocess.run([buf, "build", checkout / "protos", *image], check=True)
    archive(checkout, RECORD / f"code-{version}.tar.xz")


def archive(checkout: Path, target: Path) -> None:
    """The library, the worker and the services. The same files give the same bytes."""
    with lzma.open(target, "wb") as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for root in map(Path, python.roots(checkout)):
            for path in sorted(root.rglob("*.py")):
                if (name := path.relative_to(root)).parts[0] not in _NOT_ARCHIVED:
                    entry = tarfile.TarInfo(name.as_posix())
                    entry.size = path.stat().st_size
                    with path.open("rb") as file:
                        tar.addfile(entry, file)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.interface", __doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--record", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if arguments.record:
        record(arguments.record)
    elif found := [f"{part}: {each}" for part in arguments.parts for each in problems(part)]:
        sys.exit("\n".join([*found, "What was released must keep working: see CONTRIBUTING.md."]))
    else:
        print(f"The release's interface is kept: {', '.join(arguments.parts)}.")


if __name__ == "__main__":
    main()
