"""Fill docs/reference/python.md from signatures and docstrings, without importing the code.

The page chooses the interface. Each entry stands between `<!-- generated: NAME MEMBER ... -->`
and `<!-- end -->`, where NAME is an import path and the members are the methods and properties
to show. Where the source does not describe an argument or a field, the page's own text for that
row is kept.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/reference/python.md"
SOURCES = [ROOT / folder for folder in ("src", "clients", "services", "tools")]
ENTRY = re.compile(r"(?s)(<!-- generated: (.+?) -->\n)(.*?)<!-- end -->")
ROW = re.compile(r"(?m)^\| `(\w+)` \| (.+) \|$")
WIDTH = 90


def reference() -> str:
    def fill(match: re.Match[str]) -> str:
        path, *members = match[2].split()
        written = dict(ROW.findall(match[3]))
        return match[1] + "\n\n".join(describe(path, members, written)) + "\n\n<!-- end -->"

    return ENTRY.sub(fill, PAGE.read_text(encoding="utf-8"))


@cache
def packages() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=SOURCES, allow_inspection=False)
    for source in SOURCES:
        for package in source.glob("*/__init__.py"):
            loader.load(package.parent.name)
    return loader.modules_collection


def describe(path: str, members: list[str], written: dict[str, str]) -> Iterator[str]:
    module, _, name = path.rpartition(".")
    found = packages()[path]
    found = found.final_target if found.is_alias else found
    yield f"### `{name}`"
    yield f"```python\nfrom {module} import {name}\n{declaration(found)}".rstrip() + "\n```"
    inherited = {}
    for base in found.mro() if found.is_class else ():
        inherited |= {each.name: f"As for `{base.name}`." for each in arguments(base)}
    yield from explain(found, inherited | written)
    for member in members:
        yield f"#### `{name}.{member}`"
        if text := declaration(found[member]).strip():
            yield f"```python\n{text}\n```"
        yield from explain(found[member], {})


def declaration(found: griffe.Object) -> str:
    """The signature, on one line if it fits. A class without a constructor has none."""
    if found.is_attribute:
        return f"\n{found.name}: {found.annotation}" if found.annotation else ""
    if found.is_class and not arguments(found):
        return ""
    parts = []
    for each in arguments(found):
        starred = any(part.startswith("*") for part in parts)
        if each.kind is griffe.ParameterKind.keyword_only and not starred:
            parts.append("*")
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        default = f" = {each.default}" if each.default is not None and not stars else ""
        parts.append(f"{stars}{each.name}: {each.annotation}{default}")
    start = f"class {found.name}(" if found.is_class else f"def {found.name}("
    end = ")" if found.is_class else f") -> {found.returns}"
    line = start + ", ".join(parts) + end
    lines = start + "\n" + "".join(f"    {part},\n" for part in parts) + end
    return "\n" + (line if len(line) <= WIDTH else lines)


def arguments(found: griffe.Object) -> list[griffe.Parameter]:
    return [each for each in found.parameters if not re.match(r"self$|cls$|_", each.name)]


def explain(found: griffe.Object, written: dict[str, str]) -> Iterator[str]:
    """The docstring's text, and a table of the arguments, fields or values."""
    title, meanings = "Argument", {}
    for section in found.docstring.parse("google", warnings=False) if found.docstring else ():
        if section.kind is griffe.DocstringSectionKind.text:
            yield section.value
        elif section.kind is griffe.DocstringSectionKind.parameters:
            for each in section.value:
                # griffe reads the line "a, b, c: text" as the name "a," with the type "b, c".
                names = f"{each.name} {each.annotation}" if "," in each.name else each.name
                meanings |= dict.fromkeys(re.findall(r"\w+", names), each.description)
    if found.is_class:
        names = [each.name for each in arguments(found)]
        if "StrEnum" in map(str, found.bases):
            title, names = "Value", [name.lower() for name in found.members if name.isupper()]
        elif "dataclass" in found.labels:
            title = "Field"
        if title != "Argument":
            fields = found.attributes.values()
            meanings |= {f.name.lower(): f.docstring.value for f in fields if f.docstring}
        meanings = {name: meanings.get(name) or written.get(name, "") for name in names}
    if meanings:
        rows = (f"| `{name}` | {' '.join(text.split())} |" for name, text in meanings.items())
        yield "\n".join([f"| {title} | Meaning |", "|---|---|", *rows])
