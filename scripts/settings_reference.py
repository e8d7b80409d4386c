"""Rewrites the tables of the configuration reference. With --check, fails if it would."""

import json
import re
import sys
from pathlib import Path

from pydantic.fields import FieldInfo

from fedwarden.cluster.settings import RaySettings, StorageSettings
from fedwarden.config.settings import SECTIONS, Section, TLSSettings
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.logs import LogSettings
from fedwarden_cli.operating import OperatorSettings
from fedwarden_detector.settings import DetectorSettings, FederationSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import Limits, ServerSettings
from fedwarden_serving.settings import RoundSettings
from fedwarden_serving.webhook_endpoint import WebhookSettings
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
    "operator": OperatorSettings,
    "log": LogSettings,
    "webhook": WebhookSettings,
}


def table(model: type[Section]) -> str:
    """The keys that a model declares itself. Those of every server stand once."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name in model.__annotations__:
        field = model.model_fields[name]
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


def main() -> None:
    page = before = PAGE.read_text("utf-8")
    for name in dict.fromkeys([*TABLES, *SECTIONS]):
        head, mark, rest = page.partition(f"<!-- generated: {name} -->\n")
        if not mark:
            sys.exit(f"{PAGE.name} has no place for the table {name!r}.")
        rest = re.sub(r"\A(\|.*\n)*", "", rest)
        page = f"{head}{mark}{table(TABLES[name])}\n{rest}"
    if "--check" not in sys.argv:
        PAGE.write_text(page, "utf-8")
    elif page != before:
        sys.exit(f"{PAGE.name} is stale: run python scripts/settings_reference.py.")


if __name__ == "__main__":
    main()
