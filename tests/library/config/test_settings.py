"""One file, variables and flags, as people write them."""

import codecs
import re
from pathlib import Path

import pytest

from fedwarden import InputError
from fedwarden.config.settings import load_settings
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings

TEXT = """[detector]
listen = "127.0.0.1:1"
stop_seconds = 1
spool_dir = "spool"

[detector.federations."Hôpital Nord"]
model = "code/model.py:net"
policy = "triguard"
policy_options = { warmup_rounds = 3 }
"""


@pytest.fixture
def load(tmp_path):
    def load(text=TEXT, **flags):
        file = tmp_path / "fedwarden.toml"
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_settings(DetectorSettings, "detector", file, **flags)

    return load


def test_flags_beat_variables_which_beat_the_file_key_by_key(load, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_DETECTOR__LISTEN", "127.0.0.1:2")
    monkeypatch.setenv("FEDWARDEN_DETECTOR__LIMITS__MAX_UPDATES", "7")
    settings = load(f"{TEXT}[detector.limits]\nmax_tensors = 5\nmax_updates = 6")
    assert (settings.listen, settings.stop_seconds) == ("127.0.0.1:2", 1)
    assert (settings.limits.max_tensors, settings.limits.max_updates) == (5, 7)
    assert load(listen="127.0.0.1:3").listen == "127.0.0.1:3"
    assert load(listen=None).listen == "127.0.0.1:2"


def test_paths_start_from_the_file_and_those_of_variables_from_here(load, tmp_path, monkeypatch):
    assert load().spool_dir == tmp_path / "spool"
    assert load().federations["Hôpital Nord"].model == f"{tmp_path}/code/model.py:net"
    monkeypatch.setenv("FEDWARDEN_DETECTOR__SPOOL_DIR", "elsewhere")
    assert load().spool_dir == Path("elsewhere")


def test_crlf_and_a_byte_order_mark_change_nothing(load):
    assert load(codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode()) == load()


def test_the_variables_that_kubernetes_adds_for_a_service_are_not_settings(load, monkeypatch):
    expected = load()
    monkeypatch.setenv("FEDWARDEN_DETECTOR_PORT", "tcp://127.0.0.1:50051")
    monkeypatch.setenv("FEDWARDEN_DETECTOR_SERVICE_HOST", "127.0.0.1")
    assert load() == expected


def test_a_federation_can_be_set_by_variables_alone(monkeypatch):
    prefix = "FEDWARDEN_DETECTOR__FEDERATIONS__CLINICS__"
    monkeypatch.setenv(f"{prefix}POLICY", "triguard")
    monkeypatch.setenv(f"{prefix}POLICY_OPTIONS__WARMUP_ROUNDS", "3")
    monkeypatch.setenv(f"{prefix}CLASSES", '["cat", "dog"]')
    monkeypatch.setenv(f"{prefix}DEVICE", "cuda:1")
    clinics = load_settings(DetectorSettings, "detector").federations["clinics"]
    assert (clinics.classes, clinics.device) == (("cat", "dog"), "cuda:1")
    assert clinics.policy_options == {"warmup_rounds": 3}


@pytest.mark.parametrize("password", ["123456", "null", '{"a": 1}', "[x", " a b "])
def test_a_password_is_text_whatever_it_looks_like(monkeypatch, password):
    monkeypatch.setenv("FEDWARDEN_REPUTATION__REDIS_PASSWORD", password)
    settings = load_settings(ReputationSettings, "reputation")
    assert settings.redis_password.get_secret_value() == password


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("listen", "lisen", "detector.lisen is not a setting"),
        ("= 1\n", "= -1\n", "detector.stop_seconds is not valid"),
        ("= 1\n", "= nan\n", "detector.stop_seconds is not valid"),
        ("127.0.0.1:1", "127.0.0.1", "detector.listen is not valid"),
        ("127.0.0.1:1", " 127.0.0.1:1", "detector.listen is not valid"),
        ("127.0.0.1:1", "127.0.0.1:65536", "detector.listen is not valid"),
        ("[detector]", "[detecter]", "use [detector]"),
        ("[detector]\n", "", "'listen' is not a section"),
        ('"spool"', "spool", "line 4"),
        ('"spool"', '""', "spool_dir is not valid: the path is empty"),
        ('"triguard"', '"trigard"', "Hôpital Nord.policy is not valid"),
        ("warmup_rounds", "warmup", "Hôpital Nord.policy_options is not valid"),
        ("model =", "clean_set =", "clean_set needs a model"),
        ('"Hôpital Nord"', '""', "federation name"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(load, old, new, named):
    with pytest.raises(InputError, match=rf"fedwarden\.toml.*{re.escape(named)}"):
        load(TEXT.replace(old, new))


def test_a_mistake_in_a_variable_names_the_variable(load, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_DETECTOR__LIMITS__MAX_UPDATES", "many")
    with pytest.raises(InputError, match=r"^FEDWARDEN_DETECTOR__LIMITS__MAX_UPDATES: "):
        load()


def test_another_encoding_is_named(load):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(TEXT.encode("utf-16"))
