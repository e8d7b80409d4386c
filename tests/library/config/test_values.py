"""What holds for a value in every section."""

import re

import pytest

from fedwarden import InputError
from fedwarden.config.settings import load_settings, read_tables, stray_variables
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.logs import LogSettings
from fedwarden_cli.operator_common import OperatorSettings
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_worker.settings import WorkerSettings

MODELS = {
    "aggregator": AggregatorSettings,
    "detector": DetectorSettings,
    "reputation": ReputationSettings,
    "worker": WorkerSettings,
    "operator": OperatorSettings,
    "log": LogSettings,
}


@pytest.fixture
def load(tmp_path):
    def load(line):
        (file := tmp_path / "fedwarden.toml").write_text(line, "utf-8")
        section = line.partition(".")[0]
        needed = {"model": "m.py:f", "data": "d.npz"} if section == "worker" else {}
        return load_settings(MODELS[section], section, file, **needed)

    return load


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("aggregator.rounds = true", "not true or false"),
        ("aggregator.deadline_seconds = true", "not true or false"),
        ("detector.limits.max_updates = true", "not true or false"),
        ("worker.momentum = false", "not true or false"),
        ("worker.image_size = [8, true]", "not true or false"),
        ("worker.channels = true", ""),
        (f"aggregator.rounds = {2**64}", "at most 18446744073709551615"),
        ('worker.classes = ["a", "b", "a"]', "'a' is listed twice"),
        ('operator.classes = [3, " 3"]', "'3' is listed twice"),
        ('operator.classes = ["caf\\u00e9", "cafe\\u0301"]', "is listed twice"),
        ('detector.federations.f.classes = ["a", "a"]', "'a' is listed twice"),
        ('aggregator.state_dir = "state\\new"', r"character '\n'. In double quotes"),
        ('reputation.sqlite_path = "C:\\temp"', r"character '\t'"),
        ('worker.out = "a\\u0000"', r"character '\x00'"),
        ('detector.federations.f.model = "code\\net.py:build"', r"character '\n'"),
    ],
)
def test_a_value_that_cannot_be_meant_is_refused(load, line, cause):
    key = re.escape(line.partition(" =")[0])
    with pytest.raises(InputError, match=rf"toml: {key} is not valid: .*{re.escape(cause)}"):
        load(line)


def test_numbers_name_classes_in_the_file_and_in_variables(load, monkeypatch):
    assert load("worker.classes = [3, 5, 7]").classes == ("3", "5", "7")
    assert load("detector.federations.f.classes = [3, 5]").federations["f"].classes == ("3", "5")
    monkeypatch.setenv("FEDWARDEN_OPERATOR__CLASSES", '[3, "x"]')
    assert load_settings(OperatorSettings, "operator").classes == ("3", "x")


def test_a_choice_is_read_in_any_case(load, monkeypatch):
    assert load('log.level = "INFO"').level == "info"
    assert load('worker.optimizer = "AdamW"').optimizer == "adamw"
    assert load('aggregator.server_optimizer = "Adam"').server_optimizer == "adam"
    monkeypatch.setenv("FEDWARDEN_LOG__LEVEL", "DEBUG")
    assert load_settings(LogSettings, "log").level == "debug"


def test_pixels_have_one_scale(load):
    with pytest.raises(InputError, match="leave pixel_range out"):
        load("worker.bit_depth = 12\nworker.pixel_range = [0, 4095]")


def test_true_stays_true_where_it_is_meant(load):
    assert load("detector.insecure = true").insecure is True
    assert load("aggregator.task_config.augment = true").task_config["augment"] is True


def test_paths_as_windows_writes_them(load, tmp_path):
    with pytest.raises(InputError, match=r"not valid TOML.*single quotes"):
        load('aggregator.state_dir = "C:\\Users\\me"')
    with pytest.raises(InputError, match=r"not valid TOML.*single quotes"):
        load('aggregator.state_dir = "C:\\data"')
    assert load("aggregator.state_dir = '~old'").state_dir == tmp_path / "~old"


def test_a_variable_of_no_section_is_found(monkeypatch):
    for name in ("AGREGATOR__ROUNDS", "AGGREGATOR__ROUNDS", "DETECTOR_PORT", "CONFIG"):
        monkeypatch.setenv(f"FEDWARDEN_{name}", "1")
    assert stray_variables() == ["FEDWARDEN_AGREGATOR__ROUNDS"]


@pytest.mark.parametrize(
    ("text", "advised"),
    [
        ('a = "C:\\data\\"', True),
        ('a = ["ok", "D:\\x"]\nb = = 1', True),
        ("a = 'C:\\data'\nb = = 1", False),
        ('a = \'say "C:\\data"\'  # or "C:\\data"\nb = = 1', False),
        ('a = "C:\\\\data \\"quoted\\""\nb = = 1', False),
    ],
)
def test_only_a_backslash_that_is_invalid_toml_gets_advice(tmp_path, text, advised):
    (path := tmp_path / "fedwarden.toml").write_text(f"[log]\n{text}\n")
    with pytest.raises(InputError, match="not valid TOML") as caught:
        read_tables(path)
    assert ("single quotes" in str(caught.value)) == advised
