"""Marks each test with the programs that it runs, by which the Makefile selects tests."""

import inspect
import os
import re
import signal
import sys
from functools import cache
from pathlib import Path

import pytest

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

COMMANDS = {
    "redis": ["redis-server"],
    "seaweedfs": ["weed"],
    "chromium": ["chromium"],
    "node": ["npm"],
    "prometheus": ["prometheus", "promtool"],
    "git": ["git"],
    "openssl": ["openssl"],
    "namespaces": ["nsenter"],
}
"""For each marker, the commands that reveal it. `scripts/programs` installs them by that name."""

_ROOT = Path(__file__).resolve().parents[1]


def pytest_configure(config):
    for program in COMMANDS:
        config.addinivalue_line("markers", f"{program}: runs {program}, which pip cannot install")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """A test runs a program if it, a fixture or a helper of theirs has the command in quotes."""
    for item in items:
        fixtures = (each[-1].func for each in item._fixtureinfo.name2fixturedefs.values())
        pending, sources = [item.function, *fixtures], set()
        while pending:
            source, helpers = _source_and_helpers(pending.pop())
            if source not in sources:
                sources.add(source)
                pending += helpers
        for program, commands in COMMANDS.items():
            if any(f'"{command}"' in source for command in commands for source in sources):
                item.add_marker(program)


@cache
def _source_and_helpers(definition):
    """The source of a function or class of the tests, and the functions and classes it names."""
    module = sys.modules.get(definition.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if not any(file.is_relative_to(_ROOT / folder) for folder in ("tests", "benchmarks")):
        return "", []
    source, names = inspect.getsource(definition), vars(module)
    named = [inspect.unwrap(names[word]) for word in set(re.findall(r"\w+", source)) & set(names)]
    return source, [each for each in named if inspect.isfunction(each) or inspect.isclass(each)]


@pytest.fixture(scope="session")
def _failing_commands(tmp_path_factory):
    """A folder for each program, whose commands only say that a marker is missing."""
    root = tmp_path_factory.mktemp("commands")
    for program, commands in COMMANDS.items():
        (root / program).mkdir()
        for path in (root / program / command for command in commands):
            path.write_text(f"#!/bin/sh\necho 'Add @pytest.mark.{program}.' >&2\nexit 127\n")
            path.chmod(0o755)
    return root


@pytest.fixture(autouse=True)
def _only_marked_programs(request, _failing_commands):
    """So a test that lacks a marker fails on every machine, and not only on a newcomer's."""
    unmarked = (name for name in COMMANDS if not request.node.get_closest_marker(name))
    folders = [*(str(_failing_commands / name) for name in unmarked), os.environ["PATH"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join(folders))
        yield
