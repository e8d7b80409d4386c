"""The keys of the settings file, which are also the names of the variables."""

import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from scripts.interface.tables import Tables, choices, need

HEADER = "The keys of the settings. `*` stands for a name that the user chooses."

_MODELS = {
    "aggregator": "fedwarden_aggregator.settings:AggregatorSettings",
    "detector": "fedwarden_detector.settings:DetectorSettings",
    "reputation": "fedwarden_reputation.settings:ReputationSettings",
    "worker": "fedwarden_worker.settings:WorkerSettings",
    "operator": "fedwarden_cli.operating:OperatorSettings",
    "log": "fedwarden_cli.logs:LogSettings",
    "webhook": "fedwarden_serving.receiver:WebhookSettings",
}


def describe() -> Tables:
    return {
        title: {name: _promises(field) for name, field in section.items()}
        for title, section in fields()
    }


def fields() -> Iterator[tuple[str, dict[str, FieldInfo]]]:
    """Each table's title and keys."""
    for section in pkgutil.resolve_name("fedwarden.settings:SECTIONS"):
        if section in _MODELS:
            yield from _walk(section, pkgutil.resolve_name(_MODELS[section]))


def unrecorded() -> set[str]:
    """The sections that `describe` does not know."""
    return set(pkgutil.resolve_name("fedwarden.settings:SECTIONS")) - set(_MODELS)


def _walk(title: str, model: type[BaseModel]) -> Iterator[tuple[str, dict[str, FieldInfo]]]:
    yield title, model.model_fields
    for name, field in model.model_fields.items():
        for path, part in _parts(f"{title}.{name}", field.annotation):
            if inspect.isclass(part) and issubclass(part, BaseModel):
                yield from _walk(path, part)


def _promises(field: FieldInfo) -> list[str]:
    literals = [part for _, part in _parts("", field.annotation) if get_origin(part) is Literal]
    return [need(field.is_required()), *choices(each for one in literals for each in get_args(one))]


def _parts(path: str, annotation: Any) -> Iterator[tuple[str, Any]]:
    yield path, annotation
    for each in get_args(annotation):
        yield from _parts(f"{path}.*" if get_origin(annotation) is dict else path, each)
