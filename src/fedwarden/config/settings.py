"""Settings from one TOML file, `FEDWARDEN_*` variables and flags, in rising priority.

Each process reads only its own sections, so it needs no other's packages.
"""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from fedwarden.config.addresses import split_address
from fedwarden.config.tls import TLS
from fedwarden.config.values import read_value
from fedwarden.errors import InputError, needs_extra
from fedwarden.files import expanded

with needs_extra("cli"):
    import pydantic
    from pydantic import AfterValidator, BeforeValidator, ValidationInfo
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

SECTIONS = ("aggregator", "detector", "reputation", "worker", "operator", "log", "webhook")
_BACKSLASHES = "In double quotes a backslash begins an escape: write paths in single quotes"


class _Verbatim(str):
    """Text from a variable or a flag. As a path, it starts from the working directory."""


def _anchor(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        return value
    if value == "":
        raise ValueError("the path is empty; give one, or leave the key out")
    if control := re.search(r"[\x00-\x1f\x7f-\x9f]", str(value)):
        advice = "" if isinstance(value, _Verbatim) else f". {_BACKSLASHES}"
        raise ValueError(f"the path holds the control character {control[0]!r}{advice}")
    folder = None if isinstance(value, _Verbatim) else info.context
    return Path(folder or "", expanded(value))


def _anchor_reference(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    place, _, name = value.rpartition(":")
    return f"{_anchor(type(value)(place), info)}:{name}" if place.endswith(".py") else value


def _check_address(address: str) -> str:
    try:
        split_address(address)
    except InputError:
        raise ValueError("an address must look like 'host:port', with no scheme") from None
    return address


def _as_json(value: Any) -> Any:
    if isinstance(value, _Verbatim):
        with suppress(ValueError):
            return json.loads(value)
    return value


Location = Annotated[Path, BeforeValidator(_anchor)]
"""A path. In the file, and as a default, it starts from the file's folder."""
Reference = Annotated[str, BeforeValidator(_anchor_reference)]
"""`package.module:name` or `file.py:name`, whose file is found like a `Location`."""
Address = Annotated[str, AfterValidator(_check_address)]
"""`host:port`."""
Channels = Annotated[Literal[1, 3], BeforeValidator(_as_json)]
"""Grey or colour."""
Options = dict[str, Annotated[Any, BeforeValidator(_as_json)]]
"""A table whose keys another part checks. A variable's text is read as JSON where it is that."""


class Section(pydantic.BaseModel):
    """A table of the file. The docstring under each field is its description."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _read(cls, given: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        field = cls.model_fields.get(info.field_name or "")
        return read_value(given, field and field.annotation, validate)


class TLSSettings(Section):
    """The PEM files for mutual TLS."""

    ca: Location
    """The certificates of the authorities to trust."""
    cert: Location
    """This party's certificate, followed by any intermediate ones."""
    key: Location
    """Its private key, without a passphrase."""


def tls_of(settings: TLSSettings | None) -> TLS | None:
    return TLS(settings.ca, settings.cert, settings.key) if settings else None


AnySection = TypeVar("AnySection", bound=Section)


def load_settings(
    model: type[AnySection], section: str, file: Path | None = None, /, **flags: Any
) -> AnySection:
    """Read one section. Flags that are None were not given; a dict sets keys of a table."""
    in_file = read_tables(file).get(section, {}) if file else {}
    in_variables = _read_variables(model, section)
    in_flags = _verbatim(flags)
    try:
        return model.model_validate(
            _merge(_merge(in_file, in_variables), in_flags), context=file and file.parent
        )
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            keys = problem["loc"]
            path = [section, *map(str, keys)]
            if _holds(in_flags, keys):
                source = "The command line"
            elif _holds(in_variables, keys):
                source = f"FEDWARDEN_{'__'.join(path).upper()}"
            else:
                source = str(file or "The settings")
            problems.append(f"{source}: {'.'.join(path)} {_explain(problem)}")
        raise InputError(" ".join(problems)) from None


def read_tables(file: Path) -> dict[str, Any]:
    """The file's sections, unchecked but for their names."""
    try:
        tables = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        advice = f" {_BACKSLASHES}." if _has_unescaped_backslash(text) else ""
        raise InputError(f"{file} is not valid TOML: {error}.{advice}") from error
    for name, table in tables.items():
        if name not in SECTIONS or not isinstance(table, dict):
            choices = difflib.get_close_matches(name, SECTIONS, 1) or SECTIONS
            raise InputError(f"{file}: {name!r} is not a section; use [{'], ['.join(choices)}].")
    return tables


def _has_unescaped_backslash(text: str) -> bool:
    """Whether a string in double quotes, such as a Windows path, is invalid for its backslashes."""
    # Comments and single quotes match too, so that the double quotes within them are passed over.
    for token in re.findall(r"""#.*|'[^'\n]*'|"(?:[^"\\\n]|\\.)*\\?\"""", text):
        if token.startswith('"') and "\\" in token:
            try:
                tomllib.loads(f"key = {token}")
            except tomllib.TOMLDecodeError:
                return True
    return False


def stray_variables() -> list[str]:
    """The variables that look like settings but name no section, so that nothing reads them."""
    named = {name: re.match(r"FEDWARDEN_(\w+?)__", name.upper()) for name in sorted(os.environ)}
    return [name for name, found in named.items() if found and found[1].lower() not in SECTIONS]


def _read_variables(model: type[Section], section: str) -> dict[str, Any]:
    field: dict[str, Any] = {section: (model, ...)}
    holder = pydantic.create_model("Variables", __base__=BaseSettings, **field)
    source = EnvSettingsSource(
        holder, env_prefix="FEDWARDEN_", env_nested_delimiter="__", env_ignore_empty=True
    )
    try:
        return dict(_verbatim(source().get(section, {})))
    except (SettingsError, TypeError, ValueError):
        name = f"FEDWARDEN_{section.upper()}"
        raise InputError(
            f"The variables {name}* cannot be read: name one key each, as in {name}__KEY, "
            "and write lists and tables as JSON."
        ) from None


def _verbatim(value: Any) -> Any:
    if isinstance(value, dict):
        given = {key: _verbatim(item) for key, item in value.items() if item is not None}
        return {key: item for key, item in given.items() if item != {}}
    return _Verbatim(os.fspath(value)) if isinstance(value, str | Path) else value


def _merge(low: Any, high: Any) -> Any:
    if isinstance(low, dict) and isinstance(high, dict):
        return low | {key: _merge(low.get(key), value) for key, value in high.items()}
    return high


def _holds(table: Any, keys: tuple[int | str, ...]) -> bool:
    for key in keys:
        if not isinstance(table, dict):
            break
        if key not in table:
            return False
        table = table[key]
    return bool(keys)


def _explain(problem: Mapping[str, Any]) -> str:
    # The value is never quoted, since it may be a password.
    if problem["type"] == "extra_forbidden":
        return "is not a setting: check its spelling."
    if problem["type"] == "missing":
        return "is required."
    cause = problem["ctx"]["error"] if problem["type"] == "value_error" else problem["msg"]
    return f"is not valid: {str(cause).rstrip('.')}."
