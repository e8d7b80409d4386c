"""Loading the models, data and screens that the settings name, as the services would."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings, simplefilter

import numpy as np

from fedwarden.config.factories import build_model, call_factory, load_function, load_loss
from fedwarden.data import Dataset, as_model_input, is_table
from fedwarden.data.images import channels_first, looks_like_images
from fedwarden.data.site_encoding import encoding_of
from fedwarden.errors import DataWarning, InputError
from fedwarden.stores import SqliteStore
from fedwarden.tasks.frozen import unloaded_base
from fedwarden.tasks.reading import loss_of, read_samples, shared_settings
from fedwarden.tensors import Arrays, as_arrays
from fedwarden.waffle import Screen
from fedwarden.waffle.pixels import PixelRange
from fedwarden_cli.checks.frozen_base import (
    check_detectors_base,
    check_workers_base,
    exported_tensors,
    starting_model,
)
from fedwarden_cli.checks.privacy import check_noise
from fedwarden_cli.checks.report import CheckReport
from fedwarden_cli.checks.screening import screen_clean_set, screen_data
from fedwarden_operator.formatting import count
from fedwarden_worker.privacy.budget import ROW_BY_ROW

if TYPE_CHECKING:
    import torch

    from fedwarden.tasks.runner import Runner
    from fedwarden_aggregator.settings import AggregatorSettings
    from fedwarden_detector.settings import FederationSettings
    from fedwarden_worker.settings import WorkerSettings


@dataclass
class LoadedFederation:
    """What a federation names and could be loaded, against which the rest is checked."""

    settings: "FederationSettings | None" = None
    model: "Runner | None" = None
    classes: tuple[str, ...] | None = None
    channels: int | None = None
    screen: Screen | None = None
    module: "torch.nn.Module | None" = None
    carried: frozenset[str] | None = None
    """The tensors that rounds carry, if the settings tell."""
    weights: Arrays | None = None
    """The model from which the rounds start, if there is a file of it."""
    task_configs: Sequence[Mapping[str, Any]] = ({},)
    """What the workers are told in the first round, and in each that a schedule names."""
    rounds: int | None = None


def check_federation(
    name: str,
    settings: "FederationSettings",
    prefix: str,
    scale: PixelRange | None,
    report: CheckReport,
) -> LoadedFederation:
    """`scale` is the pixel range of the federation's worker, which the clean set shares."""
    from fedwarden_detector.federations import build_guard, require_every_class

    before, loaded = report.problems, LoadedFederation(settings, classes=settings.classes)
    if settings.model:
        loaded.module, loaded.model = _model(settings, "detector", f"{prefix}model", report)
    clean = None
    for what, path, factory, split in (
        ("clean set", settings.clean_set, settings.clean_set_factory, "train"),
        ("test set", settings.test_set, settings.test_set_factory, "test"),
    ):
        with report.catching_errors(part := prefix + what):
            if path:
                with report.catching_warnings(part):
                    data = read_samples(path, settings, split, loaded.classes)
                loaded.classes = data.classes
                if split == "train":
                    clean, loaded.channels = data, _channels(data)
                    require_every_class(path, data)
                report.add("ok", part, _try_and_describe(loaded.model, settings, data, what, path))
            elif factory:
                call_factory(factory)
                report.add("ok", part, factory)
    if settings.screen:
        with report.catching_errors(part := f"{prefix}screen"):
            if not settings.screen.exists():
                raise InputError(
                    f"There is no {settings.screen}: `fedwarden waffle train` makes it."
                )
            screen = Screen.load(settings.screen)
            if clean is not None and len(clean) >= screen.recipe.min_images:
                screen_clean_set(screen, clean, scale, part, report)
            loaded.screen = screen
            report.add("ok", part, f"{settings.screen}: {screen.recipe.method}")
    if report.problems == before:
        # Finally, build the guard as the detector does when it starts.
        with (
            report.catching_errors(part := f"{prefix}policy"),
            closing(SqliteStore()) as store,
            catch_warnings(record=True, action="always", category=UserWarning) as warnings,
        ):
            simplefilter("ignore", DataWarning)  # They are listed above.
            build_guard(name, settings, store)
            evidence = "with" if settings.clean_set or settings.clean_set_factory else "without"
            effect = "observe-only" if settings.observe_only else "enforced"
            report.add("ok", part, f"{settings.policy}, {evidence} a clean set; {effect}")
            for warning in warnings:
                report.add("warning", part, str(warning.message))
            if loaded.module is not None and (caution := unloaded_base(loaded.module, settings)):
                report.add("warning", part, caution)
    return loaded


def check_start(
    settings: "AggregatorSettings", loaded: LoadedFederation, report: CheckReport
) -> None:
    """The model from which the aggregator starts or goes on."""
    loaded.rounds = settings.rounds
    with report.catching_errors("aggregator"):
        from fedwarden_aggregator.checkpoints import read_model
        from fedwarden_aggregator.task_config import TaskConfig

        found, home = starting_model(settings), ""
        if found is None and not settings.study and not (loaded.settings and loaded.settings.model):
            raise InputError(
                "It has no model: set aggregator.initial_model, or the detector's model."
            )
        if found is not None:
            place, key, resumes = found
            path, home = place.where(key), place.where() * resumes
            arrays = (start_model := read_model(place, key)[0]).arrays
            if settings.secure_aggregation:
                from fedwarden_aggregator.secure_rounds import upload_form

                upload_form(start_model, settings.limits)
            try:
                if loaded.model:
                    loaded.model.check(arrays)
            except InputError as error:
                remedy = f"remove {home}" if resumes else "run `fedwarden export --initial` again"
                raise InputError(
                    f"{path} belongs to another model. {error} Restore that model, or {remedy}."
                ) from error
            loaded.carried, loaded.weights = frozenset(arrays), arrays
        elif loaded.module is not None and loaded.settings:
            loaded.carried = exported_tensors(loaded.module, loaded.settings.base_weights)
        schedules = [each for each in settings.task_config.values() if isinstance(each, Mapping)]
        rounds = {1, *(int(key) for each in schedules for key in each if key != "between")}
        loaded.task_configs = list(map(TaskConfig(settings.task_config).at, sorted(rounds)))
        start = f"goes on from {home}" if home else "starts afresh"
        schedule = (
            f"{settings.rounds} rounds, once {settings.round_rules().min_clients} workers join"
        )
        if settings.study and settings.min_clients is None:
            schedule += " and every invited site has sent its statistics"
        report.add("ok", "aggregator", f"{schedule}; it {start}")
    if loaded.module is not None and loaded.settings and loaded.carried is not None:
        check_detectors_base(loaded.module, loaded.settings, loaded.carried, report)


def check_study_site(
    settings: "WorkerSettings", sites: Sequence[Path], loaded: LoadedFederation, report: CheckReport
) -> None:
    """Without a model or a schema, all that a site can know is whether its table reads."""
    for path in sites:
        with report.catching_errors("site"):
            if not is_table(path):
                raise InputError(f"{path} is not a table, so the site needs worker.model.")
            from fedwarden.data.tables import read_table

            rows = count(size := len(read_table(path, ())), "row")
            report.add("ok", "site", f"{path}: {rows}. The study names the columns when it joins.")
            training = max(1, round(size * (1 - settings.study_test_share(size))))
            check_noise(settings, f"{path}, roughly", training, loaded.rounds, report)


def check_worker(
    settings: "WorkerSettings", sites: Sequence[Path], loaded: LoadedFederation, report: CheckReport
) -> None:
    module, model, detector = loaded.module, loaded.model, loaded.settings
    if detector is None or _identity(detector) != _identity(settings):
        module, model = _model(settings, "worker", "worker's model", report)
        if module is not None:
            check_workers_base(module, settings, loaded.carried, loaded.module, report)
    with report.catching_errors("worker"):
        if settings.metrics:
            load_function(settings.metrics)
        if detector:
            ours = encoding_of(None, None, shared_settings(settings))
            theirs = shared_settings(detector, runs_model=detector.runs_model)
            if why := ours.mismatch(encoding_of(None, None, theirs), "the detector"):
                raise InputError(f"It could not join: {why}")
        if detector and detector.model and loss_of(settings) != loss_of(detector):
            message = (
                f"It trains with the loss {loss_of(settings)!r}, and the detector judges with "
                f"{loss_of(detector)!r}. If that is not meant, give both the same `loss`."
            )
            report.add("warning", "worker", message)
    for path in sites:
        with report.catching_errors("site"):
            with report.catching_warnings("site"):
                data = read_samples(path, settings)
            if loaded.classes and data.classes != loaded.classes[: len(data.classes)]:
                raise InputError(
                    f"{path} numbers its classes {list(data.classes[:10])}, and the federation "
                    f"{list(loaded.classes[:10])}: set worker.classes to the federation's list."
                )
            if loaded.channels and (found := _channels(data)) and found != loaded.channels:
                raise InputError(
                    f"The images of {path} have {count(found, 'channel')}, and the federation's "
                    f"{loaded.channels}: set worker.channels = {loaded.channels}."
                )
            report.add("ok", "site", _try_and_describe(model, settings, data, "data", path))
            if module is not None:  # One site shows whether the model trains.
                trial, module = module, None
                with report.catching_errors("training"):
                    _try_training(trial, settings, data, loaded, report)
            if settings.privacy:
                training = len(settings.hold_out(data, settings.test_share)[0])
                check_noise(settings, str(path), training, loaded.rounds, report)
            if loaded.screen:
                screen_data(loaded.screen, data, settings.pixel_range, str(path), "site", report)


def _try_training(
    module: "torch.nn.Module",
    settings: "WorkerSettings",
    data: Dataset,
    loaded: LoadedFederation,
    report: CheckReport,
) -> None:
    """Take a step as the worker will, under each of the rounds' settings."""
    from torch.optim import SGD

    from fedwarden_worker import Task
    from fedwarden_worker.trainer import TorchTrainer

    trainer = TorchTrainer(
        module,
        data.x,
        data.y,
        partial(SGD, lr=0.0),
        batch_size=settings.batch_size,
        device=settings.device,
        loss=load_loss(loss_of(settings)),
        # The trainer tests the model for DP-SGD when it is made. The ledger is never opened.
        privacy=settings.ledger(),
    )
    if trainer.row_by_row:
        report.add("warning", "privacy", ROW_BY_ROW)
    weights = loaded.weights
    if weights is None:
        built = module if loaded.module is None else loaded.module
        carried = loaded.carried or exported_tensors(built, settings.base_weights)
        weights = as_arrays({k: v for k, v in built.state_dict().items() if k in carried})
    for config in loaded.task_configs:
        trainer.train_alone(Task(1, dict(weights), 0, config), max_steps=1)


def _channels(data: Dataset) -> int | None:
    with suppress(InputError):  # An ambiguous layout is reported later, with the file's name.
        return channels_first(data.x).shape[1] if looks_like_images(data.x) else None
    return None


def _identity(settings: Any) -> tuple[object, ...]:
    return settings.model, settings.base_weights, settings.device


def _model(
    settings: Any, extra: str, part: str, report: CheckReport
) -> "tuple[torch.nn.Module, Runner] | tuple[None, None]":
    with report.catching_errors(part):
        module = build_model(settings.model, settings.base_weights, extra=extra)
        from fedwarden.tasks.runner import Runner

        runner = Runner(module, settings.device)
        size = sum(parameter.numel() for parameter in module.parameters())
        report.add("ok", part, f"{settings.model}: {size:,} parameters")
        return module, runner
    return None, None


def _try_and_describe(
    model: "Runner | None", settings: Any, data: Dataset, what: str, path: Path
) -> str:
    """Try the model and the loss on the data, and describe the data."""
    loss = load_loss(name := loss_of(settings))
    try:
        x = as_model_input(data.x)
        shape = ", ".join(x.dtype.names or ()) or " x ".join(map(str, x.shape[1:])) or "1"
        if model is not None:
            from fedwarden.tasks.evaluator import Evaluator
            from fedwarden.tasks.samples import Samples

            Evaluator.of(model, Samples.of((x, data.y), what), loss, what)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    classes = len(np.unique(data.y))
    task = f"in {classes} class{'es' * (classes > 1)}" if data.classes else f"for the loss {name!r}"
    return f"{path}: {len(data)} samples of {shape}, {task}"
