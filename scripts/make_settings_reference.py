"""Fill the tables of docs/reference/configuration.md from the settings' classes."""

import json
import re
import sys
from pathlib import Path

from pydantic.fields import FieldInfo

from fedwarden.cluster.settings import RaySettings, StorageSettings
from fedwarden.config.settings import SECTIONS, Section, TLSSettings
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.logs import LogSettings
from fedwarden_cli.operator_common import OperatorSettings
from fedwarden_detector.settings import DetectorSettings, FederationSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import Limits, ServerSettings
from fedwarden_serving.settings import RoundSettings
from fedwarden_serving.webhook_endpoint import WebhookSettings
from fedwarden_worker.privacy.settings import PrivacySettings
from fedwarden_worker.settings import WorkerSettings

PAGE = Path(__file__).parents[1] / "docs/reference/configuration.md"
TABLES: dict[str, type[Section]] = {
    "server": ServerSettings,
    "tls": TLSSettings,
    "limits": Limits,
    "rounds": RoundSettings,
    "storage": StorageSettings,
    "ray": RaySettings,
    "aggregator": AggregatorSettings,
    "detector": DetectorSettings,
    "federation": FederationSettings,
    "reputation": ReputationSettings,
    "worker": WorkerSettings,
    "privacy": PrivacySettings,
    "operator": OperatorSettings,
    "log": LogSettings,
    "webhook": WebhookSettings,
}


def table(model: type[Section]) -> str:
    """A model's keys, less those that it inherits from a class with a table of its own."""
    bases = [base for base in model.__mro__[1:] if base in TABLES.values()]
    inherited = {name for base in bases for name in base.model_fields} - {*model.__annotations__}
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if name in inherited:
            continue
        if not field.description:
            sys.exit(f"{model.__name__}.{name} needs a docstring.")
        default = "by service" if (model, name) == (ServerSettings, "listen") else default_of(field)
        key = field.alias or name
        rows.append(f"| `{key}` | {default} | {' '.join(field.description.split())} |")
    return "\n".join(rows)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default is None:
        return ""
    return f"`{json.dumps(field.default, default=str)}`"


def reference() -> str:
    page = PAGE.read_text(encoding="utf-8")
    for name in dict.fromkeys([*TABLES, *SECTIONS]):
        head, mark, rest = page.partition(f"<!-- generated: {name} -->\n")
        if not mark:
            sys.exit(f"{PAGE.name} has no place for the table {name!r}.")
        rest = re.sub(r"\A(\|.*\n)*", "", rest)
        page = f"{head}{mark}{table(TABLES[name])}\n{rest}"
    return page
