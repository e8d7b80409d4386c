"""Checks that the detector and the workers hold the same frozen base, which is never sent."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from fedwarden.config.factories import build_model
from fedwarden.config.settings import load_settings, read_tables
from fedwarden.errors import FedwardenError, InputError
from fedwarden.tasks.carried import carried_tensors
from fedwarden.tasks.frozen import ModelSettings, differing, left_out, twin_digests, unloaded_base
from fedwarden_cli.checks.report import CheckReport

if TYPE_CHECKING:
    import torch

    from fedwarden.cluster.folder import Storage
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_detector.settings import DetectorSettings

_WASTED_BYTES = 10**7


def starting_model(settings: "AggregatorSettings") -> "tuple[Storage, str, bool] | None":
    """Where the file lies that decides what rounds carry, and whether a run has begun with it.

    None if the aggregator has yet to make it.
    """
    from fedwarden.cluster.folder import Folder
    from fedwarden_aggregator.checkpoint_store import MODELS, file_name
    from fedwarden_aggregator.state import storage_of

    folder = settings.state_dir
    for place in Folder(folder), storage_of(folder, settings.bucket(settings.federation)):
        if place.exists(first := file_name(MODELS, 0)):
            return place, first, True
    return (Folder(Path()), str(settings.initial_model), False) if settings.initial_model else None


def require_loaded_base(settings: "DetectorSettings", config: Path | None) -> None:
    """Stop a detector now, and not in its first review, if the file shows what rounds carry."""
    if config is None or "aggregator" not in read_tables(config):
        return
    from fedwarden_aggregator.checkpoints import tensor_names
    from fedwarden_aggregator.settings import AggregatorSettings

    try:
        aggregator = load_settings(AggregatorSettings, "aggregator", config)
        ours = settings.federations.get(aggregator.federation)
        if not (ours and ours.model and (ours.clean_set or ours.clean_set_factory)):
            return
        twin = twin_digests(ours, "detector")
        model, carried = build_model(ours.model, ours.base_weights, extra="detector"), None
        if start := starting_model(aggregator):
            carried = tensor_names(*start[:2])
        carried = carried or exported_tensors(model, ours.base_weights)
        problem = unloaded_base(model, ours, carried, twin)
    except (FedwardenError, OSError):
        return  # Each part reports its own faults, and its files may be on another host.
    if problem:
        raise InputError(problem)


def exported_tensors(model: "torch.nn.Module", base_weights: Path | None) -> frozenset[str]:
    """What rounds carry if the aggregator makes its own initial model."""
    frozen = left_out(model, None) if base_weights else []
    return frozenset(model.state_dict()).difference(*frozen)


def check_detectors_base(
    model: "torch.nn.Module",
    settings: ModelSettings,
    carried: Collection[str],
    report: CheckReport,
) -> None:
    with report.catching_errors("model"):
        if problem := unloaded_base(model, settings, carried):
            report.add("problem", "model", problem)
        elif warning := _wasted_traffic(model, carried):
            report.add("warning", "model", warning)


def check_workers_base(
    model: "torch.nn.Module",
    settings: ModelSettings,
    carried: Collection[str] | None,
    detector: "torch.nn.Module | None",
    report: CheckReport,
) -> None:
    with report.catching_errors(part := "worker's model"):
        warning = unloaded_base(model, settings, carried)
        known = carried is not None or settings.base_weights
        if detector is not None and known and (names := differing(model, detector, carried)):
            raise InputError(
                warning
                or f"The worker's frozen base is not the detector's: {names[0]!r} differs, and "
                "rounds do not carry it. Give both the same `base_weights`."
            )
        if warning:
            report.add("warning", part, warning)


def _wasted_traffic(model: "torch.nn.Module", carried: Collection[str]) -> str | None:
    """A warning if rounds carry much that never changes."""
    sent = carried_tensors(carried, model.state_dict(keep_vars=True))
    frozen = [each for each in model.parameters() if not each.requires_grad and id(each) in sent]
    size = sum(each.nbytes for each in frozen)
    if size < _WASTED_BYTES or not any(each.requires_grad for each in model.parameters()):
        return None
    return (
        f"Each update carries {size / 1e6:.0f} MB of frozen tensors. To leave them out, set "
        "aggregator.initial_model to a file of the trained tensors alone."
    )
