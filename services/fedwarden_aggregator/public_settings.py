"""The settings that shape the model, in a form that may be shown to anyone."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedwarden_aggregator.settings import AggregatorSettings

_KEYS = (
    *("rounds", "clients_per_round", "quorum", "seed", "rule", "rule_options"),
    *("server_optimizer", "server_optimizer_options", "best_metric", "patience", "transfer"),
)


def public_settings(settings: AggregatorSettings) -> dict[str, str]:
    """Only listed keys, so that no later setting can bring a secret with it."""
    shown = {key: getattr(settings, key) for key in _KEYS}
    found = {key: str(value) for key, value in shown.items() if value not in (None, {})}
    if settings.secure_aggregation:
        found["secure_aggregation"] = "true"
    if settings.task_config:
        found["task_config"] = ", ".join(_numbers(settings.task_config))
    return found


def _numbers(table: Mapping[str, Any]) -> Iterator[str]:
    """`task_config` is the user's own table, so a text in it could be a password."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield f"{key} = {{{', '.join(_numbers(value))}}}"
        else:
            yield f"{key} = {value if isinstance(value, int | float) else '(not shown)'}"
