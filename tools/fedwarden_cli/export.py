"""`fedwarden export`: the trained model as safetensors, or the one from which training starts."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from fedwarden.cluster.folder import Folder
from fedwarden.config.factories import build_model
from fedwarden.config.settings import load_settings
from fedwarden.data import read_schema, write_schema
from fedwarden.errors import FedwardenError, InputError, needs_extra
from fedwarden.tasks.frozen import left_out, unloaded_base
from fedwarden.tensors import Arrays, as_arrays
from fedwarden.wire.progress import Best
from fedwarden_aggregator.checkpoint_store import CheckpointStore, stored_rounds
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.round_history import better_pruned_round
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import (
    checkpoint_path,
    checkpoint_rounds,
    read_journal,
    require_checkpoint,
    storage_of,
)
from fedwarden_cli.checks.frozen_base import exported_tensors
from fedwarden_cli.options import Config
from fedwarden_cli.scan_text import conclusion
from fedwarden_cli.site_tables import print_sites
from fedwarden_cli.terminal import say
from fedwarden_detector.settings import DetectorSettings, FederationSettings
from fedwarden_operator.metrics import best_text, listed, site_table

if TYPE_CHECKING:
    import torch

app = typer.Typer()


@app.command()
def export(
    out: Annotated[Path, typer.Argument(help="The safetensors file to write.")],
    config: Config = None,
    number: Annotated[
        int | None,
        typer.Option("--round", min=0, help="The model after this round. By default, the latest."),
    ] = None,
    state_dir: Annotated[Path | None, typer.Option(help="The aggregator's state folder.")] = None,
    initial: Annotated[
        bool, typer.Option("--initial", help="Write the untrained model, to use as initial_model.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="The function that builds the model. By default, the detector's.",
        ),
    ] = None,
    base_weights: Annotated[
        Path | None,
        typer.Option(help="Frozen base weights to merge into the file. --initial leaves them out."),
    ] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Write the round with the best aggregator.best_metric.")
    ] = False,
    no_scan: Annotated[
        bool, typer.Option("--no-scan", help="Do not scan the model for a backdoor.")
    ] = False,
) -> None:
    """Write the global model as safetensors, for `load_state_dict`. Training need not stop."""
    settings = partial(load_settings, AggregatorSettings, "aggregator", config, state_dir=state_dir)
    if model is None:
        configured = _configured(settings().federation, config)
        model, base_weights = configured.model, base_weights or configured.base_weights
    asked = {"--initial": initial, "--round": number is not None, "--best": best}
    if len(given := [flag for flag, wanted in asked.items() if wanted]) > 1:
        raise InputError(f"Give {given[0]} or {given[1]}, not both.")
    if initial:
        _write(out, "the initial model", _initial(_named(model), base_weights))
        return
    folder, federation = settings().state_dir, settings().federation
    bucket = settings().bucket(federation)
    with closing(read_journal(folder, federation if best else None, bucket)) as journal:
        number, chosen, carried = stored_model(settings(), journal, number, best=best)
    exported, _ = model_to_write(out, carried, model, base_weights)
    _write(out, f"the model after round {number}", exported)
    configured = _configured(federation, config)
    classes = configured.classes or ()
    if schema_file := configured.schema_file:
        write_schema(schema := read_schema(schema_file), beside := out.with_suffix(".schema.json"))
        print(f"Wrote how its inputs are encoded to {beside}.")
        classes = classes or schema.classes
    if chosen:
        _describe(chosen, classes)
    if not no_scan:
        sys.stdout.flush()  # The file is ready, and a scan takes a while.
        say(_scanned(exported, configured))


def stored_model(
    settings: AggregatorSettings, journal: Journal, number: int | None, *, best: bool
) -> tuple[int, Best | None, Model]:
    """The round that is asked for, why it is the best if that was asked, and its checkpoint."""
    folder, bucket = settings.state_dir, settings.bucket(settings.federation)
    checkpoints = CheckpointStore(storage_of(folder, bucket), journal)
    number = _chosen_round(folder, number, checkpoints, journal.progress().finished)
    if chosen := _best(settings, journal, checkpoints.rounds()) if best else None:
        number = chosen.summary.round if chosen.summary else number
    return number, chosen, checkpoints.model(number)


def model_to_write(
    out: Path, carried: Model, factory: str | None, base_weights: Path | None
) -> tuple[Model, bool]:
    """What the file `out` is to hold, and False if the model that completes it cannot be built."""
    if not (factory or base_weights):
        return carried, True
    try:
        return _whole(out, carried, _named(factory), base_weights), True
    except FedwardenError as error:
        if base_weights:
            raise
        say(f"The file holds only the tensors that rounds carry. {error}")
        return carried, False


def _whole(out: Path, trained: Model, factory: str, base_weights: Path | None) -> Model:
    module = build_model(factory, base_weights, extra="worker")
    from fedwarden.tasks.saving import prepare_file

    arrays = prepare_file(out, module, trained.arrays)
    source = FederationSettings.model_construct(model=factory, base_weights=base_weights)
    if not left_out(module, arrays) and (caution := unloaded_base(module, source, trained.arrays)):
        if not base_weights:  # With a random base, the file would load and be another model.
            raise InputError(caution)
        say(caution)
    return _with_buffers(arrays, module)


def _with_buffers(arrays: Arrays, module: "torch.nn.Module") -> Model:
    buffers = module.state_dict().keys() - dict(module.named_parameters(remove_duplicate=False))
    return Model(arrays, tuple(name for name in arrays if name in buffers))


def _scanned(model: Model, settings: FederationSettings) -> str:
    """What a scan found, or why there was none. It never fails the export."""
    unscanned = "It was not scanned for backdoors."
    if not (settings.clean_set or settings.clean_set_factory):
        return f"{unscanned} The settings give this federation no clean set."
    try:
        with needs_extra("detector"):
            from fedwarden.triggers import scanning
            from fedwarden_detector.federations import build_clean_set

        if (clean := build_clean_set(settings)) is None:
            raise InputError("The clean set's factory returned nothing.")
        found = scanning.scan(clean, model.arrays)
    except FedwardenError as error:
        return f"{unscanned} {error}"
    except Exception as error:  # A scan runs the user's model, which may raise anything.
        return f"{unscanned} The scan failed with {type(error).__name__}: {error}"
    planted = found.suspect is not None and found.collapsed is None
    return conclusion(found) + " `fedwarden scan` with --cleaned writes a cleaned copy." * planted


def _write(out: Path, what: str, model: Model) -> None:
    save_model(out, model)
    size = sum(array.nbytes for array in model.arrays.values())
    amount = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size:,} bytes"
    print(f"Wrote {what} to {out}: {len(model.arrays)} tensors, {amount}.")


def _best(settings: AggregatorSettings, journal: Journal, kept: list[int]) -> Best:
    if (criterion := settings.best_round_selector()) is None:
        raise InputError("--best needs a metric to choose by: set aggregator.best_metric.")
    best = criterion.choose(rounds := journal.summaries_of(kept))
    if best.summary is None:
        raise InputError(f"{best_text(best, rounds)}.")
    if better := better_pruned_round(criterion, journal, best.summary, set(kept)):
        say(f"Round {better} was better by this metric, but its checkpoint was not kept.")
    return best


def _describe(best: Best, classes: Sequence[str]) -> None:
    say(f"Best model: {best_text(best, (), classes)}.")
    if best.summary and best.summary.evaluation:
        say(f"Test set: {listed(best.summary.evaluation.metrics, classes)}.")
    if best.summary and best.summary.held_out:
        print_sites(site_table("held_out", best.summary.round, best.summary.held_out, classes))


def _chosen_round(
    folder: Path, number: int | None, checkpoints: CheckpointStore, finished: int
) -> int:
    if number is not None:
        require_checkpoint(folder, number, checkpoints.rounds())
        return number
    if not finished:
        raise InputError(
            f"No round has finished in {folder}. For the untrained model, give --initial."
        )
    return finished


def _initial(factory: str, base_weights: Path | None) -> Model:
    module = build_model(factory, base_weights, extra="worker")
    carried = exported_tensors(module, base_weights)
    arrays = as_arrays({k: v for k, v in module.state_dict().items() if k in carried})
    if not arrays:
        raise InputError(f"The model of {factory} has no tensors to train.")
    for name, each in module.named_parameters(remove_duplicate=False):
        if name in arrays and each.requires_grad and each.itemsize < 4:
            arrays[name] = arrays[name].astype(np.float32)  # Small steps must show in the model.
    return _with_buffers(arrays, module)


def _named(factory: str | None) -> str:
    if factory is None:
        raise InputError("Name the model with --model, or under [detector.federations.NAME].")
    return factory


def ensure_initial_model(settings: AggregatorSettings, config: Path | None) -> None:
    """Start a new state folder from the configured factory, unless an initial model is named.

    A child process runs the factory, so that the aggregator's own never loads torch.
    """
    first = checkpoint_path(settings.state_dir, 0)
    bucket = settings.bucket(settings.federation)
    if settings.study or settings.initial_model or checkpoint_rounds(settings.state_dir, bucket):
        return
    if stored_rounds(Folder(settings.state_dir)):  # They have yet to move into the bucket.
        return
    configured = _configured(settings.federation, config)
    if configured.model is None:
        return
    first.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "fedwarden_cli", "export", "--initial"]
    command.append(f"--model={configured.model}")
    if configured.base_weights:
        command.append(f"--base-weights={configured.base_weights}")
    child = subprocess.run(
        [*command, "--", str(first)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        raise InputError(f"With no aggregator.initial_model, exporting the model failed: {cause}")


def _configured(federation: str, config: Path | None) -> FederationSettings:
    federations = load_settings(DetectorSettings, "detector", config).federations
    return federations.get(federation) or FederationSettings()
