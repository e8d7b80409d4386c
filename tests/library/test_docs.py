"""The reference pages say what the code does, and list every name that the docs show."""

import ast
import pkgutil
import re
import tomllib

import pytest
from scripts import make_cli_reference, make_python_reference, make_settings_reference

import fedwarden
from fedwarden.config.settings import load_settings
from support.installed import CHECKOUT

PYTHON = make_python_reference.PAGE.read_text(encoding="utf-8")
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
RELEASED = sorted(CHECKOUT.glob("tests/release/record/docs-*/*.md"))
LISTED = {match[2].split()[0] for match in make_python_reference.ENTRY.finditer(PYTHON)}


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


def imported_names():
    """The path of each name that a page, a released page or an example imports from fedwarden."""
    examples = [
        path for path in CHECKOUT.glob("examples/**/*.py") if "node_modules" not in path.parts
    ]
    pages = [page for page in PAGES + RELEASED if page != make_python_reference.PAGE]
    sources = [path.read_text(encoding="utf-8") for path in examples]
    sources += [block for page in pages for block in blocks(page, "python")]
    return {
        f"{node.module}.{alias.name}"
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fedwarden")
        for alias in node.names
    }


@pytest.mark.parametrize(
    "generator", [make_cli_reference, make_python_reference, make_settings_reference]
)
def test_a_generated_page_is_current(generator):
    page = generator.PAGE.read_text(encoding="utf-8")
    assert page == generator.reference(), "Run `python -m scripts.make_reference`."


def test_every_argument_and_field_is_described():
    assert re.findall(r"(?m)^\| `(\w+)` \|  \|$", PYTHON) == []


def test_every_name_that_is_imported_or_exported_is_listed():
    shown = imported_names()
    assert {"fedwarden_worker.Worker", "fedwarden.wire.progress.StatusClient"} <= shown
    exported = {f"fedwarden.{name}" for name in fedwarden.__all__}
    errors = {f"fedwarden.{name}" for name in re.findall(r"(?m)^\| `(\w+Error)`", PYTHON)}
    modules = {name.rpartition(".")[0] for name in LISTED}
    assert shown | exported <= LISTED | errors | modules


def test_every_listed_or_mentioned_name_can_be_imported():
    mentioned = set(re.findall(r"`(fedwarden(?:_\w+)?(?:\.\w+)+)`", PYTHON))
    errors = {f"fedwarden.errors.{name}" for name in re.findall(r"(?m)^\| `(\w+Error)`", PYTHON)}
    for name in LISTED | mentioned | errors | imported_names():
        assert pkgutil.resolve_name(name) is not None


def test_the_example_runs():
    names = {}
    exec(blocks(make_python_reference.PAGE, "python")[0], names)
    assert not names["review"].verdicts["d"].accepted


def test_every_settings_example_loads(tmp_path):
    models = make_settings_reference.TABLES
    loaded = set()
    for page in PAGES:
        for text in blocks(page, "toml"):
            (file := tmp_path / "example.toml").write_text(text, "utf-8")
            for section in tomllib.loads(text).keys() & models.keys():
                load_settings(models[section], section, file)
                loaded.add(section)
    assert loaded >= {"aggregator", "detector", "operator", "reputation", "worker"}
