"""The check against the release's record lets additions pass, and names what breaks a caller."""

import importlib
import sys

import pytest
from scripts.interface import __main__ as interface
from scripts.interface import python, signatures, tables

from fedwarden_worker.settings import WorkerSettings


@pytest.mark.parametrize(
    ("released", "today", "problems"),
    [
        ("(a, *, b=...)", "(a, c=..., *, d=..., b=...)", []),
        ("(a, *, b)", "(a, b=...)", []),
        ("(a, /, **flags)", "(renamed, /, **options)", []),
        ("(a, b=...)", "(a)", ["has lost the argument 'b'"]),
        ("(*, b=...)", "(**options)", ["has lost the argument 'b'"]),
        ("(a, *rest)", "(a)", ["has lost *rest"]),
        ("(a=...)", "(a)", ["has lost the default of 'a'"]),
        ("(a)", "(a, *, b)", ["has the new argument 'b' without a default"]),
        ("(*rest)", "(a=..., *rest)", ["has the new argument 'a' before its variable ones"]),
        ("(a=...)", "(b=..., a=...)", ["no longer takes 'a' at position 1"]),
        ("(a)", "(*, a)", ["no longer takes 'a' at position 1"]),
        ("(a)", "(a, /)", ["no longer takes 'a' by name"]),
        ("(a)", "async (a)", ["has changed between plain and async"]),
        ("(a)", None, ["can no longer be called"]),
    ],
)
def test_a_signature_must_take_every_call_that_it_took(released, today, problems):
    assert list(signatures.problems(released, today)) == problems


@pytest.mark.parametrize(
    ("released", "today", "problem"),
    [
        ({"a": ["required"]}, {"a": ["optional"], "b": ["optional"]}, None),
        ({"a": ["choice x"]}, {"a": ["choice x", "choice y"]}, None),
        ({"a": ["choice x"]}, {"a": []}, None),
        ({"a": []}, {}, "t: a is gone"),
        ({}, {"a": ["required"]}, "t: a is new, so it needs a default"),
        ({"a": ["optional"]}, {"a": ["required"]}, "t: a has lost 'optional'"),
        ({"a": ["choice x"]}, {"a": ["choice y"]}, "t: a has lost 'choice x'"),
        ({"a": ["number"]}, {"a": ["text"]}, "t: a has lost 'number'"),
    ],
)
def test_a_table_may_only_grow_or_relax(released, today, problem):
    found = tables.problems({"t": released}, {"t": today, "new": {"key": ["required"]}})
    assert [each.partition(", and is now")[0] for each in found] == [problem] * bool(problem)


def test_a_changed_default_of_a_setting_is_named(monkeypatch):
    monkeypatch.setattr(WorkerSettings.model_fields["epochs"], "default", 2)
    assert list(interface.problems("defaults")) == [
        "worker: epochs has lost 'default 1', and is now ['default 2']"
    ]


SAMPLE = """
from abc import ABC, abstractmethod

class Base(ABC):
    def close(self): ...

class Store(Base):
    def __init__(self, path):
        self.path = path
    @staticmethod
    def of(name): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("path):", "path, timeout=1):", None),
        ("class Store", "class Other: ...\nclass Store", None),
        ("class Store", "class Renamed", "Store is gone"),
        ("self.path", "self._path", "Store.path is gone"),
        ("of(name)", "of()", "Store.of has lost the argument 'name'"),
        ("@staticmethod\n    def of(", "def of(self, ", "Store.of can no longer be called on the"),
        ("Store(Base):", "Store:\n    def close(self): ...", "Store is no longer a subclass of"),
        ("def close", "@abstractmethod\n    def close", "Base has the new abstract method 'close'"),
    ],
)
def test_a_changed_module_is_judged_by_importing_it(tmp_path, monkeypatch, old, new, problem):
    def install(name, text):
        (folder := tmp_path / name / "src").mkdir(parents=True)
        (folder / "fedwarden_sample.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        importlib.import_module("fedwarden_sample")
        return folder.parent

    try:
        record = python.describe(install("released", SAMPLE))
        del sys.modules["fedwarden_sample"]
        install("today", SAMPLE.replace(old, new))
        found = list(python.problems(record))
    finally:
        sys.modules.pop("fedwarden_sample", None)
    assert found[0].startswith(f"fedwarden_sample.{problem}") if problem else found == []
